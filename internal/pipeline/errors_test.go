package pipeline_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
)

func TestEngineErrorsAreTranslated(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	accepted := []engine.Chunk{{}}
	for _, test := range []struct {
		fields        string
		chunks        []engine.Chunk
		err           error
		expectedKind  llamada.ErrorKind
		expectedField string
	}{
		{toolsField, nil, engine.ErrBusy, llamada.KindOverloaded, ""},
		{toolsField, nil, nil, llamada.KindEngine, ""},
		{toolsField, accepted, nil, llamada.KindEngine, ""},
		{toolsField, accepted, mask.ErrTooComplex, llamada.KindInvalid, "tools"},
		{toolsField, accepted, engine.ErrNoValidToken, llamada.KindInvalid, "tools"},
		{backreferenceFormatField, accepted, engine.ErrNoValidToken, llamada.KindInvalid, "response_format"},
	} {
		p.Engine = engineFunc(func(engine.Request) ([]engine.Chunk, error) { return test.chunks, test.err })
		_, err := llamada.Collect(p.Stream(t.Context(), decodeRequest(t, test.fields)))
		actual, ok := errors.AsType[*llamada.Error](err)
		if !ok || actual.Kind != test.expectedKind || actual.Field != test.expectedField {
			t.Errorf("%v: got %#v, expected kind %q and field %q", test.err, err, test.expectedKind, test.expectedField)
		}
	}
}

func TestTooAmbiguousGrammarIsAClientError(t *testing.T) {
	p := newPipeline(t, family.Qwen3, preferTexts("The answer.\n"+formatCalls(family.Qwen3, "write", `{"input": "a"}`)))
	request := decodeRequest(t, `"temperature": 0`)
	request.Tools = []llamada.Tool{{
		Name: "write", Parameters: []byte(`{"properties": {"input": {"type": "string"}}}`), Lark: `start: ((("a"?)~1000)~1000)~1000`,
	}}
	_, err := llamada.Collect(p.Stream(t.Context(), request))
	if actual, ok := errors.AsType[*llamada.Error](err); !ok || actual.Kind != llamada.KindInvalid || actual.Field != "tools" {
		t.Errorf("got %#v, expected KindInvalid for the field tools", err)
	}
}

func TestNonconformingEngineGivesNoInvalidCall(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	for _, output := range []string{
		formatCalls(family.Generic, "tide", `{"port": 7}`),
		formatCalls(family.Generic, "ebb", faroArguments),
		`<tool_call>[{"name": "tide", "arguments": {"po`,
	} {
		p.Engine = newSequenceEngine(p.Tokenizer, new([]engine.Request), output)
		reply, err := llamada.Collect(p.Stream(t.Context(), decodeRequest(t, toolsField)))
		if err == nil || strings.Contains(err.Error(), "port") {
			t.Errorf("%s: got %+v and %v, expected an error that does not quote the output", output, reply, err)
		}
	}
}

func TestInvalidCallsAreCounted(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts(formatCalls(family.Generic, "label", `{"s": "a-b"}`)))
	assertCount := func(expected int64) {
		t.Helper()
		_, _ = llamada.Collect(p.Stream(t.Context(), decodeRequest(t, toolsField)))
		if actual := p.InvalidCount.Swap(0); actual != expected {
			t.Errorf("counted %d invalid calls, expected %d", actual, expected)
		}
	}
	assertCount(5)
	for arguments, expected := range map[string]int64{faroArguments: 0, `{"port": 7}`: 1} {
		p.Engine = newSequenceEngine(p.Tokenizer, new([]engine.Request), formatCalls(family.Generic, "tide", arguments))
		assertCount(expected)
	}
}
