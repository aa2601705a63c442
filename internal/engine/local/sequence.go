package local

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/llamada/llamada/internal/base/fairqueue"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// A sequence is the loop's state for one request.
type sequence struct {
	ctx     context.Context
	account string
	scope   string
	ticket  *fairqueue.Ticket

	tokens       []token.ID // the prompt, then the output
	promptLength int
	boundaries   []int // see [backend.Prompt]

	cache             backend.Sequence // nil while waiting
	maxLength         int              // the maximum of cache.Length so far
	cachedTokenCount  int              // prompt tokens that other requests computed
	bypassedSequences []*sequence      // the waiting sequences that this one was admitted ahead of, because they did not fit

	// The next pass computes scheduledTokenCount pending tokens, then the first scheduledDraftCount steps of draft.
	scheduledTokenCount int
	scheduledDraftCount int
	draft               []draftStep
	meanAcceptedLength  float64 // moving average of the tokens sampled in a pass

	needsIsolation bool // its last pass failed, so it runs the next alone

	// While isDecoding, another goroutine uses decoder, and the sequence is in no pass.
	decoder    *decoder
	isDecoding bool
	isSlow     bool // the last decode step took longer than slowStepThreshold

	// forcedFinishReason is set if the grammar forces the whole output. The prompt, which is billed, is still computed and cached.
	forcedFinishReason engine.FinishReason

	finishReason engine.FinishReason
	err          error
	sentLength   int                 // len(tokens) at the last sendOutput
	outputs      chan sequenceOutput // capacity 1

	prefillProgress atomic.Pointer[engine.Chunk] // for billing a request that is canceled
}

type sequenceOutput struct {
	chunk engine.Chunk
	err   error
}

func (e *Engine) newSequence(ctx context.Context, request engine.Request) (*sequence, error) {
	s := &sequence{
		ctx:                ctx,
		account:            request.Account,
		scope:              request.CacheScope,
		tokens:             slices.Clone(request.Prompt),
		promptLength:       len(request.Prompt),
		boundaries:         findBoundaries(request.Prompt, e.vocab.IsEnd),
		meanAcceptedLength: 3,
		decoder:            e.newDecoder(request),
		sentLength:         len(request.Prompt),
		outputs:            make(chan sequenceOutput, 1),
	}
	s.recordLength(0)
	result := s.decoder.decodeForcedPrefix()
	s.tokens, s.draft, s.forcedFinishReason = append(s.tokens, result.tokens...), result.draft, result.finishReason
	return s, result.err
}

// findBoundaries returns the end of the first message, which has the system text and the tools, and the end of the last.
// What follows that is the generation prompt, which a template may render differently in the next turn's history.
func findBoundaries(prompt []token.ID, isEndOfTurn func(token.ID) bool) []int {
	const maxGenerationPromptLength = 12
	lastBoundary := max(0, len(prompt)-maxGenerationPromptLength)
	if i := slices.IndexFunc(prompt[lastBoundary:len(prompt)-1], isEndOfTurn); i >= 0 {
		lastBoundary += i + 1
	}
	if i := slices.IndexFunc(prompt[:max(0, lastBoundary-1)], isEndOfTurn); i >= 0 {
		return []int{i + 1, lastBoundary}
	}
	return []int{lastBoundary}
}

// recordLength records that the KV cache holds the first length tokens.
func (s *sequence) recordLength(length int) {
	wasPrefilling := s.maxLength < s.promptLength
	s.maxLength = max(s.maxLength, length)
	if wasPrefilling {
		s.prefillProgress.Store(&engine.Chunk{CachedTokens: s.cachedTokenCount, UncomputedPromptTokens: max(0, s.promptLength-s.maxLength)})
	}
}

// countPending returns the number of tokens that are known but not computed.
func (s *sequence) countPending() int { return len(s.tokens) - s.cache.Length() }

// needsLogits reports whether the next pass reaches a choice of the model.
func (s *sequence) needsLogits() bool {
	return s.scheduledTokenCount == s.countPending() && s.forcedFinishReason == engine.FinishNone
}

func (s *sequence) isFinished() bool { return s.finishReason != engine.FinishNone || s.err != nil }

// buildInput returns the sequence's part of the next pass, with a row of logits wherever the model has a choice.
func (s *sequence) buildInput() backend.Input {
	input := backend.Input{Sequence: s.cache, Tokens: slices.Clip(s.tokens[s.cache.Length():][:s.scheduledTokenCount])}
	if s.needsLogits() {
		input.LogitIndexes = []int{len(input.Tokens) - 1}
		for _, step := range s.draft[:s.scheduledDraftCount] {
			input.Tokens = append(input.Tokens, step.tokens...)
			input.LogitIndexes = append(input.LogitIndexes, len(input.Tokens)-1)
		}
	}
	return input
}

// commitTokens commits the first length tokens, unless the sequence has been preempted.
func (s *sequence) commitTokens(length int) error {
	s.recordLength(length)
	if length == len(s.tokens) {
		s.finishReason = cmp.Or(s.finishReason, s.forcedFinishReason)
	}
	if s.cache == nil {
		return nil
	}
	return s.cache.Commit(s.tokens[:length])
}

func (s *sequence) releaseCache() {
	if s.cache != nil {
		s.cache.Release()
	}
	s.cache, s.bypassedSequences = nil, nil
}

// sendOutput sends the new tokens. It never blocks: a chunk that the consumer has not received is replaced by a longer one.
func (s *sequence) sendOutput() {
	if s.sentLength == len(s.tokens) && !s.isFinished() {
		return
	}
	var unread sequenceOutput
	select {
	case unread = <-s.outputs:
	default:
	}
	chunk := engine.Chunk{CachedTokens: s.cachedTokenCount, FinishReason: s.finishReason}
	chunk.Tokens = append(unread.chunk.Tokens, s.tokens[s.sentLength:]...)
	if s.err != nil {
		chunk.UncomputedPromptTokens = s.prefillProgress.Load().UncomputedPromptTokens
	}
	s.sentLength = len(s.tokens)
	s.outputs <- sequenceOutput{chunk, s.err}
}
