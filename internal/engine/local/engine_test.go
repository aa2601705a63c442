package local

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/model/token"
)

func TestGrammarWithoutAValidTokenFails(t *testing.T) {
	runWithoutDrafts(t, 9, Options{}, func(h *harness) {
		request, logitCount := newTextRequest(99, 20), min(encodeText("1")[0], encodeText("2")[0])
		request.Grammar = grammar.Alt(grammar.Literal("1"), grammar.Literal("2"))
		h.model.ComputeLogits = func(history []token.ID, hash uint64) []float32 {
			return computeRandomLogits(history, hash)[:logitCount]
		}
		if _, err := h.collectOutput(h.Context(), request); !errors.Is(err, engine.ErrNoValidToken) {
			h.Errorf("got %v, expected %v", err, engine.ErrNoValidToken)
		}
	})
}

func TestForcedTokensNeedNoPassOfTheirOwn(t *testing.T) {
	const prefix, suffix = "the first part of it: ", " and all of the rest"
	runWithoutDrafts(t, 9, Options{}, func(h *harness) {
		request := newTextRequest(99, 20)
		request.Grammar = grammar.Literal(prefix)
		if actual := h.mustGenerate(request); decodeTokens(actual.Tokens) != prefix || actual.FinishReason != engine.FinishEndOfTurn {
			h.Errorf("got %v, expected %q and the end of the turn", actual, prefix)
		}
		h.expectPassSizes(h.model.PassSizes(), 20+len(encodeText(prefix)))

		digit := grammar.Alt(grammar.Literal("1"), grammar.Literal("2"))
		request.Grammar = grammar.Seq(grammar.Literal("go:\n"), digit, grammar.Literal(suffix))
		fullOutput := h.mustGenerate(request).Tokens
		if !strings.HasSuffix(decodeTokens(fullOutput), suffix) {
			h.Errorf("got %q, expected the suffix %q", decodeTokens(fullOutput), suffix)
		}
		h.expectPassSizes(h.model.PassSizes()[1:], len(encodeText("go:\n")))

		for request.MaxTokens = 1; request.MaxTokens <= len(fullOutput)+1; request.MaxTokens++ {
			actual, expected := h.mustGenerate(request), fullOutput[:min(request.MaxTokens, len(fullOutput))]
			isComplete := request.MaxTokens > len(fullOutput)
			if !slices.Equal(actual.Tokens, expected) || (actual.FinishReason == engine.FinishEndOfTurn) != isComplete {
				h.Errorf("MaxTokens %d: got %v, expected %v with end of turn %t", request.MaxTokens, actual, expected, isComplete)
			}
		}
	})
}

func TestCachedTokenCountIsExact(t *testing.T) {
	runWithoutDrafts(t, 40, Options{}, func(h *harness) {
		expectCached := func(name string, request engine.Request, expected int) engine.Chunk {
			initialTokenCount := h.Counters.ComputedTokens.Load()
			actual := h.mustGenerate(request)
			computedCount := int(h.Counters.ComputedTokens.Load() - initialTokenCount)
			if actual.CachedTokens != expected || computedCount != len(request.Prompt)-expected+request.MaxTokens-1 {
				h.Errorf("%s: %d cached and %d computed, expected %d cached", name, actual.CachedTokens, computedCount, expected)
			}
			return actual
		}
		firstResult := expectCached("a new prompt", newTextRequest(20, 37, 11), 0)
		expectCached("the same prompt", newTextRequest(1, 37, 11), 47)
		expectCached("other tools", newTextRequest(1, 70, 11), 0)
		expectCached("the first tools", newTextRequest(1, 37, 12), 37)

		nextStep := newTextRequest(1, 37, 11)
		nextStep.Prompt = slices.Concat(nextStep.Prompt, firstResult.Tokens, encodeText("result"))
		expectCached("an agent's next step", nextStep, 48+19)
		nextStep.CacheScope = "another scope"
		expectCached("another scope", nextStep, 0)

		time.Sleep(4 * time.Minute)
		expectCached("four minutes later", newTextRequest(1, 70, 13), 70)
		time.Sleep(time.Minute + time.Second)
		expectCached("used a minute ago", newTextRequest(1, 70, 14), 70)
		expectCached("used five minutes ago", newTextRequest(1, 37, 11), 0)
	})
}

func TestLeastRecentlyUsedPrefixIsEvictedFromItsEnd(t *testing.T) {
	runWithoutDrafts(t, 10, Options{}, func(h *harness) {
		for i, c := range []struct{ length, expected int }{{60, 0}, {61, 0}, {60, 59}, {62, 0}, {60, 59}, {61, 16}} {
			if actual := h.mustGenerate(newTextRequest(1, c.length)).CachedTokens; actual != c.expected {
				h.Errorf("request %d has %d cached tokens, expected %d", i, actual, c.expected)
			}
		}
	})
}

func TestConcurrentRequestsComputeTheirPrefixOnce(t *testing.T) {
	runWithoutDrafts(t, 64, Options{}, func(h *harness) {
		resume := h.pauseEngine()
		var clients sync.WaitGroup
		for i := range 8 {
			clients.Go(func() { h.mustGenerate(newTextRequest(20, 300, 3+i)) })
		}
		resume()
		clients.Wait()
		const expected = 1 + 300 + (3+10)*4 + 8*19
		if actual := h.Counters.ComputedTokens.Load(); actual != expected || len(h.model.PassSizes()) > 26 {
			h.Errorf("computed %d tokens in passes %v, expected %d in at most 26", actual, h.model.PassSizes(), expected)
		}
	})
}

func TestChunkedPrefillDoesNotBlockDecoding(t *testing.T) {
	runWithoutDrafts(t, 400, Options{}, func(h *harness) {
		chunk := h.limits.PrefillChunkTokens
		h.mustGenerate(newTextRequest(1, 3*chunk+5))
		h.expectPassSizes(h.model.PassSizes(), chunk, chunk, chunk+5)

		var longRequest sync.WaitGroup
		longRequest.Go(func() { h.mustGenerate(newTextRequest(1, 3001)) })
		time.Sleep(time.Millisecond)
		h.mustGenerate(newTextRequest(10, 40))
		h.expectPassSizes(h.model.PassSizes()[3:14], append([]int{chunk, chunk}, slices.Repeat([]int{chunk*2/3 + 1}, 9)...)...)
		longRequest.Wait()
	})
}

func TestLargeMaxTokensReservesNoCache(t *testing.T) {
	runWithoutDrafts(t, 64, Options{}, func(h *harness) {
		h.model.ComputeLogits = newScriptedModel(5, encodeText("done"))
		resume := h.pauseEngine()
		var clients sync.WaitGroup
		for range 100 {
			clients.Go(func() {
				if actual := decodeTokens(h.mustGenerate(newTextRequest(1000, 5)).Tokens); actual != "done" {
					h.Errorf("got %q, expected %q", actual, "done")
				}
			})
		}
		resume()
		clients.Wait()
		if passSizes := h.model.PassSizes(); len(passSizes) > 20 {
			h.Errorf("got passes %v, expected at most 20", passSizes)
		}
	})
}

func TestQueueIsBoundedAndDropsCanceledRequests(t *testing.T) {
	runWithoutDrafts(t, 9, Options{MaxSequences: 1, MaxQueued: 1}, func(h *harness) {
		resume := h.pauseEngine()
		ctx, cancel := context.WithCancel(h.Context())
		go func() { _, _ = h.collectOutput(ctx, newTextRequest(5, 30)) }()
		synctest.Wait()
		if _, err := h.collectOutput(h.Context(), newTextRequest(1, 2)); !errors.Is(err, engine.ErrBusy) {
			h.Errorf("got %v, expected %v", err, engine.ErrBusy)
		}
		cancel()
		resume()
		time.Sleep(time.Second)
		h.mustGenerate(newTextRequest(1, 2))
		h.expectPassSizes(h.model.PassSizes(), 1, 2)
	})
}

func TestCancellationStopsComputation(t *testing.T) {
	runWithoutDrafts(t, 400, Options{}, func(h *harness) {
		ctx, cancel := context.WithTimeout(h.Context(), time.Millisecond)
		defer cancel()
		if _, err := h.collectOutput(ctx, newTextRequest(9, 5000)); !errors.Is(err, context.DeadlineExceeded) {
			h.Errorf("got %v, expected %v", err, context.DeadlineExceeded)
		}
		for chunk, err := range h.Generate(h.Context(), newTextRequest(999, 3)) {
			if err != nil {
				h.Fatal(err)
			} else if len(chunk.Tokens) > 0 {
				break
			}
		}
		time.Sleep(time.Minute)
		if passSizes := h.model.PassSizes(); len(passSizes) > 3 {
			h.Errorf("got passes %v, expected at most 3", passSizes)
		}
	})
}

func TestStalledConsumerBlocksNoRequestAndLosesNoTokens(t *testing.T) {
	runWithoutDrafts(t, 9, Options{MaxSequences: 1}, func(h *harness) {
		next, stop := iter.Pull2(h.Generate(h.Context(), newTextRequest(100, 3)))
		defer stop()
		if firstChunk, err, _ := next(); err != nil || len(firstChunk.Tokens) > 0 {
			h.Fatalf("the first chunk is %v with %v, expected no tokens and no error", firstChunk, err)
		}
		expected := h.mustGenerate(newTextRequest(100, 3))
		if actual, _, _ := next(); !slices.Equal(actual.Tokens, expected.Tokens) || actual.FinishReason != engine.FinishLength {
			h.Errorf("got %v, expected %v", actual, expected)
		}
	})
}

func TestErrorFailsOnlyItsRequest(t *testing.T) {
	runWithoutDrafts(t, 20, Options{}, func(h *harness) {
		expected := h.mustGenerate(newTextRequest(9, 5))
		h.model.ComputeLogits = func(history []token.ID, hash uint64) []float32 {
			switch {
			case history[0] == 6 && len(history) > 8:
				panic("a secret")
			case history[0] == 7:
				return nil
			}
			return computeRandomLogits(history, hash)
		}
		resume := h.pauseEngine()
		var clients sync.WaitGroup
		for _, request := range []engine.Request{
			newTextRequest(9, 6), newTextRequest(9, 7), newTextRequest(9), newTextRequest(0, 3), newTextRequest(320, 1),
		} {
			clients.Go(func() {
				if _, err := h.collectOutput(h.Context(), request); err == nil || strings.Contains(err.Error(), "secret") {
					h.Errorf("prompt %v: got %v, expected an error without the panic's value", request.Prompt, err)
				}
			})
		}
		clients.Go(func() {
			if actual := h.mustGenerate(newTextRequest(9, 5)); !slices.Equal(actual.Tokens, expected.Tokens) {
				h.Errorf("got %v, expected %v", actual, expected)
			}
		})
		resume()
		clients.Wait()
	})
}

type panickingModel struct{ *backendtest.PagedModel }

func (panickingModel) CopyPage(int, int) { panic("a secret") }

func TestPanicBetweenPassesResetsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := &backendtest.PagedModel{ComputeLogits: computeRepeatingLogits}
		h := &harness{t, New(cpu.New(panickingModel{model}, 9, cacheTTL), getVocab(), Options{}), model}
		defer h.Close()
		expected := h.mustGenerate(newTextRequest(5, 20, 3))
		_, err := h.collectOutput(t.Context(), newTextRequest(5, 20, 4))
		if err == nil || !strings.Contains(err.Error(), "CopyPage") || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, expected an error with the panic's location and without its value", err)
		}
		if count := model.CountWrittenPages(); count > 0 {
			t.Errorf("%d pages are not erased, expected 0", count)
		}
		if actual := h.mustGenerate(newTextRequest(5, 20, 3)); !slices.Equal(actual.Tokens, expected.Tokens) || h.queue.Len() != 0 {
			t.Errorf("got %v with %d queued, expected %v with 0", actual, h.queue.Len(), expected)
		}
	})
}

func TestCloseEndsRequests(t *testing.T) {
	runWithoutDrafts(t, 99, Options{}, func(h *harness) {
		time.AfterFunc(time.Second, h.Close)
		for range 2 {
			if _, err := h.collectOutput(h.Context(), newTextRequest(999, 3)); !errors.Is(err, ErrClosed) {
				h.Errorf("got %v, expected %v", err, ErrClosed)
			}
		}
	})
}

func TestCanceledRequestReportsItsPrefillProgress(t *testing.T) {
	runWithoutDrafts(t, 200, Options{MaxSequences: 1}, func(h *harness) {
		cancelAfter := func(request engine.Request, tokenCount int) (last engine.Chunk) {
			ctx, cancel := context.WithCancel(h.Context())
			defer cancel()
			for chunk, err := range h.Generate(ctx, request) {
				if err != nil && ctx.Err() == nil {
					h.Fatal(err)
				}
				last, tokenCount = chunk, tokenCount-len(chunk.Tokens)
				if tokenCount <= 0 {
					cancel()
				}
			}
			return last
		}
		h.mustGenerate(newTextRequest(1, 37, 11))
		if actual := cancelAfter(newTextRequest(2000, 37, 12), 1); actual.CachedTokens != 37 || actual.UncomputedPromptTokens != 0 {
			h.Errorf("after some output: got %+v, expected 37 cached and 0 uncomputed", actual)
		}
		next, stop := iter.Pull2(h.Generate(h.Context(), newTextRequest(2000, 40)))
		defer stop()
		_, _, _ = next() // takes the only sequence slot
		if actual := cancelAfter(newTextRequest(1, 37, 13), 0); actual.CachedTokens != 0 || actual.UncomputedPromptTokens != 50 {
			h.Errorf("in the queue: got %+v, expected 0 cached and 50 uncomputed", actual)
		}
	})
}

func TestBoundariesFollowTheFirstAndLastMessage(t *testing.T) {
	for prompt, expected := range map[string][]int{
		"system|user|assistant|a long second question|assistant": {7, 45},
		"a prompt with no end-of-turn token":                     {22},
		"only one message|ai":                                    {17},
		"x":                                                      {0},
	} {
		var tokens []token.ID
		for _, r := range prompt {
			tokens = append(tokens, token.ID(r))
		}
		if actual := findBoundaries(tokens, func(id token.ID) bool { return id == '|' }); !slices.Equal(actual, expected) {
			t.Errorf("%q has boundaries %v, expected %v", prompt, actual, expected)
		}
	}
}
