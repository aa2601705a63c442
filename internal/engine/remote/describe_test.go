package remote_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/engine/remote"
)

func TestEngineIsDetectedFromItsModelList(t *testing.T) {
	newModelList := func(owner string) string {
		return `{"data": [{"id": "m", "root": "a/b", "max_model_len": 4096, "owned_by": "` + owner + `"}]}`
	}
	vllmInfo := remote.Info{Kind: remote.VLLM, Name: "m", Source: "a/b", ContextLength: 4096}
	for name, test := range map[string]struct {
		responses map[string]string
		expected  remote.Info
	}{
		"vLLM, Python front end": {map[string]string{"/v1/models": newModelList("vllm")}, vllmInfo},
		"vLLM, Rust front end":   {map[string]string{"/v1/models": newModelList("vllm-frontend-rs")}, vllmInfo},
		"SGLang": {
			map[string]string{"/v1/models": newModelList("sglang"), "/server_info": `{"max_req_input_len": 1064, "model_path": "c/d"}`},
			remote.Info{Kind: remote.SGLang, Name: "m", Source: "c/d", ContextLength: 1000},
		},
		"llama-server": {
			map[string]string{
				"/v1/models": newModelList("llamacpp"),
				"/props":     `{"model_path": "x", "default_generation_settings": {"n_ctx": 9}}`,
			},
			remote.Info{Kind: remote.LlamaServer, Name: "m", Source: "x", ContextLength: 9},
		},
		"llama-server router": {
			map[string]string{"/v1/models": `{"data": [{"id": "m", "owned_by": "llamacpp", "status": {}}]}`}, remote.Info{Name: "m"},
		},
		"Chat host with other field types": {
			map[string]string{"/v1/models": `{"data": [{"id": "m", "root": 1, "meta": [], "owned_by": {}, "context_length": 8192.0}]}`},
			remote.Info{Name: "m", ContextLength: 8192},
		},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, test.responses[r.URL.Path])
		}))
		infos, err := remote.APIKey("").DetectModels(t.Context(), server.URL+"/v1")
		if err != nil || !slices.Equal(infos, []remote.Info{test.expected}) {
			t.Errorf("%s: got %+v, %v, expected %+v", name, infos, err, test.expected)
		}
		server.Close()
	}
}
