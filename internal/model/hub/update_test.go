package hub

import (
	"net/http"
	"strings"
	"testing"
)

func TestUpdateDownloadsOnlyChangedFiles(t *testing.T) {
	for _, source := range []string{"owner/model", "owner/model@main", "owner/model:Q4_K_M"} {
		h := newFakeHub(t)
		h.assertAllFiles(t, h.openSource(t))
		h.headCommit, h.files["tokenizer.json"] = strings.Repeat("b", 40), "other tokens"
		delete(h.files, "tokenizer_config.json")
		h.assertVersion(t, testCommit)

		h.drainRequests("")
		if err := h.newClient().Update(t.Context(), source); err != nil {
			t.Fatal(err)
		}
		h.assertRequests(t, "cdn", "")
		h.assertVersion(t, h.headCommit)
		h.assertAllFiles(t, h.openSource(t))
		assertMissing(t, h.openSource(t), "tokenizer_config.json")
		h.assertRequests(t, "", "")
	}
}

func TestFailedUpdateKeepsTheOldRevision(t *testing.T) {
	h := newFakeHub(t)
	h.assertAllFiles(t, h.openSource(t))
	h.headCommit, h.files["model.safetensors"] = strings.Repeat("b", 40), "other weights"
	for failingMethod, isErrorExpected := range map[string]bool{http.MethodHead: false, http.MethodGet: true} {
		h.setInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == failingMethod {
				w.WriteHeader(http.StatusBadGateway)
			}
			return r.Method == failingMethod
		})
		var output strings.Builder
		c := h.newClient()
		c.Progress = &output
		err := c.Update(t.Context(), "owner/model")
		if (err != nil) != isErrorExpected || strings.Contains(output.String(), "Keeping") == isErrorExpected {
			t.Errorf("%s fails: got %v and %q, expected an error (%t) or else a notice", failingMethod, err, &output, isErrorExpected)
		}
		h.assertVersion(t, testCommit)
		assertWeights(t, h.openSource(t))
	}
}

func TestUpdateOfAFixedSourceSendsNoRequests(t *testing.T) {
	h := newFakeHub(t)
	offlineSettings := map[string]string{t.TempDir(): "", "owner/model@" + testCommit: "", "models/absent.gguf": "", "owner/model": "1"}
	for source, offlineSetting := range offlineSettings {
		h.env["HF_HUB_OFFLINE"] = offlineSetting
		if err := h.newClient().Update(t.Context(), source); err != nil {
			t.Errorf("%s: got %v, expected no error", source, err)
		}
		h.assertRequests(t, "", "")
	}
}
