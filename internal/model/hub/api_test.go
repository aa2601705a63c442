package hub

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestServerErrorIsNotAMissingFile(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	h.setInterceptor(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	if _, err := s.ReadFile(t.Context(), "chat_template.jinja"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, expected an error other than %v", err, fs.ErrNotExist)
	}
}

func TestTransientStatusIsRetried(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable} {
		h := newFakeHub(t)
		var requestCount atomic.Int32
		h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
			isRedirected := r.Header.Get("Referer") != ""
			if isRedirected || requestCount.Add(1)%3 == 0 {
				return false
			}
			w.WriteHeader(status)
			return true
		})
		s, err := h.newClient().Open(t.Context(), "owner/model")
		if err != nil {
			t.Fatalf("status %d: got %v, expected no error", status, err)
		}
		h.assertAllFiles(t, s)
	}
}

// A cancelingWriter keeps what is written to it, and then cancels a context.
type cancelingWriter struct {
	text   strings.Builder
	cancel context.CancelFunc
}

func (w *cancelingWriter) Write(data []byte) (int, error) {
	w.cancel()
	return w.text.Write(data)
}

func TestRetryWaitsForTheRateLimitToReset(t *testing.T) {
	for header, value := range map[string]string{"Retry-After": "55", "RateLimit": `"resolvers";r=0;t=55`} {
		for _, method := range []string{http.MethodHead, http.MethodGet} {
			h := newFakeHub(t)
			s := h.openSource(t)
			h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method == method {
					w.Header().Set(header, value)
					w.WriteHeader(http.StatusTooManyRequests)
				}
				return r.Method == method
			})
			ctx, cancel := context.WithCancel(t.Context())
			progress := &cancelingWriter{cancel: cancel}
			s.repo.Progress = progress
			_, err := s.ReadFile(ctx, "config.json")
			if !errors.Is(err, context.Canceled) || !strings.Contains(progress.text.String(), "55s") {
				t.Errorf("%s on %s: got %v and %q, expected a canceled wait of 55s", header, method, err, &progress.text)
			}
		}
	}
}

func TestTokenIsNotSentToTheCDN(t *testing.T) {
	h := newFakeHub(t)
	h.env["HF_HOME"] = t.TempDir()
	mustWriteFile(t, filepath.Join(h.env["HF_HOME"], "token"), "saved\n")
	s := h.openSource(t)
	h.drainRequests("")
	assertWeights(t, s)
	h.assertRequests(t, "", "hub HEAD model.safetensors Bearer saved; hub GET model.safetensors Bearer saved; cdn GET model.safetensors")
}

func TestErrorResponsesSuggestAFix(t *testing.T) {
	for _, test := range []struct {
		status         int
		code, expected string
	}{
		{401, "GatedRepo", "accept its terms"},
		{403, "", "HF_TOKEN"},
		{401, "RepoNotFound", "check the spelling"},
		{404, "", "check the spelling"},
		{404, "RevisionNotFound", "no revision v2"},
		{429, "", "try again later"},
	} {
		h := newFakeHub(t)
		h.setInterceptor(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Error-Code", test.code)
			w.WriteHeader(test.status)
			return true
		})
		_, err := h.newClient().Open(t.Context(), "owner/model@v2")
		assertErrorContains(t, err, test.expected)
	}
}
