package hub

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

func writePartialWeights(t *testing.T, s *Source, content string) {
	t.Helper()
	mustWriteFile(t, s.repo.joinPath("blobs", computeHash(weightsFile, testWeights)+".incomplete"), content)
}

func TestDownloadResumesFromAPartialFile(t *testing.T) {
	for name, test := range map[string]struct{ partialContent, expectedRequests string }{
		"valid prefix":   {testWeights[:800], "cdn GET model.safetensors bytes=800-1599999"},
		"corrupt prefix": {"corrupt!", "cdn GET model.safetensors bytes=8-1599999; cdn GET model.safetensors"},
		"complete":       {testWeights, ""},
		"too long":       {testWeights + "!", "cdn GET model.safetensors"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t)
			s := h.openSource(t)
			writePartialWeights(t, s, test.partialContent)
			assertWeights(t, s)
			h.assertRequests(t, "cdn", test.expectedRequests)
		})
	}
}

func TestDownloadResumesAfterAConnectionFailure(t *testing.T) {
	for name, fail := range map[string]func(*http.Request){
		"closed":  func(*http.Request) {},
		"stalled": func(r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t)
			h.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "0.5"
			h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodGet || r.Header.Get("Range") != "" {
					return false
				}
				w.Header().Set("Content-Length", strconv.Itoa(len(testWeights)))
				_, _ = io.WriteString(w, testWeights[:80])
				_ = http.NewResponseController(w).Flush()
				fail(r)
				return true
			})
			assertWeights(t, h.openSource(t))
			h.assertRequests(t, "cdn", "cdn GET model.safetensors bytes=80-1599999")
		})
	}
}

func TestLargeFileIsRequestedInBoundedRanges(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	s.repo.maxRangeBytes = 1_000_000
	assertWeights(t, s)
	h.assertRequests(t, "cdn", "cdn GET model.safetensors bytes=0-999999; cdn GET model.safetensors bytes=1000000-1599999")
}

func TestDownloadRestartsIfTheServerIgnoresRanges(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	writePartialWeights(t, s, testWeights[:80])
	h.setInterceptor(func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		return false
	})
	assertWeights(t, s)
}

func TestDownloadWithAWrongHashIsDiscarded(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	for _, name := range []string{"tokenizer.json", weightsFile} {
		h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet {
				_, _ = io.WriteString(w, strings.ToUpper(h.files[name]))
			}
			return r.Method == http.MethodGet
		})
		_, err := s.ReadFile(t.Context(), name)
		assertErrorContains(t, err, "do not match")
	}
	h.setInterceptor(nil)
	h.assertAllFiles(t, s)
}

func TestProgressOutputSuitsALogOrATerminal(t *testing.T) {
	h := newFakeHub(t)
	s := h.openSource(t)
	var output strings.Builder
	s.repo.Progress = &output
	h.assertAllFiles(t, s)
	expected := "Downloading model.safetensors: 100% of 1.6 MB"
	if actual := output.String(); !strings.Contains(actual, expected) || strings.ContainsAny(actual, "\r\x1b") {
		t.Errorf("the log has %q, expected %q and no control characters", actual, expected)
	}

	output.Reset()
	bar := progressBar{output: &output, file: remoteFile{name: "f", size: 2e9}, isTerminal: true}
	bar.update(5e8)
	bar.close()
	if actual, expected := output.String(), "\rDownloading f: 25% of 2.0 GB\x1b[K\n"; actual != expected {
		t.Errorf("the terminal has %q, expected %q", actual, expected)
	}
}
