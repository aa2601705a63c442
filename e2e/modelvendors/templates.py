"""Render conversations with transformers' apply_chat_template.

Usage: templates.py MODEL_DIRECTORY < job.json > prompts.json

The job has "conversations", a "directory" of chat templates, and "templates", a pattern
for their names. Without a pattern, the model's own template is used.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer


def load_templates(directory: Path, pattern: str) -> dict[str, str | None]:
    """Return the source of each template by name; None is the model's own."""
    if not pattern:
        return {"own": None}
    return {
        path.stem: path.read_text(encoding="utf-8")
        for path in sorted(directory.glob("*.jinja"))
        if re.fullmatch(pattern, path.stem)
    }


def main() -> None:
    """Print each template with its prompts, which are null where it fails."""
    tokenizer: Any = AutoTokenizer.from_pretrained(sys.argv[1])
    # AutoTokenizer rebuilds some tokenizers from their class, and so drops the digit
    # splitting that SmolLM2 was trained with. tokenizer.json is authoritative.
    encoder = Tokenizer.from_file(str(Path(sys.argv[1]) / "tokenizer.json"))
    job = json.load(sys.stdin)
    results = []
    for name, source in load_templates(
        Path(job["directory"]), job["templates"]
    ).items():
        prompts: list[dict[str, object] | None] = []
        for conversation in job["conversations"]:
            try:
                text = tokenizer.apply_chat_template(
                    conversation["messages"],
                    tools=conversation.get("tools"),
                    chat_template=source,
                    add_generation_prompt=True,
                    tokenize=False,
                    **conversation.get("vars", {}),
                )
            except Exception:  # noqa: BLE001 - a template can fail in any way
                prompts.append(None)
            else:
                ids = encoder.encode(text, add_special_tokens=False).ids
                prompts.append({"text": text, "ids": ids})
        results.append({"name": name, "source": source, "prompts": prompts})
    sys.stdout.write(json.dumps(results))


if __name__ == "__main__":
    main()
