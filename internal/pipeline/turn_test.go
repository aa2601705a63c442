package pipeline_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
)

func TestParallelCalls(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, preferTexts("Looking.\n"+formatCalls(format, "tide", faroArguments, "tide", sinesArguments)))
		reply := collectReply(t, p, toolsField)
		assertReply(t, reply, llamada.EndCalls, "text:Looking.", "tide:"+faroArguments, "tide:"+sinesArguments)
		if calls := reply.Message.Calls(); calls[0].CallID == "" || calls[0].CallID == calls[1].CallID {
			t.Errorf("got call IDs %q and %q, expected distinct IDs", calls[0].CallID, calls[1].CallID)
		}
		reply = collectReply(t, p, toolsField+`, "parallel_tool_calls": false`)
		assertReply(t, reply, llamada.EndCalls, "text:Looking.", "tide:"+faroArguments)
	})
}

func TestToolChoiceIsEnforced(t *testing.T) {
	formatSubset := func(mode string) string {
		return `, "tool_choice": {"type": "allowed_tools",
			"allowed_tools": {"mode": "` + mode + `", "tools": [{"type": "function", "function": {"name": "mood"}}]}}`
	}
	const namedTool = `, "tool_choice": {"type": "function", "function": {"name": "mood"}}`
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		callPipeline := newPipeline(t, format, preferTexts(formatCalls(format, "tide", faroArguments)))
		textPipeline := newPipeline(t, format, preferTexts("No."))
		for seed := range 20 {
			fields := fmt.Sprintf(`%s, "seed": %d, "temperature": 1, "max_tokens": 200`, toolsField, seed)
			message := collectReply(t, callPipeline, fields+`, "tool_choice": "none"`).Message
			if len(message.Calls()) > 0 || strings.Contains(message.Text(llamada.PartText), "<tool_call") {
				t.Errorf("tool_choice none: got %+v, expected no call and no marker", message)
			}
			for _, choice := range []string{namedTool, formatSubset("required"), formatSubset("auto")} {
				calls := collectReply(t, callPipeline, fields+choice).Message.Calls()
				if len(calls) == 0 || slices.ContainsFunc(calls, func(call llamada.Part) bool { return call.Tool != "mood" }) {
					t.Errorf("%s: got %+v, expected only calls to mood", choice, calls)
				}
			}
			message = collectReply(t, textPipeline, fields+formatSubset("required")).Message
			if len(message.Calls()) == 0 || message.Text(llamada.PartText) != "" {
				t.Errorf("tool_choice required: got %+v, expected a call and no text", message)
			}
		}
		assertReply(t, collectReply(t, textPipeline, toolsField+formatSubset("auto")), llamada.EndTurn, "text:No.")
	})
}

func TestEveryTokenLimit(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, preferTexts("Sí. "+formatCalls(format, "tide", faroArguments)))
		totalTokens := collectReply(t, p, toolsField).Usage.Output
		for maxTokens := 1; maxTokens <= totalTokens; maxTokens++ {
			reply := collectReply(t, p, fmt.Sprintf(`%s, "max_tokens": %d`, toolsField, maxTokens))
			calls := reply.Message.Calls()
			if reply.Usage.Output != maxTokens || (reply.Ending == llamada.EndLength) != (maxTokens < totalTokens) ||
				!strings.HasPrefix("Sí. ", reply.Message.Text(llamada.PartText)) || len(calls) > 0 && calls[0].Text != faroArguments {
				t.Errorf("got %+v, expected the first %d of %d tokens", reply, maxTokens, totalTokens)
			}
		}
	})
}

func TestStopStrings(t *testing.T) {
	reply := collectReply(t, newPipeline(t, family.Generic, preferTexts("one, two, three and so on")), `"stop": ["three", ", t"]`)
	assertReply(t, reply, llamada.EndStop, "text:one")
	if maxTokens := len("one, t"); reply.Usage.Output > maxTokens {
		t.Errorf("got %d output tokens, expected at most %d", reply.Usage.Output, maxTokens)
	}
	p := newPipeline(t, family.Generic, preferTexts(`{"a": 1, "b": 2}`))
	assertReply(t, collectReply(t, p, `"stop": ",", "response_format": {"type": "json_object"}`), llamada.EndLength, `text:{"a": 1`)
}

func TestReasoningIsClosedAtItsBudget(t *testing.T) {
	p := newPipeline(t, family.Qwen3, func(output string) []string {
		if _, answer, isClosed := strings.Cut(output, "</think>\n\n"); isClosed {
			return preferTexts(formatCalls(family.Qwen3, "tide", faroArguments))(answer)
		}
		return preferTexts("<think>\n" + strings.Repeat("Hm, ñ🌊. ", 1000))(output)
	})
	collectWithLimit := func(maxTokens int) *llamada.Reply {
		return collectReply(t, p, fmt.Sprintf(`%s, "reasoning_effort": "high", "max_tokens": %d`, toolsField, maxTokens))
	}
	for maxTokens := 130; maxTokens < 150; maxTokens++ {
		reply := collectWithLimit(maxTokens)
		reasoning, calls := reply.Message.Text(llamada.PartReasoning), reply.Message.Calls()
		if reply.Ending != llamada.EndCalls || len(calls) != 1 || len(reasoning) < 20 || strings.Contains(reasoning, "\ufffd") {
			t.Fatalf("max_tokens %d: got %+v, expected reasoning in complete characters and one call", maxTokens, reply)
		}
		if usage := reply.Usage; usage.Reasoning < maxTokens/2-4 || usage.Output < 10 || usage.Reasoning+usage.Output > maxTokens {
			t.Errorf("got %+v, expected at most %d tokens, about half of them reasoning", usage, maxTokens)
		}
	}
	for maxTokens := 1; maxTokens < 12; maxTokens++ {
		reply := collectWithLimit(maxTokens)
		if reply.Ending != llamada.EndLength || reply.Usage.Reasoning+reply.Usage.Output != maxTokens {
			t.Errorf("got %+v, expected EndLength after %d tokens", reply, maxTokens)
		}
	}
	if reply := collectReply(t, p, toolsField); reply.Usage.Reasoning != 0 || reply.Message.Text(llamada.PartReasoning) != "" {
		t.Errorf("without reasoning_effort got %+v, expected no reasoning", reply)
	}
}

func TestInvalidCallIsResampled(t *testing.T) {
	const invalidArguments, validArguments = `{"s": "a-b"}`, `{"s": "a-a"}`
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		validOutput := formatCalls(format, "tide", faroArguments, "label", validArguments)
		invalidOutput := formatCalls(format, "tide", faroArguments, "label", invalidArguments)
		reply := collectReply(t, newPipeline(t, format, preferTexts(invalidOutput, validOutput)), toolsField+`, "temperature": 0`)
		assertReply(t, reply, llamada.EndCalls, "tide:"+faroArguments, "label:"+validArguments)
		if expected := collectReply(t, newPipeline(t, format, preferTexts(validOutput)), toolsField).Usage; reply.Usage != expected {
			t.Errorf("got %+v, expected %+v, which excludes the discarded samples", reply.Usage, expected)
		}

		// With no valid sample, the turn is an error only if no part was sent.
		reply = collectReply(t, newPipeline(t, format, preferTexts(invalidOutput)), toolsField)
		assertReply(t, reply, llamada.EndLength, "tide:"+faroArguments)
		p := newPipeline(t, format, preferTexts(formatCalls(format, "label", invalidArguments)))
		_, err := llamada.Collect(p.Stream(t.Context(), decodeRequest(t, toolsField)))
		if actual, ok := errors.AsType[*llamada.Error](err); !ok || actual.Kind != llamada.KindGeneration {
			t.Errorf("got %v, expected KindGeneration", err)
		}
	})
}

func TestInvalidAnswerIsResampled(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts(`"a-b"`, `"a-a"`))
	assertReply(t, collectReply(t, p, `"temperature": 0, `+backreferenceFormatField), llamada.EndTurn, `text:"a-a"`)
}

func TestAnswerCannotCopyItsSchema(t *testing.T) {
	p := newPipeline(t, family.Qwen3, preferTexts(`{"properties": {}, "label": "a"}`, `{"label": "a"}`))
	const fields = `"response_format": {"type": "json_schema",
		"json_schema": {"schema": {"properties": {"label": {}}, "required": ["label"]}}}`
	assertReply(t, collectReply(t, p, fields), llamada.EndTurn, `text:{"label": "a"}`)
}
