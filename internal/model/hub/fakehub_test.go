package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
	"github.com/llamada/llamada/internal/testutil"
)

const testCommit = "0123456789abcdef0123456789abcdef01234567"

var testWeights = strings.Repeat("weights ", 200_000)

// An interceptor may respond to a request instead of the fake hub, and reports whether it did.
type interceptor func(w http.ResponseWriter, r *http.Request) (isHandled bool)

// A fakeHub serves the repository owner/model as the real hub does: small
// files after a relative redirect, and weights from a CDN on another host.
type fakeHub struct {
	files      map[string]string
	env        map[string]string
	headCommit string // the commit of every revision

	mu         sync.Mutex
	requestLog []string // such as "cdn GET model.safetensors bytes=8-15 Bearer x"
	intercept  interceptor
}

func computeHash(name, content string) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func newFakeHub(t *testing.T) *fakeHub {
	t.Helper()
	h := &fakeHub{headCommit: testCommit, files: map[string]string{
		"config.json": "{}", "tokenizer.json": "tokens", "tokenizer_config.json": "", "model.safetensors": testWeights,
	}}
	cdnURL := h.startServer(t, "cdn", h.serveContent)
	hubURL := h.startServer(t, "hub", func(w http.ResponseWriter, r *http.Request, name string) {
		content, ok := h.files[name]
		if strings.HasPrefix(r.URL.Path, "/api/") {
			h.serveContent(w, r, name)
			return
		}
		w.Header().Set("X-Repo-Commit", h.headCommit)
		w.Header().Set("X-Linked-Etag", `"`+computeHash(name, content)+`"`)
		switch {
		case !ok:
			w.Header().Set("X-Error-Code", "EntryNotFound")
			w.WriteHeader(http.StatusNotFound)
		case strings.HasSuffix(name, ".safetensors"):
			w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
			http.Redirect(w, r, cdnURL+r.URL.Path, http.StatusFound)
		default:
			http.Redirect(w, r, "/api/resolve/"+testCommit+"/"+name, http.StatusTemporaryRedirect)
		}
	})
	h.env = map[string]string{"HF_ENDPOINT": hubURL, "HF_HUB_CACHE": t.TempDir(), "HF_HUB_ETAG_TIMEOUT": "15000000000"}
	return h
}

func (h *fakeHub) startServer(t *testing.T, host string, serveFile func(http.ResponseWriter, *http.Request, string)) (url string) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, name, _ := strings.Cut(r.URL.Path, "/resolve/")
		_, name, _ = strings.Cut(name, "/")
		h.mu.Lock()
		h.requestLog = append(h.requestLog, strings.Join(strings.Fields(
			host+" "+r.Method+" "+name+" "+r.Header.Get("Range")+" "+r.Header.Get("Authorization")), " "))
		intercept := h.intercept
		h.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			serveFile(w, r, name)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (h *fakeHub) serveContent(w http.ResponseWriter, r *http.Request, name string) {
	w.Header().Set("Etag", `"not the hash"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(h.files[name]))
}

func (h *fakeHub) setInterceptor(intercept interceptor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = intercept
}

// drainRequests clears the request log, and returns its lines that start with prefix.
func (h *fakeHub) drainRequests(prefix string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var lines []string
	for _, line := range h.requestLog {
		if strings.HasPrefix(line, prefix) {
			lines = append(lines, line)
		}
	}
	h.requestLog = nil
	return strings.Join(lines, "; ")
}

func (h *fakeHub) newClient() *Client {
	c := FromEnv(func(name string) string { return h.env[name] })
	c.backoff = retry.Backoff{}
	return c
}

func (h *fakeHub) openSource(t *testing.T) *Source {
	return testutil.Must(h.newClient().Open(t.Context(), "owner/model"))
}

func (h *fakeHub) assertRequests(t *testing.T, prefix, expected string) {
	t.Helper()
	if actual := h.drainRequests(prefix); actual != expected {
		t.Errorf("got the requests %q, expected %q", actual, expected)
	}
}

func (h *fakeHub) assertAllFiles(t *testing.T, s *Source) {
	t.Helper()
	for name, expected := range h.files {
		if actual, err := s.ReadFile(t.Context(), name); err != nil || string(actual) != expected {
			t.Fatalf("%s: got %.20q, %v, expected %.20q", name, actual, err, expected)
		}
	}
}

func (h *fakeHub) assertVersion(t *testing.T, expected string) {
	t.Helper()
	if actual, err := h.openSource(t).Version(); actual != expected {
		t.Errorf("got the version %q, %v, expected %q", actual, err, expected)
	}
}

func mustWriteFile(t *testing.T, path, content string) {
	t.Helper()
	if err := writeFile(path, content); err != nil {
		t.Fatal(err)
	}
}

func assertFile(t *testing.T, path, expected string) {
	t.Helper()
	if actual, err := os.ReadFile(path); err != nil || string(actual) != expected {
		t.Errorf("%s: got %.20q, %v, expected %.20q", path, actual, err, expected)
	}
}

func assertWeights(t *testing.T, s *Source) {
	t.Helper()
	paths, err := s.FetchWeights(t.Context())
	if err != nil || len(paths) != 1 {
		t.Errorf("got %v, %v, expected 1 path", paths, err)
		return
	}
	assertFile(t, paths[0], testWeights)
}

func assertErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected an error with %q", err, expected)
	}
}

func assertMissing(t *testing.T, s *Source, name string) {
	t.Helper()
	if _, err := s.ReadFile(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s: got %v, expected %v", name, err, fs.ErrNotExist)
	}
}
