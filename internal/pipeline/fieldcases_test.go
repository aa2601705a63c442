package pipeline_test

import (
	"encoding/json/jsontext"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/testutil"
)

// loadFieldCase returns the input of a case that other servers have handled incorrectly.
func loadFieldCase(t *testing.T, id string) gjson.Result {
	t.Helper()
	input := gjson.GetBytes(testutil.Must(os.ReadFile("../../testdata/field-cases.jsonl")), `..#(id=="`+id+`").input`)
	if !input.Exists() {
		t.Fatalf("field-cases.jsonl has no case %q", id)
	}
	return input
}

// trimBraces returns the members of a JSON object.
func trimBraces(object gjson.Result) string { return object.Raw[1 : len(object.Raw)-1] }

func TestFieldCaseLargeBounds(t *testing.T) {
	const arguments = `{"sections": [{"body": "Gate 3 is stuck.", "tags": ["gate"]}]}`
	p := newPipeline(t, family.Qwen3, preferTexts(formatCalls(family.Qwen3, "file_report", arguments)))
	reply := collectReply(t, p, trimBraces(loadFieldCase(t, "schema-large-bounds").Get("request")))
	assertReply(t, reply, llamada.EndCalls, "file_report:"+arguments)
}

func TestFieldCaseLookaheadPattern(t *testing.T) {
	const arguments = `{"label": "red-oak-12"}`
	p := newPipeline(t, family.Qwen3, preferTexts(
		formatCalls(family.Qwen3, "tide_table", faroArguments, "reserve_label", `{"label": "red--oak"}`),
		formatCalls(family.Qwen3, "tide_table", faroArguments, "reserve_label", arguments)))
	reply := collectReply(t, p, trimBraces(loadFieldCase(t, "schema-lookahead-pattern").Get("request")))
	assertReply(t, reply, llamada.EndCalls, "tide_table:"+faroArguments, "reserve_label:"+arguments)
}

func TestFieldCaseKeywordsReachThePrompt(t *testing.T) {
	request := loadFieldCase(t, "schema-keywords-survive").Get("request")
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		prompt := renderPrompt(t, newPipeline(t, format, nil), trimBraces(request))
		if expected := request.Get("tools.0").Raw; !strings.Contains(prompt, expected) {
			t.Errorf("got prompt\n%s\nexpected it to contain %s", prompt, expected)
		}
	})
}

func TestFieldCaseArgumentOrder(t *testing.T) {
	const arguments = `{"take": 25, "book": "2031-spring", "skip": 100}`
	fields := `"tools": ` + loadFieldCase(t, "schema-argument-order").Get("tools").Raw
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, preferTexts(formatCalls(format, "read_ledger", arguments)))
		assertReply(t, collectReply(t, p, fields), llamada.EndCalls, "read_ledger:"+arguments)
	})
}

func TestFieldCaseJSONWithTools(t *testing.T) {
	const answer = `{"time": "06:25"}`
	fields := trimBraces(loadFieldCase(t, "json-with-tools").Get("request"))
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, preferTexts(formatCalls(format, "tide_table", faroArguments)))
		assertReply(t, collectReply(t, p, fields), llamada.EndCalls, "tide_table:"+faroArguments)
		p = newPipeline(t, format, preferTexts("At six.", answer))
		assertReply(t, collectReply(t, p, fields), llamada.EndTurn, "text:"+answer)
	})
}

func TestFieldCaseUnboundedWhitespace(t *testing.T) {
	schema := loadFieldCase(t, "json-endless-whitespace").Get("schema").Raw
	p := newPipeline(t, family.Qwen3, func(output string) []string {
		if strings.Count(output, `"`)%2 == 1 {
			return nil
		}
		return []string{" ", "\n", "\t"}
	})
	for _, fields := range []string{
		`"response_format": {"type": "json_object"}`,
		`"response_format": {"type": "json_schema", "json_schema": {"schema": ` + schema + `}}`,
		`"tool_choice": "required", "parallel_tool_calls": false, "tools": [{"function": {"name": "judge", "parameters": ` + schema + `}}]`,
	} {
		reply := collectReply(t, p, fields+`, "max_tokens": 4000, "temperature": 1`)
		text := reply.Message.Parts[0].Text
		if reply.Ending == llamada.EndLength || !jsontext.Value(text).IsValid() || !strings.HasSuffix(text, "}") {
			t.Errorf("%s: got %s %q, expected a complete JSON object", fields, reply.Ending, text)
		}
	}
}

func TestFieldCaseJSONAfterReasoning(t *testing.T) {
	input := loadFieldCase(t, "json-after-reasoning")
	p := newPipeline(t, family.Qwen3, preferTexts("<think>\n"+input.Get("model_output").Str))
	reply := collectReply(t, p, `"chat_template_kwargs": {"enable_thinking": true}, "response_format": `+input.Get("response_format").Raw)
	assertReply(t, reply, llamada.EndTurn, "reasoning:Four trays of nine, so {36}.", `text:{"loaves": 36}`)
	expected := len(p.Tokenizer.Encode(p.Tokenizer.Split("<think>\nFour trays of nine, so {36}.\n</think>")...))
	if reply.Usage.Reasoning != expected {
		t.Errorf("got %d reasoning tokens, expected %d", reply.Usage.Reasoning, expected)
	}
}
