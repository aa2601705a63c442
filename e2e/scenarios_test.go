//go:build e2e

package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
)

// A scenario is a conversation that must have the same outcome in every client that supports its features. The exported fields are
// the input of the scripts in sdk/ and frameworks/.
type scenario struct {
	Prompt  string         `json:"prompt"`
	Choice  string         `json:"choice"` // auto, none, required, named or subset
	Name    string         `json:"name"`   // the tool that Choice or Lark refers to
	Single  bool           `json:"single"`
	Think   bool           `json:"think"`
	Search  bool           `json:"search"`
	Schema  jsontext.Value `json:"schema"`
	Lark    string         `json:"lark"`
	Prefill string         `json:"prefill"`
	Limit   int            `json:"limit"`

	title            string
	apis             string   // the APIs that support the feature; empty means all
	runsInFrameworks bool     // the agent frameworks also run the scenario
	candidates       []string // the fake model's outputs before the first tool result, in order of preference
	expected         string   // a regular expression for the whole outcome
}

const (
	reasoningPrompt = "Think first."
	toolResult      = "It has shipped."
	toolsJSON       = `[
		{"name": "get_order_status", "description": "Look up the status of an order",
			"parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}},
		{"name": "book_kiln", "description": "Reserve a kiln",
			"parameters": {"type": "object", "properties": {"kiln": {"type": "integer"}}, "required": ["kiln"]}}]`
)

func formatQwenCall(tool, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", tool, arguments)
}

var (
	orderCall         = formatQwenCall("get_order_status", `{"order_id": "A-1042"}`)
	twoCalls          = orderCall + "\n" + formatQwenCall("get_order_status", `{"order_id": "B-7"}`)
	reasonedOrderCall = "<think>\nA look-up will do.\n</think>\n\n" + orderCall
	kilnCall          = formatQwenCall("book_kiln", `{"kiln": 2}`)
	orderCallPattern  = `get_order_status\{"order_id":"A-1042"\} `
)

var orderLoop = scenario{
	title: "loop", Prompt: "Where is my order A-1042?", runsInFrameworks: true,
	candidates: []string{formatQwenCall("get_order_status", `{"order_id": 1042}`), orderCall},
	expected:   orderCallPattern + `.*(?i:shipped).*`,
}

var scenarios = []scenario{
	orderLoop,
	{
		title: "text and parallel calls", Prompt: "Where are both?", runsInFrameworks: true,
		candidates: []string{"One moment.\n" + twoCalls},
		expected:   `(One moment.)?` + orderCallPattern + `get_order_status\{"order_id":"B-7"\} Shipped.`,
	},
	{
		title: "one call at most", Prompt: "One by one.", Single: true, apis: "chat responses messages",
		candidates: []string{twoCalls, orderCall}, expected: orderCallPattern + "Shipped.",
	},
	{title: "none", Prompt: "No tools.", Choice: "none", candidates: []string{orderCall, "Café «ok» 😀"}, expected: "Café «ok» 😀"},
	{
		title: "required", Prompt: "Any tool.", Choice: "required",
		candidates: []string{"No.", orderCall}, expected: orderCallPattern + "Shipped.",
	},
	{
		title: "named", Prompt: "That tool.", Choice: "named", Name: "book_kiln", candidates: []string{"No.", orderCall, kilnCall},
		expected: `book_kiln\{"kiln":2\} Shipped.`,
	},
	{
		title: "subset", Prompt: "Those tools.", Choice: "subset", Name: "book_kiln", apis: "chat responses gemini",
		candidates: []string{"No.", orderCall, kilnCall}, expected: `book_kiln\{"kiln":2\} Shipped.`,
	},
	{
		title: "JSON", Prompt: "Rate it.", runsInFrameworks: true,
		Schema:     []byte(`{"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}`),
		candidates: []string{formatQwenCall("final_result", `{"stars": 4}`), "Four.", `{"stars": "4"}`, `{"stars": 4}`},
		expected:   `\{"stars": 4\}`,
	},
	{
		title: "reasoning", Prompt: reasoningPrompt, Think: true,
		candidates: []string{reasonedOrderCall},
		expected:   `\(A look-up will do.\)` + orderCallPattern + "Shipped.",
	},
	{
		title: "truncated call", Prompt: "Say too much.", Limit: 60,
		candidates: []string{formatQwenCall("get_order_status", `{"order_id": "`+strings.Repeat("~", 99)+`"}`)}, expected: "<truncated>",
	},
	{
		title: "context overflow", Prompt: strings.Repeat("~", scenarioContextTokens),
		expected: "error: .*(maximum context length is 4096|prompt is too long|exceeds the maximum number of tokens).*",
	},
	// Google's SDK 1.30 finds the error message only if it arrives in a separate network chunk.
	{title: "a failing engine", Prompt: "Break down.", expected: "error: .*(could not finish the request|Incomplete JSON segment).*"},
	{
		title: "tool search", Prompt: "Find a tool.", Search: true, apis: "chat responses messages",
		candidates: []string{
			kilnCall, orderCall, formatQwenCall("tool_search", `{"query": "orders"}`),
			formatQwenCall("tool_search_tool_bm25", `{"query": "orders"}`),
			formatQwenCall("tool_search_tool_regex", `{"pattern": "order"}`),
		},
		expected: orderCallPattern + "Shipped.",
	},
	{
		title: "custom tool", Prompt: "Add up.", Name: "add", Lark: `start: "1" | start "\n+1"`, apis: "responses",
		candidates: []string{formatQwenCall("add", `{"input": "1+1"}`), formatQwenCall("add", `{"input": "1\n+1"}`)},
		expected:   `add"1\\n\+1" Shipped.`,
	},
	{title: "prefill", Prompt: "Go on.", Prefill: "It is", apis: "messages", candidates: []string{" late."}, expected: " late."},
}

const scenarioContextTokens = 4096

// generateScenarioOutput returns the fake model's candidate outputs for prompt.
func generateScenarioOutput(prompt string) []string {
	if strings.Contains(prompt, toolResult) {
		if strings.Contains(prompt, reasoningPrompt) && !strings.Contains(prompt, reasonedOrderCall) {
			return []string{"The history lacks the reasoning."}
		}
		return []string{"Shipped."}
	}
	if i := slices.IndexFunc(scenarios, func(s scenario) bool { return strings.Contains(prompt, s.Prompt) }); i >= 0 {
		return scenarios[i].candidates
	}
	return nil
}
