package pipeline_test

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
)

func TestRepeatedCallsAreDelivered(t *testing.T) {
	const moodArguments = `{"is": "calm"}`
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		output := formatCalls(format, "tide", faroArguments, "tide", faroArguments, "tide", sinesArguments, "mood", moodArguments)
		reply := collectReply(t, newPipeline(t, format, preferTexts(output)), toolsField)
		assertReply(t, reply, llamada.EndCalls, "tide:"+faroArguments, "tide:"+faroArguments, "tide:"+sinesArguments, "mood:"+moodArguments)
	})
}

func TestCallLimitsEndTheTurnAsTruncated(t *testing.T) {
	const tools = `"tools": [{"function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}}]`
	for _, test := range []struct {
		callCount, distinctCount, expectedCount int
		expectedEnding                          llamada.Ending
	}{
		{32, 1, 32, llamada.EndCalls},
		{50, 1, 32, llamada.EndLength},
		{100, 2, 63, llamada.EndLength},
		{128, 128, 128, llamada.EndCalls},
		{130, 130, 128, llamada.EndLength},
	} {
		var pairs []string
		for i := range test.callCount {
			pairs = append(pairs, "f", fmt.Sprintf(`{"n":%d}`, i%test.distinctCount))
		}
		reply := collectReply(t, newConformingPipeline(t, formatCalls(family.Qwen3, pairs...)), tools)
		if count := len(reply.Message.Calls()); count != test.expectedCount || reply.Ending != test.expectedEnding {
			t.Errorf("got %d calls and ending %q, expected %+v", count, reply.Ending, test)
		}
	}
}

func TestDuplicateKeyIsResampledOnRemoteEngine(t *testing.T) {
	const (
		schema = `{"type": "object", "properties": {"cents": {"maximum": 100}, "a": {}, "b": {}, "c": {}, "d": {}, "e": {}, "f": {}}}`
		tools  = `"tools": [{"function": {"name": "pay", "parameters": ` + schema + `}}]`
		valid  = `{"cents": 5}`
	)
	for _, invalid := range []string{`{"cents": 999999, "cents": 5}`, `{"cents": 5, "c\u0065nts": 5}`, `{"a": [{"x": 1, "x": 2}]}`} {
		forEachFormat(t, func(t *testing.T, format *family.Format) {
			p := newPipeline(t, format, nil)
			resampled := strings.TrimPrefix(formatCalls(format, "pay", valid), format.Section.Open+format.Call.Open)
			firstOutput := formatCalls(format, "pay", invalid)
			p.Engine = exportingEngine{newSequenceEngine(p.Tokenizer, new([]engine.Request), firstOutput, resampled)}
			assertReply(t, collectReply(t, p, tools), llamada.EndCalls, "pay:"+valid)

			p.Engine = exportingEngine{newSequenceEngine(p.Tokenizer, new([]engine.Request), invalid, valid)}
			assertReply(t, collectReply(t, p, `"response_format": {"type": "json_object"}`), llamada.EndTurn, "text:"+valid)
		})
	}
}

func TestNoFamilyFinishesCallWithDuplicateKey(t *testing.T) {
	const tools = `"tools": [{"function": {"name": "tide", "parameters": {"type": "object", "additionalProperties": true}}}]`
	forEachFamily(t, func(t *testing.T, format *family.Format, _ string) {
		output := formatFamilyCall(format, "tide", "port", "Faro", "port", "Vigo")

		// The local engine masks the second key, or the call is resampled.
		p := newPipeline(t, format, preferTexts(output, formatFamilyCall(format, "tide", "port", "Faro")))
		calls := collectReply(t, p, tools+`, "max_tokens": 400, "parallel_tool_calls": false`).Message.Calls()
		if len(calls) != 1 || !jsontext.Value(calls[0].Text).IsValid() {
			t.Errorf("got %+v, expected one call without a duplicate key", calls)
		}

		// This engine ignores the grammar.
		p.Engine = newSequenceEngine(p.Tokenizer, new([]engine.Request), output)
		for event, err := range p.Stream(t.Context(), decodeRequest(t, tools)) {
			if err == nil && event.Kind == llamada.EventClose && !event.Part.Incomplete && event.Part.Kind == llamada.PartCall {
				t.Errorf("got finished call %s for output %q, expected none", event.Part.Text, output)
			}
		}
	})
}

func TestResamplingChangesOnlyARequestedSeed(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	for _, seed := range []*int64{nil, new(int64(7))} {
		var requests []engine.Request
		p.Engine = newSequenceEngine(p.Tokenizer, &requests, `"a-b"`, `"a-a"`)
		request := decodeRequest(t, backreferenceFormatField)
		request.Sampling.Seed = seed
		if _, err := llamada.Collect(p.Stream(t.Context(), request)); err != nil || len(requests) != 2 {
			t.Fatalf("got %v after %d requests, expected no error after 2", err, len(requests))
		}
		hasSeed := []bool{requests[0].Sampling.HasSeed, requests[1].Sampling.HasSeed}
		if slices.Contains(hasSeed, seed == nil) || requests[0].Sampling.Seed == requests[1].Sampling.Seed {
			t.Errorf("got %+v then %+v, expected different seeds with HasSeed %t", requests[0].Sampling, requests[1].Sampling, seed != nil)
		}
	}
}
