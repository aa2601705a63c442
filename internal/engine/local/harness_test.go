package local

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

const cacheTTL = 5 * time.Minute

var (
	tokenizer   = testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Markers: true})))
	endToken, _ = tokenizer.LookupControl("<|im_end|>")
	getVocab    = sync.OnceValue(func() *mask.Vocab { return mask.NewVocab(tokenizer, []token.ID{endToken}) })
)

func encodeText(text string) []token.ID { return tokenizer.Encode(tokenizer.Split(text)...) }

func decodeTokens(tokens []token.ID) (text string) {
	for _, id := range tokens {
		text += tokenizer.Piece(id).Text
	}
	return text
}

func computeFlatCost(tokenCount int) time.Duration {
	return max(12*time.Millisecond, 6*time.Millisecond+time.Duration(tokenCount)*700*time.Microsecond)
}

// computeRandomLogits never ends the turn. Its rows are longer than the vocabulary, as real ones may be.
func computeRandomLogits(_ []token.ID, hash uint64) []float32 {
	logits := backendtest.GenerateRandomLogits(hash, tokenizer.VocabSize()+7)
	logits[endToken] = -50
	return logits
}

// newScriptedModel returns a model that continues any prompt of promptLength tokens with output.
func newScriptedModel(promptLength int, output []token.ID) func([]token.ID, uint64) []float32 {
	return func(history []token.ID, hash uint64) []float32 {
		logits, next := computeRandomLogits(history, hash), endToken
		if i := len(history) - promptLength; i >= 0 && i < len(output) {
			next = output[i]
		}
		logits[next] = 30
		return logits
	}
}

// A harness is an Engine on the CPU backend, with a fake model.
type harness struct {
	*testing.T
	*Engine
	model *backendtest.PagedModel
}

func newHarness(t *testing.T, pageCount int, options Options) *harness {
	model := &backendtest.PagedModel{ComputeLogits: computeRandomLogits, PassDuration: computeFlatCost}
	h := &harness{t, New(cpu.New(model, pageCount, cacheTTL), getVocab(), options), model}
	t.Cleanup(h.Close)
	return h
}

// runWithoutDrafts runs test on a fake clock and without drafts, so that the size of every pass is known.
func runWithoutDrafts(t *testing.T, pageCount int, options Options, test func(*harness)) {
	options.DisableDrafts = true
	synctest.Test(t, func(t *testing.T) { test(newHarness(t, pageCount, options)) })
}

// collectOutput joins the chunks of a request.
func (h *harness) collectOutput(ctx context.Context, request engine.Request) (joinedChunk engine.Chunk, err error) {
	for chunk, err := range h.Generate(ctx, request) {
		if err != nil {
			return joinedChunk, err
		}
		chunk.Tokens = append(joinedChunk.Tokens, chunk.Tokens...)
		joinedChunk = chunk
	}
	return joinedChunk, nil
}

func (h *harness) mustGenerate(request engine.Request) engine.Chunk {
	h.Helper()
	joinedChunk, err := h.collectOutput(h.Context(), request)
	if err != nil {
		h.Errorf("got %v, expected no error", err)
	}
	return joinedChunk
}

// pauseEngine blocks the engine in a pass until resume is called, so that the requests sent meanwhile arrive together.
func (h *harness) pauseEngine() (resume func()) {
	resumed := make(chan struct{})
	h.model.BeforePass = func() { <-resumed }
	go h.mustGenerate(newTextRequest(1, 1))
	synctest.Wait()
	return func() {
		synctest.Wait()
		close(resumed)
	}
}

func (h *harness) expectPassSizes(actual []int, expected ...int) {
	h.Helper()
	if !slices.Equal(actual, expected) {
		h.Errorf("the passes have %v tokens, expected %v", actual, expected)
	}
}

// newTextRequest returns a request whose prompt has segments of the given lengths.
// Segments of equal length have equal tokens, and others differ from their first token.
func newTextRequest(maxTokens int, segmentLengths ...int) engine.Request {
	request := engine.Request{Grammar: grammar.Text(), MaxTokens: maxTokens}
	for _, length := range segmentLengths {
		random := rand.New(rand.NewPCG(uint64(length), 2))
		request.Prompt = append(request.Prompt, token.ID(length%256))
		for range length - 1 {
			request.Prompt = append(request.Prompt, token.ID('a'+random.IntN(26)))
		}
	}
	return request
}

func assignAccount(account string, request engine.Request) engine.Request {
	request.Account, request.CacheScope = account, account
	return request
}

// computeRepeatingLogits favors the token that followed the last one before, and closing what is open,
// so that many drafts are accepted and many rejected.
func computeRepeatingLogits(history []token.ID, hash uint64) []float32 {
	logits := computeRandomLogits(history, hash)
	lastIndex := len(history) - 1
	if i := slices.Index(history[:lastIndex], history[lastIndex]); i >= 0 && hash%5 > 0 {
		logits[history[i+1]] += 9
	}
	for i, id := range []token.ID{'"', ',', '}', ']', endToken} {
		if hash>>(8*i+8)%4 == 0 {
			logits[id] += 3
		}
	}
	if hash%61 == 0 {
		logits[endToken] = 20
	}
	return logits
}
