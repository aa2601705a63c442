package main

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/cli/eval"
)

func TestEvalReportsPartialResultsAfterEndpointError(t *testing.T) {
	t.Setenv("LLAMADA_API_KEY", "k")
	requestCount := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		_ = json.UnmarshalRead(r.Body, &body)
		_, hasEffort := body["reasoning_effort"]
		if r.Header.Get("Authorization") != "Bearer k" || hasEffort ||
			body["seed"] != 7.0 || body["user"] != "me" || body["tool_choice"] != "required" {
			t.Errorf("got the request %v, expected the key and the fields of --set and --tool-choice", body)
		}
		requestCount++
		if requestCount == 6 {
			w.WriteHeader(http.StatusPaymentRequired)
		}
		_, _ = io.WriteString(w, `{"choices": [{"message": {"content": "Which one?"}}]}`)
	}))
	defer server.Close()

	stdout, err := executeCommand(t, newEvalCommand(), "", "--url", server.URL+"/v1", "--model", "m", "--json", "--limit", "6",
		"--tool-choice", "required", "--set", "reasoning_effort=null", "--set", "seed=7", "--set", "user=me",
		"../../examples/cases.jsonl")
	var summary eval.Summary
	if err == nil || !strings.Contains(err.Error(), "402") || json.Unmarshal([]byte(stdout), &summary) != nil {
		t.Fatalf("got %v and %s, expected an error with status 402 and a JSON summary", err, stdout)
	}
	if summary.Cases != 5 || summary.Correct != 1 || summary.Categories["irrelevance"].Correct != 1 {
		t.Errorf("got %s, expected 5 cases with 1 correct in the category irrelevance", stdout)
	}
}
