package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func startFakeEngine(t *testing.T, responses map[string]string) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, ok := responses[r.URL.Path]; r.Header.Get("Authorization") != "Bearer key" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if ok {
			fmt.Fprint(w, body)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestUpstreamEngineIsDetected(t *testing.T) {
	t.Setenv(registry.UpstreamKeyVariable, "key")
	directory := tinymodel.Write(t, tinymodel.Options{Markers: true})
	for expected, responses := range map[string]map[string]string{
		"Model    a\nFamily   qwen3\nContext  900 tokens\nEngine   vllm at": {
			"/v1/models": fmt.Sprintf(`{"data": [{"id": "a", "owned_by": "vllm", "root": %q, "max_model_len": 900}]}`, directory)},
		"Model    a\nFamily   qwen3\nContext  800 tokens\nEngine   vllm at": {
			"/v1/models": fmt.Sprintf(`{"data": [{"id": "a", "owned_by": "vllm-frontend-rs", "root": %q, "max_model_len": 800}]}`,
				directory)},
		"Model    a\nFamily   qwen3\nContext  736 tokens\nEngine   sglang at": {
			"/v1/models":   `{"data": [{"id": "a", "owned_by": "sglang", "root": "a", "max_model_len": 900}]}`,
			"/server_info": fmt.Sprintf(`{"tokenizer_path": %q, "max_req_input_len": 800}`, directory)},
		"Model    b:8b\nEngine   openai at": {"/v1/models": `{"data": [{"id": "a", "owned_by": "library"}, {"id": "b:8b"}]}`},
	} {
		if _, banner := startServer(t, "--upstream", startFakeEngine(t, responses)+"/v1/"); !strings.Contains(banner, expected) {
			t.Errorf("got %s, expected %s", banner, expected)
		}
	}
}

func TestUpstreamErrorsSuggestFix(t *testing.T) {
	url := startFakeEngine(t, map[string]string{
		"/v1/models": `{"data": [{"id": "a", "owned_by": "vllm", "root": "/on/another/machine"}]}`,
	})
	for key, expected := range map[string]string{"": registry.UpstreamKeyVariable, "key": "--model"} {
		t.Setenv(registry.UpstreamKeyVariable, key)
		_, err := executeCommand(t, newServeCommand(), "", "--listen", "127.0.0.1:0", "--upstream", url)
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestDownReplicaIsAcceptedAndMismatchedVocabularyRejected(t *testing.T) {
	t.Setenv(registry.UpstreamKeyVariable, "key")
	models := fmt.Sprintf(`{"data": [{"id": "a", "owned_by": "vllm", "root": %q}]}`, tinymodel.Write(t, tinymodel.Options{}))
	startReplica := func(text string) string {
		return startFakeEngine(t, map[string]string{"/v1/models": models, "/detokenize": fmt.Sprintf(`{"prompt": %q}`, text)})
	}
	matchingURL, mismatchedURL, closedServer := startReplica("It is in the water, 1 or 2."), startReplica("ing.a 3"),
		httptest.NewServer(nil)
	closedServer.Close()
	if _, banner := startServer(t, "--upstream", closedServer.URL, "--upstream", matchingURL); !strings.Contains(banner, "vllm at") {
		t.Errorf("got %s, expected a vllm engine", banner)
	}
	_, err := executeCommand(t, newServeCommand(), "", "--listen", "127.0.0.1:0", "--upstream", matchingURL, "--upstream", mismatchedURL)
	if err == nil || !strings.Contains(err.Error(), mismatchedURL+" has another vocabulary") {
		t.Errorf("got %v, expected an error about the vocabulary of %s", err, mismatchedURL)
	}
}

func TestExampleConfigCoversAllFamilies(t *testing.T) {
	settings, err := config.Load("../../examples/twelve.toml")
	if err != nil || len(settings.Models) != 12 {
		t.Fatalf("got %+v, %v; expected 12 models", settings, err)
	}
	isUnused := map[string]bool{}
	for _, format := range family.Formats {
		isUnused[format.Name] = format != family.Generic
	}
	for _, model := range settings.Models {
		if _, isKnown := isUnused[model.Family]; !isKnown {
			t.Errorf("%s has the unknown family %q", model.Name, model.Family)
		}
		isUnused[model.Family] = false
	}
	if strings.Contains(fmt.Sprint(isUnused), "true") {
		t.Errorf("some families are missing: %v", isUnused)
	}
}
