package family

import (
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
)

func renderRequest(t *testing.T, f *Family, request llamada.Request) (prompt string, controlCount int, stage Stage) {
	t.Helper()
	pieces, stage, err := f.Render(&request, time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	for _, piece := range pieces {
		prompt += piece.Text
		if piece.IsControl {
			controlCount++
		}
	}
	return prompt, controlCount, stage
}

// buildRequestWithText returns a request with clientText in every field that holds client text.
func buildRequestWithText(clientText string) llamada.Request {
	quoted := `"` + escapeJSON(clientText) + `"`
	return llamada.Request{
		Tools: []llamada.Tool{{Name: "save", Description: clientText, Parameters: []byte(`{"properties": {` + quoted + `: {}}}`)}},
		JSON:  &llamada.JSONOutput{Schema: []byte(`{"title": ` + quoted + `}`), Description: clientText},
		Messages: []llamada.Message{
			{Role: llamada.RoleSystem, Parts: []llamada.Part{textPart(clientText)}},
			{Role: llamada.RoleUser, Parts: []llamada.Part{textPart(clientText)}},
			{Role: llamada.RoleAssistant, Parts: []llamada.Part{
				reasoningPart(clientText), textPart(clientText), callPart("save", `{"text": `+quoted+`}`), callPart("save", clientText),
			}},
			{Role: llamada.RoleTool, Parts: []llamada.Part{
				{Kind: llamada.PartResult, Tool: "save", Text: clientText}, {Kind: llamada.PartResult, Tool: "save"},
			}},
		},
	}
}

func TestMarkersInClientTextStayText(t *testing.T) {
	for _, format := range Formats {
		f := newTinyFamily(format, "")
		clientText := strings.Join(f.tokenizer.ControlTokens(), "")
		placeholderPrompt, expected, _ := renderRequest(t, f, buildRequestWithText("@@"))
		prompt, actual, _ := renderRequest(t, f, buildRequestWithText(clientText))
		if actual != expected || strings.NewReplacer(clientText, "@@", escapeJSON(clientText), "@@").Replace(prompt) != placeholderPrompt {
			t.Errorf("%s: got %d control tokens in\n%s\nexpected %d, as in\n%s", format.Name, actual, prompt, expected, placeholderPrompt)
		}
	}
}

func TestGenericFormatSupportsStrictTemplate(t *testing.T) {
	f := newTinyFamily(Generic, `{% for m in messages %}{% if m.role != ["user", "assistant"][loop.index0 % 2] %}`+
		`{{ raise_exception("roles must alternate") }}{% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}`)
	request := buildRequestWithText("x")
	request.JSON = nil
	request.Messages[3].Parts[0].Text = "a\n````\nb"
	request.Messages = append(request.Messages, request.Messages[1])
	prompt, _, _ := renderRequest(t, f, request)
	expected := "[user]x\n\n" + toolListPrefix +
		`{"type": "function", "function": {"name": "save", "description": "x", "parameters": {"properties": {"x": {}}}}}` +
		toolListSuffix + "\n\nx" +
		"[assistant]x\n" + `<tool_call>[{"name": "save", "arguments": {"text": "x"}}, {"name": "save", "arguments": "x"}]</tool_call>` +
		"[user]The call to save returned:\n`````\na\n````\nb\n`````\n\nThe call to save returned:\n```\n\n```\n\n" +
		resultReminder + "\n\nx"
	if prompt != expected {
		t.Errorf("got\n%s\nexpected\n%s", prompt, expected)
	}

	f = newTinyFamily(Generic, `{{ raise_exception("unsupported conversation") }}`)
	if _, _, err := f.Render(&request, time.Time{}); err == nil || !strings.Contains(err.Error(), "unsupported conversation") {
		t.Errorf("got %v, expected the template's raise_exception message", err)
	}
}

func TestPromptDeterminesInitialStage(t *testing.T) {
	const hybrid = `{{ messages[0].content }}<|im_start|>{% if not enable_thinking %}<think>` + "\n\n</think>\n\n{% endif %}"
	for _, c := range []struct {
		source, vars string
		effort       llamada.Effort
		expected     Stage
	}{
		{source: hybrid, expected: AtAnswer},
		{source: hybrid, effort: llamada.EffortNone, expected: AtAnswer},
		{source: hybrid, effort: llamada.EffortLow, expected: BeforeReasoning},
		{source: hybrid, vars: `{"enable_thinking": true}`, expected: BeforeReasoning},
		{source: hybrid, effort: llamada.EffortHigh, vars: `{"enable_thinking": false}`, expected: AtAnswer},
		{source: "{{ messages[0].content }}<think>\n", effort: llamada.EffortNone, expected: InReasoning},
		{source: `{# <tool_call> "arguments": tool_calls #}{{ messages[0].content }}`, effort: llamada.EffortHigh, expected: AtAnswer},
		{source: "{{ messages[0].content }}", expected: BeforeReasoning},
	} {
		request := llamada.Request{Effort: c.effort, TemplateVars: []byte(c.vars), Messages: buildRequestWithText("<think>").Messages[1:2]}
		if _, _, actual := renderRequest(t, newTinyFamily(Qwen3, c.source), request); actual != c.expected {
			t.Errorf("%+v: got stage %d, expected %d", c, actual, c.expected)
		}
	}
}

func TestCallIDsAreReplaced(t *testing.T) {
	f := newTinyFamily(Mistral, `{% for m in messages %}{% for c in m.tool_calls or [] %}{{ c.id }} {% endfor %}`+
		`{{ m.tool_call_id }}.{% endfor %}`)
	const expected = ".c00000001 c00000002 .c00000001.c00000002."
	if prompt, _, _ := renderRequest(t, f, llamada.Request{Messages: buildRequestWithText("x").Messages[1:]}); prompt != expected {
		t.Errorf("got %q, expected %q", prompt, expected)
	}
}

func TestStrictTemplateAcceptsAnyRoleOrder(t *testing.T) {
	f := newTinyFamily(Generic, `{% for m in messages %}{% if m.role != ["user", "assistant"][loop.index0 % 2] %}`+
		`{{ raise_exception("roles must alternate") }}{% endif %}[{{ m.content }}]{% endfor %}`)
	var request llamada.Request
	for i, role := range []llamada.Role{"assistant", "assistant", "system", "user", "user", "system"} {
		request.Messages = append(request.Messages, llamada.Message{Role: role, Parts: []llamada.Part{textPart(string(rune('1' + i)))}})
	}
	const expected = "[ ][1\n\n2][" + systemMessagePrefix + "3\n\n4\n\n5\n\n" + systemMessagePrefix + "6]"
	if prompt, _, _ := renderRequest(t, f, request); prompt != expected {
		t.Errorf("got %q, expected %q", prompt, expected)
	}
}
