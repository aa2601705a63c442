package pipeline_test

import (
	"slices"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
)

func TestGrammarIsOptionalOnlyForPlainChat(t *testing.T) {
	for _, test := range []struct {
		format   *family.Format
		fields   string
		expected bool
	}{
		{family.Qwen3, `"temperature": 1`, true},
		{family.Qwen3, `"reasoning_effort": "low"`, true},
		{family.Llama3, `"temperature": 1`, true},
		{family.Qwen3, toolsField, false},
		{family.Qwen3, toolsField + `, "tool_choice": "none"`, false},
		{family.Qwen3, `"response_format": {"type": "json_object"}`, false},
		{family.Harmony, `"temperature": 1`, false},
	} {
		var requests []engine.Request
		p := newPipeline(t, test.format, nil)
		p.Engine = newSequenceEngine(p.Tokenizer, &requests, "{}")
		collectReply(t, p, test.fields)
		if actual := requests[0].IsGrammarOptional; actual != test.expected {
			t.Errorf("%s, %.40s: IsGrammarOptional is %t, expected %t", test.format.Name, test.fields, actual, test.expected)
		}
	}
}

func TestUnconstrainedOutputContinuesWithTheGrammar(t *testing.T) {
	const reasoning = `"reasoning_effort": "low"`
	for name, test := range map[string]struct {
		fields        string
		outputs       []string
		keptOutput    string // of the first request
		expectedParts []string
	}{
		"no marker":         {"", []string{"Hi"}, "", []string{"text:Hi"}},
		"reasoning markers": {reasoning, []string{"<think>\nHm\n</think>\n\nHi"}, "", []string{"reasoning:Hm", "text:Hi"}},
		"call marker":       {"", []string{"Hi<tool_call>x", " there"}, "Hi", []string{"text:Hi there"}},
		"role marker":       {"", []string{"<|im_start|>user", "Hi"}, "", []string{"text:Hi"}},
		"late opening":      {reasoning, []string{"Hi<think>x", "!"}, "Hi", []string{"text:Hi!"}},
		"second closing": {
			reasoning, []string{"<think>a</think>b</think>x", "c"}, "<think>a</think>b", []string{"reasoning:a", "text:bc"},
		},
		"inside reasoning":   {reasoning, []string{"<think>a<think>x", "b</think>c"}, "<think>a", []string{"reasoning:ab", "text:c"}},
		"unclosed reasoning": {reasoning, []string{"<think>a", "</think>b"}, "<think>a", []string{"reasoning:a", "text:b"}},
	} {
		t.Run(name, func(t *testing.T) {
			var requests []engine.Request
			p := newPipeline(t, family.Qwen3, nil)
			p.Engine = newSequenceEngine(p.Tokenizer, &requests, test.outputs...)
			assertReply(t, collectReply(t, p, test.fields), llamada.EndTurn, test.expectedParts...)
			if len(requests) != len(test.outputs) {
				t.Fatalf("got %d engine requests, expected %d", len(requests), len(test.outputs))
			}
			last := requests[len(requests)-1]
			expectedPrompt := slices.Concat(requests[0].Prompt, p.Tokenizer.Encode(p.Tokenizer.Split(test.keptOutput)...))
			if isFirst := len(requests) == 1; last.IsGrammarOptional != isFirst || !slices.Equal(last.Prompt, expectedPrompt) {
				t.Errorf("got %+v, expected IsGrammarOptional %t and prompt %v", last, isFirst, expectedPrompt)
			}
		})
	}
}
