package pipeline_test

import (
	"context"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/testutil"
)

// newMeter returns a meter with unlimited funds and a price of 0.
func newMeter() *meter.Meter {
	return &meter.Meter{Hold: func(_, maxAmount money.Amount) (money.Amount, error) { return maxAmount, nil }}
}

func TestUsageCountsCachedTokensExactlyForAnAccount(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts("High water"))
	request := decodeRequest(t, toolsField)
	request.Account, request.CacheScope = "a", "a"
	promptTokens, outputTokens := len(testutil.Must(p.Prepare(request)).Tokens), len(p.Tokenizer.EncodeContinuation("High water"))+1
	for _, expected := range []llamada.Usage{
		{Input: promptTokens, Output: outputTokens},
		{Input: 1, CachedInput: promptTokens - 1, Output: outputTokens},
	} {
		if usage := testutil.Must(llamada.Collect(p.Stream(t.Context(), request))).Usage; usage != expected {
			t.Errorf("got %+v, expected %+v", usage, expected)
		}
	}
}

func TestCachedTokensWithoutAccountRevealNoPartOfAMessage(t *testing.T) {
	forEachFamily(t, func(t *testing.T, format *family.Format, answerPrefix string) {
		p := newPipeline(t, format, preferTexts(answerPrefix+"Ok"))
		getCachedTokens := func(pin string) int {
			fields := formatMessages(`{"role": "system", "content": "Be brief."}`, `{"role": "user", "content": "My PIN is `+pin+`"}`)
			usage := collectReply(t, p, fields).Usage
			if expected := len(testutil.Must(p.Prepare(decodeRequest(t, fields))).Tokens); usage.Input+usage.CachedInput != expected {
				t.Errorf("got %+v, expected %d prompt tokens", usage, expected)
			}
			return usage.CachedInput
		}
		getCachedTokens("4417")
		expected := getCachedTokens("9999")
		for _, guess := range []string{"4999", "4499", "4419", "441", "44"} {
			if actual := getCachedTokens(guess); actual != expected {
				t.Errorf("guess %q has %d cached tokens, expected %d", guess, actual, expected)
			}
		}
		if actual := getCachedTokens("4417"); actual <= expected {
			t.Errorf("the identical prompt has %d cached tokens, expected more than %d", actual, expected)
		}
	})
}

func TestNextStepOfAToolLoopIsCached(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts(formatCalls(family.Generic, "tide", faroArguments)))
	getUsage := func(messages ...string) llamada.Usage {
		request := decodeRequest(t, toolsField+","+formatMessages(messages...))
		request.Account = "a"
		return testutil.Must(llamada.Collect(p.Stream(t.Context(), request))).Usage
	}
	const call = `{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": "{\"port\": \"Faro\"}"}}]}`
	firstUsage := getUsage(userMessage)
	minCachedTokens := firstUsage.Input + firstUsage.Output - 12 // the last tokens are forced, so they were never computed
	if nextUsage := getUsage(userMessage, call, resultA); nextUsage.CachedInput < minCachedTokens {
		t.Errorf("got %+v, expected at least %d cached tokens", nextUsage, minCachedTokens)
	}
}

func TestCanceledRequestPaysOnlyForKnownWork(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	request := decodeRequest(t, toolsField)
	promptTokens := len(testutil.Must(p.Prepare(request)).Tokens)
	accepted := engine.Chunk{UncomputedPromptTokens: promptTokens}
	for name, test := range map[string]struct {
		chunks   []engine.Chunk
		expected llamada.Usage
	}{
		"no chunk": {},
		"accepted": {chunks: []engine.Chunk{accepted}},
		"partial prefill": {
			[]engine.Chunk{accepted, {CachedTokens: 10, UncomputedPromptTokens: promptTokens - 30}},
			llamada.Usage{Input: 20, CachedInput: 10},
		},
	} {
		requestMeter := newMeter()
		ctx, cancel := context.WithCancel(meter.NewContext(t.Context(), requestMeter))
		p.Engine = engineFunc(func(engine.Request) ([]engine.Chunk, error) {
			cancel()
			return test.chunks, ctx.Err()
		})
		if _, err := llamada.Collect(p.Stream(ctx, request)); err == nil || requestMeter.Total() != test.expected {
			t.Errorf("%s: got %+v and %v, expected %+v and an error", name, requestMeter.Total(), err, test.expected)
		}
	}

	requestMeter := newMeter()
	ctx, cancel := context.WithCancel(meter.NewContext(t.Context(), requestMeter))
	p.Engine = silentEngine(cancel)
	if _, err := llamada.Collect(p.Stream(ctx, request)); err == nil || requestMeter.Total() != (llamada.Usage{}) {
		t.Errorf("an error with no counts: got %+v and %v, expected no usage and an error", requestMeter.Total(), err)
	}
}

func TestEarlyEndKeepsCachedTokens(t *testing.T) {
	const cachedTokens = 224
	p := newPipeline(t, family.Generic, nil)
	p.Engine = engineFunc(func(engine.Request) ([]engine.Chunk, error) {
		return []engine.Chunk{{}, {Tokens: p.Tokenizer.EncodeContinuation("one, two"), CachedTokens: cachedTokens}}, nil
	})
	message := formatMessages(`{"role": "user", "content": "` + strings.Repeat("tide ", 300) + `"}`)
	for name, lastKind := range map[string]llamada.EventKind{"stop string": llamada.EventFinish, "disconnect": llamada.EventDelta} {
		requestMeter := newMeter()
		for event, err := range p.Stream(meter.NewContext(t.Context(), requestMeter), decodeRequest(t, message+`, "stop": ","`)) {
			if testutil.Must(event, err).Kind == lastKind {
				break
			}
		}
		if actual := requestMeter.Total().CachedInput; actual != cachedTokens {
			t.Errorf("%s: got %d cached tokens, expected %d", name, actual, cachedTokens)
		}
	}
}

func TestLastCachedCountReplacesAnEstimate(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	p.Engine = engineFunc(func(engine.Request) ([]engine.Chunk, error) {
		chunks := newChunks(p.Tokenizer, "Hi", 16)
		chunks[0].CachedTokens = 100
		return chunks, nil
	})
	request := decodeRequest(t, toolsField)
	request.Account = "a"
	if usage := testutil.Must(llamada.Collect(p.Stream(t.Context(), request))).Usage; usage.CachedInput != 16 {
		t.Errorf("got %+v, expected 16 cached tokens", usage)
	}
}
