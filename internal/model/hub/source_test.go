package hub

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

func TestShardedWeightsAreListedOnce(t *testing.T) {
	h := newFakeHub(t)
	delete(h.files, weightsFile)
	h.files[shardIndexFile] = `{"weight_map": {"a": "2.safetensors", "b": "sub/1.safetensors", "c": "2.safetensors"}}`
	h.files["sub/1.safetensors"], h.files["2.safetensors"] = "one", "two"
	paths, err := h.openSource(t).FetchWeights(t.Context())
	if err != nil || len(paths) != 2 {
		t.Fatalf("got %v, %v, expected 2 paths", paths, err)
	}
	assertFile(t, paths[0], "two")
	assertFile(t, paths[1], "one")
}

func TestPathTraversalFromTheServerIsRejected(t *testing.T) {
	for header, expected := range map[string]string{"X-Repo-Commit": "no such model", "Etag": "cannot be verified", "": "is outside"} {
		h := newFakeHub(t)
		delete(h.files, weightsFile)
		h.files[shardIndexFile] = `{"weight_map": {"a": "../../x.safetensors"}}`
		h.setInterceptor(func(w http.ResponseWriter, _ *http.Request) bool {
			if header != "" {
				w.Header().Set("X-Repo-Commit", testCommit)
				w.Header().Set("Etag", testCommit)
				w.Header().Set("Content-Length", "1")
				w.Header().Set(header, "../../x")
			}
			return header != ""
		})
		s, err := h.newClient().Open(t.Context(), "owner/model")
		if err == nil {
			_, err = s.FetchWeights(t.Context())
		}
		assertErrorContains(t, err, expected)
	}
}

func TestInvalidSourceIsRejected(t *testing.T) {
	h := newFakeHub(t)
	for source, expected := range map[string]string{
		"source_test.go": "is a file", "qwen3": "owner/name", "./missing": "owner/name",
		"a/b@x/../../y": "owner/name", "https://example.com/a/b": "owner/name", "": "owner/name",
	} {
		_, err := h.newClient().Open(t.Context(), source)
		assertErrorContains(t, err, expected)
	}
}

func TestDirectoryVersionDependsOnlyOnTheWeights(t *testing.T) {
	dir := t.TempDir()
	s := testutil.Must(newFakeHub(t).newClient().Open(t.Context(), dir))
	assertMissing(t, s, "config.json")
	_, err := s.FetchWeights(t.Context())
	assertErrorContains(t, err, "only safetensors")

	mustWriteFile(t, filepath.Join(dir, weightsFile), testWeights)
	assertWeights(t, s)
	initialVersion := testutil.Must(s.Version())
	mustWriteFile(t, filepath.Join(dir, "README.md"), "notes")
	if actual := testutil.Must(s.Version()); actual != initialVersion {
		t.Errorf("after adding a README the version is %s, expected %s", actual, initialVersion)
	}
	if err := os.Chtimes(filepath.Join(dir, weightsFile), time.Time{}, time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	if actual := testutil.Must(s.Version()); actual == initialVersion {
		t.Errorf("after touching the weights the version is %s, expected a new one", actual)
	}
}
