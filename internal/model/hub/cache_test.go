package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

func TestCacheUsesTheSharedLayoutAndNeedsNoNetwork(t *testing.T) {
	h := newFakeHub(t)
	for range 2 {
		h.drainRequests("")
		s := h.openSource(t)
		h.assertAllFiles(t, s)
		assertMissing(t, s, "chat_template.jinja")
		assertWeights(t, s)
		h.assertVersion(t, testCommit)
	}
	h.assertRequests(t, "", "")
	root := filepath.Join(h.env["HF_HUB_CACHE"], "models--owner--model")
	assertFile(t, filepath.Join(root, "refs", "main"), testCommit)
	assertFile(t, filepath.Join(root, ".no_exist", testCommit, "chat_template.jinja"), "")
	target, err := os.Readlink(filepath.Join(root, "snapshots", testCommit, "config.json"))
	if expected := "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b"; filepath.ToSlash(target) != expected {
		t.Errorf("config.json links to %q, %v, expected %q", target, err, expected)
	}
}

// huggingface_hub 2 makes a repository's blob a link into a store whose files are named by their Xet hash.
func TestBlobInTheSharedStoreIsVerifiedBySHA256(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	storePath := filepath.Join(h.env["HF_HUB_CACHE"], "blobs", "ee", strings.Repeat("e", 64))
	mustWriteFile(t, storePath, testWeights)
	if err := createLink(storePath, s.repo.joinPath("blobs", computeHash(weightsFile, testWeights))); err != nil {
		t.Fatal(err)
	}
	assertWeights(t, s) // creates the snapshot's link
	assertWeights(t, s) // follows it
	h.assertRequests(t, "cdn", "")

	mustWriteFile(t, storePath, "corrupt")
	_, err := s.FetchWeights(t.Context())
	assertErrorContains(t, err, "delete "+testutil.Must(filepath.EvalSymlinks(storePath)))
	if err := os.Remove(storePath); err != nil {
		t.Fatal(err)
	}
	assertWeights(t, s)
}

func TestCachedModelOpensWhenTheHubHangs(t *testing.T) {
	h := newFakeHub(t)
	h.assertAllFiles(t, h.openSource(t))
	h.drainRequests("")
	h.setInterceptor(func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	s := h.openSource(t)
	assertMissing(t, s, "generation_config.json")
	assertMissing(t, s, "chat_template.jinja")
	h.assertRequests(t, "", "hub HEAD generation_config.json")

	h.setInterceptor(nil)
	h.files["generation_config.json"] = "content"
	h.assertAllFiles(t, h.openSource(t))
}

func TestOfflineModeSendsNoRequests(t *testing.T) {
	h := newFakeHub(t)
	h.openSource(t)
	h.drainRequests("")
	h.env["HF_HUB_OFFLINE"] = "true"
	_, err := h.openSource(t).FetchWeights(t.Context())
	assertErrorContains(t, err, "HF_HUB_OFFLINE")
	_, err = h.newClient().Open(t.Context(), "owner/model@v2")
	assertErrorContains(t, err, "HF_HUB_OFFLINE")
	h.assertRequests(t, "", "")
}

func TestConcurrentReadersShareOneDownload(t *testing.T) {
	h := newFakeHub(t)
	var readers sync.WaitGroup
	for range 4 {
		s := h.openSource(t)
		readers.Go(func() { assertWeights(t, s) })
	}
	readers.Wait()
	h.assertRequests(t, "cdn", "cdn GET model.safetensors")
}

func TestWaitForALockCanBeCanceled(t *testing.T) {
	s := newFakeHub(t).openSource(t)
	unlock := testutil.Must(s.repo.lockBlob(t.Context(), remoteFile{hash: computeHash(weightsFile, testWeights)}))
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := s.FetchWeights(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected %v", err, context.DeadlineExceeded)
	}
}

func TestCacheDirectoryFollowsTheEnvironment(t *testing.T) {
	env := map[string]string{}
	for _, test := range []struct{ name, value, expected string }{
		{"HOME", "/home/u", "/home/u/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "/home/u/hf/hub"},
		{"HF_HUB_CACHE", "$HOME/models", "/home/u/models"},
	} {
		env[test.name] = test.value
		if actual := FromEnv(func(name string) string { return env[name] }).cacheDir; filepath.ToSlash(actual) != test.expected {
			t.Errorf("with %s set, the cache is %s, expected %s", test.name, actual, test.expected)
		}
	}
}
