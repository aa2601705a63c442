package local

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/engine/local/sampling"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// decodeReference defines a request's output: one pass for each choice, from an empty cache.
func decodeReference(request engine.Request) engine.Chunk {
	matcher, sampler := getVocab().NewMatcher(request.Grammar), sampling.New(request.Sampling, request.Prompt)
	b := cpu.New(&backendtest.PagedModel{ComputeLogits: computeRepeatingLogits}, cpu.CountPages(len(request.Prompt)+request.MaxTokens), 0)
	cache := testutil.Must(b.OpenSequence(backend.Prompt{Tokens: request.Prompt}))
	tokens, maxLength := slices.Clone(request.Prompt), len(request.Prompt)+request.MaxTokens
	cache.Reserve(maxLength)
	for len(tokens) < maxLength {
		next := matcher.ForcedTokens()
		if len(next) == 0 {
			pending := tokens[cache.Length():]
			rows := testutil.Must(b.Forward([]backend.Input{{Sequence: cache, Tokens: pending, LogitIndexes: []int{len(pending) - 1}}}))
			testutil.Must(0, cache.Commit(tokens))
			constraint := &sampling.Constraint{Vocab: getVocab(), Matcher: matcher}
			next = []token.ID{testutil.Must(sampler.Sample(rows[0], constraint, len(tokens)))}
		}
		if next[0] == endToken {
			return engine.Chunk{Tokens: tokens[len(request.Prompt):], FinishReason: engine.FinishEndOfTurn}
		}
		for _, id := range next {
			testutil.Must(0, matcher.Accept(id))
		}
		sampler.RecordOutput(next)
		tokens = append(tokens, next...)
	}
	return engine.Chunk{Tokens: tokens[len(request.Prompt):maxLength], FinishReason: engine.FinishLength}
}

func compileArguments(schemaJSON string) *grammar.Tree {
	return testutil.Must(grammar.JSONObject(testutil.Must(schema.Parse([]byte(schemaJSON)))))
}

func makeRandomRequests(random *rand.Rand, count, cacheTokens int) []engine.Request {
	openMarker, _ := tokenizer.LookupControl("<tool_call>")
	call := grammar.Seq(grammar.Literal(`{"name": "`), grammar.Alt(
		grammar.Seq(grammar.Literal(`get_weather", "arguments": `), compileArguments(
			`{"properties":{"city":{"type":"string"},"days":{"type":"integer"},"unit":{"enum":["celsius","fahrenheit"]}},
			"required":["city","days"],"additionalProperties":false}`)),
		grammar.Seq(grammar.Literal(`get_sum", "arguments": `), compileArguments(
			`{"properties":{"numbers":{"type":"array","items":{"type":"number"}},"exact":{"type":"boolean"}},"required":["exact"]}`)),
	), grammar.Literal("}"))
	grammars := []*grammar.Tree{
		grammar.Text(), call, grammar.Repeat(grammar.Seq(grammar.Token(openMarker), call), 1, 3),
		grammar.Alt(grammar.Text("<"), grammar.Seq(grammar.TextUntil("<"), call)), grammar.Literal("all of it is forced"),
	}
	phrases := []string{
		"<|im_start|>user\n", "<|im_end|>", "Weather in 'New York' for 3 days, in celsius. ", "Add 1.5, 20 and -4. ", "a",
		`{"name": "get_weather", "arguments": {"city": "Oslo", "days": 12}}`, `{"name": "get_sum", "arguments": {"exact": true}}`,
	}
	samplings := []engine.Sampling{
		{}, {Temperature: 0.7}, {Temperature: 1.5, TopK: 20, TopP: 0.9}, {Temperature: 1, MinP: 0.05, RepetitionPenalty: 1.2},
		{PresencePenalty: 0.5, FrequencyPenalty: 0.3, LogitBias: map[token.ID]float64{'"': 2}},
	}

	requests := make([]engine.Request, count)
	for i := range requests {
		var text strings.Builder
		for range 1 + random.IntN(4) {
			text.WriteString(phrases[random.IntN(len(phrases))])
		}
		prompt := encodeText(text.String())
		if i > 0 && random.IntN(3) > 0 { // continue from a prefix of an earlier request
			earlierRequest := requests[random.IntN(i)]
			history := slices.Concat(earlierRequest.Prompt, decodeReference(earlierRequest).Tokens)
			prompt = slices.Concat(history[:1+random.IntN(len(history))], prompt[:random.IntN(len(prompt)+1)])
		}
		prompt = prompt[:min(len(prompt), cacheTokens-1)]
		requests[i] = engine.Request{
			Prompt:     prompt,
			Grammar:    grammars[random.IntN(len(grammars))],
			MaxTokens:  1 + random.IntN(min(70, cacheTokens-len(prompt))),
			Sampling:   samplings[random.IntN(len(samplings))],
			CacheScope: fmt.Sprint(random.IntN(5) / 4),
		}
		requests[i].Sampling.Seed, requests[i].Account = random.Uint64(), requests[i].CacheScope
	}
	return requests
}

func TestOutputDependsOnTheRequestAlone(t *testing.T) {
	var acceptedCount, rejectedCount, preemptionCount int64
	for seed := range uint64(24) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			model := &backendtest.PagedModel{ComputeLogits: computeRepeatingLogits, PassDuration: computeFlatCost}
			b := cpu.New(model, []int{2, 7, 12, 200}[seed%4], 300*time.Millisecond)
			h := &harness{t, New(b, getVocab(), Options{MaxSequences: 2 + random.IntN(8)}), model}
			defer h.Close()
			var clients sync.WaitGroup
			for _, request := range makeRandomRequests(random, 30, h.limits.CacheTokens) {
				delay, timeout := time.Duration(random.IntN(4))*time.Second, time.Hour
				if random.IntN(5) == 0 {
					timeout = time.Duration(random.IntN(400)) * time.Millisecond
				}
				clients.Go(func() {
					time.Sleep(delay)
					h.expectReferenceOutput(request, timeout)
				})
			}
			clients.Wait()

			time.Sleep(time.Minute)
			synctest.Wait()
			if model.CountWrittenPages() > 0 || h.queue.Len() > 0 {
				t.Errorf("seed %d: %d pages and %d tickets are left, expected none", seed, model.CountWrittenPages(), h.queue.Len())
			}
			acceptedCount += h.Counters.AcceptedDraftSteps.Load()
			rejectedCount += h.Counters.DraftSteps.Load() - h.Counters.AcceptedDraftSteps.Load()
			preemptionCount += h.Counters.Preemptions.Load()
		})
	}
	if acceptedCount < 200 || rejectedCount < 200 || preemptionCount < 20 {
		t.Errorf("got %d accepted and %d rejected draft steps and %d preemptions, expected at least 200, 200 and 20",
			acceptedCount, rejectedCount, preemptionCount)
	}
}

func (h *harness) expectReferenceOutput(request engine.Request, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(h.Context(), timeout)
	defer cancel()
	actual, err := h.collectOutput(ctx, request)
	expected := decodeReference(request)
	if err != nil && timeout < time.Hour && ctx.Err() != nil {
		expected = engine.Chunk{Tokens: expected.Tokens[:min(len(actual.Tokens), len(expected.Tokens))]}
	}
	isEqual := slices.Equal(actual.Tokens, expected.Tokens) && actual.FinishReason == expected.FinishReason
	if !isEqual || actual.CachedTokens > len(request.Prompt) {
		h.Errorf("got %v and %v, expected %v", actual, err, expected)
	}
}
