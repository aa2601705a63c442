package pipeline_test

import (
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/testutil"
)

const jsonMember = `"KEY": "VALUE"`

// familySyntaxes has each family's syntax, with the placeholders NAME, MEMBERS, KEY and VALUE.
var familySyntaxes = map[*family.Format]struct{ call, member, separator, answerPrefix string }{
	family.Qwen35: {
		call: "<tool_call>\n<function=NAME>\nMEMBERS</function>\n</tool_call>", member: "<parameter=KEY>\nVALUE\n</parameter>\n",
	},
	family.GLM:     {call: "<tool_call>NAMEMEMBERS</tool_call>", member: "<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>"},
	family.Gemma4:  {call: `<|tool_call>call:NAME{MEMBERS}<tool_call|>`, member: `KEY:<|"|>VALUE<|"|>`, separator: ","},
	family.Mistral: {call: `[TOOL_CALLS]NAME[ARGS]{MEMBERS}`, member: jsonMember, separator: ", "},
	family.Llama3:  {call: `{"name": "NAME", "parameters": {MEMBERS}}`, member: jsonMember, separator: ", "},
	family.Harmony: {
		call: `<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{MEMBERS}`, member: jsonMember, separator: ", ",
		answerPrefix: "<|channel|>final<|message|>",
	},
	family.DeepSeekR1: {call: formatCalls(family.DeepSeekR1, "NAME", `{MEMBERS}`), member: jsonMember, separator: ", "},
	family.DeepSeekV4: {
		call:   "\n\n" + formatCalls(family.DeepSeekV4, "NAME", "MEMBERS"),
		member: "<｜DSML｜parameter name=\"KEY\" string=\"true\">VALUE</｜DSML｜parameter>\n",
	},
}

// formatFamilyCall returns a call in a family's syntax. Each argument is a pair of a key and a string value.
func formatFamilyCall(format *family.Format, name string, pairs ...string) string {
	syntax := familySyntaxes[format]
	var members []string
	for i := 0; i < len(pairs); i += 2 {
		members = append(members, strings.NewReplacer("KEY", pairs[i], "VALUE", pairs[i+1]).Replace(syntax.member))
	}
	return strings.NewReplacer("NAME", name, "MEMBERS", strings.Join(members, syntax.separator)).Replace(syntax.call)
}

func forEachFamily(t *testing.T, test func(t *testing.T, format *family.Format, answerPrefix string)) {
	for format, syntax := range familySyntaxes {
		t.Run(format.Name, func(t *testing.T) { test(t, format, syntax.answerPrefix) })
	}
}

func TestEveryFamilyEnforcesToolChoice(t *testing.T) {
	const (
		withJSON  = toolsField + `, "response_format": {"type": "json_object"}`
		namedTool = toolsField + `, "tool_choice": {"type": "function", "function": {"name": "mood"}}`
	)
	forEachFamily(t, func(t *testing.T, format *family.Format, answerPrefix string) {
		tideCall, moodCall := formatFamilyCall(format, "tide", "port", "12"), formatFamilyCall(format, "mood", "is", "calm")
		p := newPipeline(t, format, preferTexts(tideCall, moodCall, answerPrefix+"Soon.", answerPrefix+"{}"))
		assertReply(t, collectReply(t, p, toolsField), llamada.EndCalls, `tide:{"port": "12"}`)
		assertReply(t, collectReply(t, p, withJSON), llamada.EndCalls, `tide:{"port": "12"}`)
		assertReply(t, collectReply(t, p, namedTool), llamada.EndCalls, `mood:{"is": "calm"}`)
		if reply := collectReply(t, p, toolsField+`, "tool_choice": "none", "max_tokens": 60`); len(reply.Message.Calls()) > 0 {
			t.Errorf("got %+v, expected no call", reply)
		}

		p = newPipeline(t, format, preferTexts(answerPrefix+"Soon.", answerPrefix+"{}", moodCall))
		assertReply(t, collectReply(t, p, toolsField), llamada.EndTurn, "text:Soon.")
		assertReply(t, collectReply(t, p, withJSON), llamada.EndTurn, "text:{}")
		assertReply(t, collectReply(t, p, toolsField+`, "tool_choice": "required"`), llamada.EndCalls, `mood:{"is": "calm"}`)
	})
}

func TestEveryFamilyResamplesInvalidCall(t *testing.T) {
	forEachFamily(t, func(t *testing.T, format *family.Format, _ string) {
		invalidCall, validCall := formatFamilyCall(format, "label", "s", "a-b"), formatFamilyCall(format, "label", "s", "a-a")
		p := newPipeline(t, format, preferTexts(invalidCall, validCall))
		assertReply(t, collectReply(t, p, toolsField+`, "temperature": 0`), llamada.EndCalls, `label:{"s": "a-a"}`)
	})
}

func TestEveryFamilyStopsAtAnyTokenLimit(t *testing.T) {
	forEachFamily(t, func(t *testing.T, format *family.Format, _ string) {
		p := newPipeline(t, format, preferTexts(formatFamilyCall(format, "tide", "port", "Faro")))
		for maxTokens, ending := 1, llamada.EndLength; ending == llamada.EndLength; maxTokens++ {
			request := decodeRequest(t, toolsField)
			request.MaxTokens = maxTokens
			reply := testutil.Must(llamada.Collect(p.Stream(t.Context(), request)))
			ending = reply.Ending
			for _, part := range reply.Message.Parts {
				if part.Tool != "tide" || !strings.HasPrefix(faroArguments, part.Text) || !part.Incomplete && part.Text != faroArguments {
					t.Fatalf("at %d tokens got %+v, expected tide with %s or an incomplete prefix", maxTokens, part, faroArguments)
				}
			}
		}
	})
}

func TestEveryFamilyClosesReasoningAtItsBudget(t *testing.T) {
	forEachFamily(t, func(t *testing.T, format *family.Format, answerPrefix string) {
		if format.Reasoning.Open == "" {
			return
		}
		p := newPipeline(t, format, func(output string) []string {
			if _, answer, isClosed := strings.Cut(output, format.Reasoning.Close); isClosed {
				return preferTexts(formatFamilyCall(format, "tide", "port", "Faro"), answerPrefix+"{}")(answer)
			}
			return preferTexts(format.Reasoning.Open + strings.Repeat("more ", 400))(output)
		})
		reply := collectReply(t, p, toolsField+`, "max_tokens": 300`)
		if reply.Ending != llamada.EndCalls || reply.Usage.Reasoning < 100 {
			t.Errorf("got %+v, expected a call after at least 100 reasoning tokens", reply)
		}
		reply = collectReply(t, p, `"response_format": {"type": "json_object"}, "max_tokens": 150`)
		if reply.Message.Text(llamada.PartText) != "{}" {
			t.Errorf("got %+v, expected the answer {}", reply)
		}
	})
}
