//go:build e2e && unix

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A fakeHub is a fake Hugging Face server that serves the tiny model as owner/tiny.
type fakeHub struct {
	cacheDirectory string
	weights        []byte
	isTruncating   atomic.Bool // if set, only the first half of the weights is served
	hasResumed     atomic.Bool // a range request was served
}

func startFakeHub(t *testing.T, cache string) *fakeHub {
	directory := tinymodel.Write(t, tinymodel.Options{Markers: true})
	h := &fakeHub{cacheDirectory: cache, weights: testutil.Must(os.ReadFile(filepath.Join(directory, "model.safetensors")))}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file := filepath.Join(directory, path.Base(r.URL.Path))
		content, _ := os.ReadFile(file) // ServeFile returns 404 for a missing file
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		isRangeRequest := r.Header.Get("Range") != ""
		if h.isTruncating.Load() && r.Method == http.MethodGet && len(content) == len(h.weights) {
			if !isRangeRequest {
				_, _ = w.Write(content[:len(content)/2])
			}
			panic(http.ErrAbortHandler)
		}
		h.hasResumed.CompareAndSwap(false, isRangeRequest)
		http.ServeFile(w, r, file)
	}))
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": "0",
		"HF_TOKEN": "none"} {
		t.Setenv(name, value)
	}
	return h
}

// pullModel runs "llamada pull", which must fail with expectedError, or succeed if expectedError is empty.
func (d *deployment) pullModel(dataDirectory, expectedError string) {
	d.Helper()
	output, err := exec.CommandContext(d.Context(), buildBinary(d.T), "pull", "owner/tiny", "--data", dataDirectory).CombinedOutput()
	if (err == nil) != (expectedError == "") || !strings.Contains(string(output), expectedError) {
		d.Fatalf("got %v and the output %s, expected the error %q", err, output, expectedError)
	}
}

func TestFaultTruncatedDownloadAndCorruptFiles(t *testing.T) {
	d := &deployment{T: t, directory: t.TempDir()}
	hub, data := startFakeHub(t, filepath.Join(d.directory, "hub")), filepath.Join(d.directory, "data")
	hub.isTruncating.Store(true)
	d.pullModel(data, "will resume there next time")
	hub.isTruncating.Store(false)
	d.pullModel(data, "")
	if !hub.hasResumed.Load() {
		t.Error("the download restarted, expected it to resume")
	}
	packedPath := testutil.Must(filepath.Glob(filepath.Join(data, "models", "*.q8")))[0]
	snapshot := testutil.Must(filepath.Glob(filepath.Join(hub.cacheDirectory, "*", "snapshots", "*")))[0]

	d.writeConfig("[[model]]\nname = 'pulled'\nsource = 'owner/tiny'\n" + flatPrice)
	id, key := d.createAccount(money.Dollar)
	g := d.startGateway()
	generateText := func(model string) string {
		body := fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 40, "temperature": 1, "seed": 1}`,
			model)
		return gjson.GetBytes(g.sendRequest(t.Context(), key, chatRoute, body).body, "choices.0.message.content").Str
	}
	expected, requestCount := generateText("tiny"), 1
	for name, corruptData := range map[string]func([]byte) []byte{
		"truncate": func(originalBytes []byte) []byte { return originalBytes[:len(originalBytes)/2] },
		"bit flip": func(originalBytes []byte) []byte { originalBytes[len(originalBytes)/2] ^= 1; return originalBytes },
	} {
		for _, file := range []string{packedPath, filepath.Join(snapshot, "model.safetensors"), filepath.Join(snapshot, "tokenizer.json")} {
			g.stop(os.Kill)
			originalBytes := testutil.Must(os.ReadFile(file))
			requireNoError(t, os.WriteFile(file, corruptData([]byte(string(originalBytes))), 0o600))
			if file != packedPath {
				requireNoError(t, os.Remove(packedPath))
				blob := testutil.Must(filepath.EvalSymlinks(file))
				d.pullModel(data, "delete "+blob)
				requireNoError(t, os.Remove(blob))
			}
			g.start()
			requestCount++
			if generateText("pulled") != expected || expected == "" || string(testutil.Must(os.ReadFile(file))) != string(originalBytes) {
				t.Errorf("%s, %s: the file was not restored, or the output differs from %q", filepath.Base(file), name, expected)
			}
		}
	}
	if records := g.verifyUsageRecords(id, key, money.Dollar); len(records) != requestCount {
		t.Errorf("got %d usage records, expected %d", len(records), requestCount)
	}
}
