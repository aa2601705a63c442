// Progressive enhancement: these pages also work without scripts.

// The clipboard API is unavailable over plain HTTP, so the Copy buttons are hidden there.
document.body.classList.toggle("has-clipboard", "clipboard" in navigator);
document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLElement && "copy" in target.dataset)) return;
  await navigator.clipboard.writeText(target.previousElementSibling?.textContent ?? "");
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

const pollIntervalMs = 3000;

/**
 * Fetches the page periodically and updates element from it, until the server omits the data-poll attribute.
 * @param {Element} element
 */
async function pollElement(element) {
  let currentHTML = element.innerHTML;
  for (let shouldPoll = true; shouldPoll; ) {
    await new Promise((resolve) => setTimeout(resolve, pollIntervalMs));
    if (document.hidden) continue;
    const pageHTML = await fetch(location.href)
      .then((response) => response.text())
      .catch(() => ""); // the next iteration retries
    const updatedElement = new DOMParser().parseFromString(pageHTML, "text/html").getElementById(element.id);
    if (!updatedElement) continue;
    shouldPoll = updatedElement.hasAttribute("data-poll");
    if (updatedElement.innerHTML === currentHTML) continue;
    currentHTML = updatedElement.innerHTML;
    element.replaceChildren(...updatedElement.childNodes);
  }
}

document.querySelectorAll("[data-poll]").forEach(pollElement);
