package hub

import (
	"encoding/json/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestGGUFIsSelectedByQuantization(t *testing.T) {
	h := newFakeHub(t)
	h.files = map[string]string{}
	var siblings []map[string]string
	for _, name := range []string{
		"m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "mmproj-Q8_0.gguf", "big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf",
	} {
		h.files[name] = name
		siblings = append(siblings, map[string]string{"rfilename": name})
	}
	h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == "/api/models/owner/model/revision/"+testCommit &&
			json.MarshalWrite(w, map[string]any{"siblings": siblings}) == nil
	})
	for quantization, expected := range map[string]string{"q4_k_m": "m-Q4_K_M.gguf", "Q8_0": "m-Q8_0-00001-of-00002.gguf"} {
		for _, downloadCount := range []int{strings.Count(expected, "-of-") + 1, 0} {
			path, err := h.newClient().FetchGGUF(t.Context(), "owner/model:"+quantization)
			requests := h.drainRequests("hub GET ") // two for each download, because of the redirect
			if err != nil || filepath.Base(path) != expected || strings.Count(requests, ".gguf") != 2*downloadCount {
				t.Errorf("%s: got %s, %v after %q, expected %s after %d downloads",
					quantization, path, err, requests, expected, downloadCount)
			}
		}
	}
	_, err := h.newClient().FetchGGUF(t.Context(), "owner/model:Q2_K")
	assertErrorContains(t, err, "m-UD-Q4_K_M, m-Q4_K_M, m-Q8_0")
}
