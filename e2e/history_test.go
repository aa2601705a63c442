//go:build e2e

package e2e

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
)

func renderPromptText(t *testing.T, model *pipeline.Pipeline, body string) string {
	t.Helper()
	var text strings.Builder
	for _, id := range testutil.Must(encodePrompt(model, chatRequest{body: []byte(body)})) {
		text.WriteString(model.Tokenizer.Piece(id).Text)
	}
	return text.String()
}

// formatHistoryRequest returns a Chat request for messages, a space-separated list. Each item is a role letter followed by the text:
// s for system, u for user, a for assistant, c for a tool call and r for a tool result.
func formatHistoryRequest(messages string) string {
	var items []string
	for message := range strings.FieldsSeq(messages) {
		text := `"` + message[1:] + `"`
		items = append(items, map[byte]string{
			's': `{"role": "system", "content": ` + text + `}`,
			'u': `{"role": "user", "content": ` + text + `}`,
			'a': `{"role": "assistant", "content": ` + text + `}`,
			'c': `{"role": "assistant", "content": ` + text + `, "reasoning_content": "Hm.",
				"tool_calls": [{"id": "toolu_0", "type": "function", "function": {"name": "now", "arguments": ""}}]}`,
			'r': `{"role": "tool", "tool_call_id": "toolu_0", "content": ` + text + `}`,
		}[message[0]])
	}
	return `{"reasoning_effort": "high", "tools": [{"type": "function", "function": {"name": "now"}}], "messages": [` +
		strings.Join(items, ", ") + `]}`
}

var textIDPattern = regexp.MustCompile(`@\d`)

func TestForeignHistoriesReachEveryModel(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(largeModels)) {
		t.Run(name, func(t *testing.T) {
			model := loadLargeModel(t, name)
			for _, messages := range []string{
				"s@1", "s@1 s@2 u@3 u@4", "a@1 u@2", "s@1 a@2 a@3 u@4", "u@1 a u@2", "u a@1 u", "u@1 c@2 r@3 u@4", "u@1 c r c@2 r@3",
				"c r@1",
				"u@1 a@2 s@3 s@4 u@5", "u@1 c r@2 s@3 c r@4", "u@1 s@2 a@3 u@4",
			} {
				prompt := renderPromptText(t, model, formatHistoryRequest(messages))
				actual, expected := textIDPattern.FindAllString(prompt, -1), textIDPattern.FindAllString(messages, -1)
				if !slices.Equal(actual, expected) {
					t.Errorf("%s: the prompt has the texts %q, expected %q:\n%s", messages, actual, expected, prompt)
				}
			}
			// A trailing system message must not change the preceding prompt, so that the prefix cache still applies.
			for _, messages := range []string{"s@1 u@2 a@3 u@9", "u@1 c r@2 c r@9"} {
				promptPrefix, _, _ := strings.Cut(renderPromptText(t, model, formatHistoryRequest(messages)), "@9")
				promptSuffix, ok := strings.CutPrefix(renderPromptText(t, model, formatHistoryRequest(messages+" s@0")), promptPrefix)
				if !ok || !strings.Contains(promptSuffix, "@0") {
					t.Errorf("a system message after %s changed the prefix or was dropped:\n%s", messages, promptSuffix)
				}
			}
		})
	}
}

// loadFaultRequest returns the request of case id, which reproduces a bug reported in other servers.
func loadFaultRequest(t *testing.T, id string) string {
	t.Helper()
	data, err := os.ReadFile("../testdata/field-cases.jsonl")
	return gjson.GetBytes(testutil.Must(data, err), `..#(id=="`+id+`").input.request`).Raw
}

func TestFaultForeignCallIDs(t *testing.T) {
	prompt := renderPromptText(t, loadLargeModel(t, "mistral-v13"), loadFaultRequest(t, "req-foreign-call-ids"))
	if !regexp.MustCompile(`\[ARGS\].*Vigo.*Brest.*06:25.*07:10`).MatchString(prompt) {
		t.Errorf("the results are not in the order of their calls:\n%s", prompt)
	}
}

func TestFaultReasoningReplayed(t *testing.T) {
	model, request := loadLargeModel(t, "glm-4.7"), loadFaultRequest(t, "req-reasoning-replayed")
	prompt := renderPromptText(t, model, request)
	if otherPrompt := renderPromptText(t, model, strings.Replace(request, "reasoning_content", "reasoning", 1)); otherPrompt != prompt ||
		!strings.Contains(prompt, "<think>"+gjson.Get(request, "messages.1.reasoning_content").Str+"</think>") {
		t.Errorf("expected two equal prompts that contain the reasoning, got\n%s\nand\n%s", prompt, otherPrompt)
	}
}
