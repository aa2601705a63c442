package main

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/cli/check"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func executeCommand(t *testing.T, cmd *cobra.Command, stdin string, args ...string) (string, error) {
	t.Helper()
	var stdout strings.Builder
	cmd.SilenceUsage = true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&stdout)
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(t.Context())
	return stdout.String(), err
}

func formatToolsRequest(functions ...string) string {
	tools := make([]string, len(functions))
	for i, function := range functions {
		tools[i] = `{"type": "function", "function": {` + function + `}}`
	}
	return `{"model": "m", "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
		"tools": [` + strings.Join(tools, ",") + `]}`
}

// The render command validates a request with the same code as the server.
func TestCheckAgreesWithServer(t *testing.T) {
	model := tinymodel.Write(t, tinymodel.Options{})
	manyFunctions := make([]string, 2049)
	for i := range manyFunctions {
		manyFunctions[i] = fmt.Sprintf(`"name": "f%d"`, i)
	}
	for _, functions := range [][]string{
		{`"name": "a.b-c"`},
		{`"name": "a b"`},
		{`"name": ""`},
		{`"name": 1`},
		{`"name": "f"`, `"name": "f"`},
		{`"name": "f", "description": null, "parameters": null, "strict": null`},
		{`"name": "f", "description": ["x"]`},
		{`"name": "f", "strict": "yes"`},
		{`"name": "f", "parameters": { }`},
		{`"name": "f", "parameters": true`},
		{`"name": "f", "parameters": "{}"`},
		{`"name": "f", "parameters": {"type": "array"}`},
		{`"name": "f", "input_schema": {"type": "object"}`},
		{`"name": "f", "parameters": {"type": "object"}, "input_schema": {"type": "object"}`},
		{`"name": "f", "strict": true, "parameters": {"properties": {"a": {"not": {"const": 1}}}}`},
		{`"name": "f", "parameters": {"required": ["a"], "additionalProperties": false}`},
		{`"name": "f", "parameters": {"properties": {"a": {"pattern": "("}}}`},
		manyFunctions[1:], manyFunctions,
	} {
		request := formatToolsRequest(functions...)
		_, checkError := executeCommand(t, newCheckCommand(), request, "-")
		_, renderError := executeCommand(t, newRenderCommand(), request, "--model", model)
		if (checkError == nil) != (renderError == nil) {
			t.Errorf("%s: check returned %v and render %v, expected both or neither to fail", functions[0], checkError, renderError)
		}
	}
}

func TestCheckCountsRenderedPromptTokens(t *testing.T) {
	model := tinymodel.Write(t, tinymodel.Options{Markers: true})
	request := formatToolsRequest(`"name": "a", "description": "The weather."`, `"name": "b"`)
	countTokens := func(request string) int {
		var prompt struct {
			Tokens int `json:"tokens"`
		}
		out, err := executeCommand(t, newRenderCommand(), request, "--json", "--model", model)
		if err != nil || json.Unmarshal([]byte(out), &prompt) != nil {
			t.Fatalf("got %s and %v, expected a JSON report", out, err)
		}
		return prompt.Tokens
	}
	var report check.Report
	out, err := executeCommand(t, newCheckCommand(), request, "--json", "--steps", "4", "--model", model, "-")
	if err != nil || json.Unmarshal([]byte(out), &report) != nil || report.Cost == nil {
		t.Fatalf("got %s and %v, expected a JSON report", out, err)
	}
	expected := countTokens(request) - countTokens(formatToolsRequest())
	if cost := report.Cost; cost.PerStep != expected || cost.PerLoop != 4*expected ||
		cost.Tools[0].Tokens <= cost.Tools[1].Tokens || report.Warnings != 1 {
		t.Errorf("got %s, expected %d tokens a step", out, expected)
	}
}
