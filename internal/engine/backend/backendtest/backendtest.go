// Package backendtest holds the contract suite that every backend must pass, and a fake model.
package backendtest

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// The settings of a backend under test.
const (
	CacheTokens = 1024
	CacheTTL    = time.Hour
	VocabSize   = 200 // the suite uses only tokens below this
)

// A Suite tests a backend against the contract of [backend.Backend].
type Suite struct {
	// Open returns a backend with CacheTokens and CacheTTL, always for the same model.
	Open func(*testing.T) backend.Backend

	// Tolerance bounds the distance of a row from that of one-token decoding, relative to the row's norm.
	// It is 0 for a batch-invariant backend.
	Tolerance float64
}

// Run runs the suite's tests as subtests of t.
func (s Suite) Run(t *testing.T) {
	testedBackend, reference := s.Open(t), s.Open(t)
	defer testedBackend.Close()
	defer reference.Close()
	for _, test := range []struct {
		name string
		run  func(*harness)
	}{
		{"LogitsMatchOneTokenDecoding", testRandomWorkload},
		{"DraftsOfUnevenLengthsRollBack", testUnevenDrafts},
		{"NextStepAndResampleReuseThePrompt", testPrefixReuse},
		{"ScopesShareNothing", testScopeIsolation},
		{"FullCacheRejectsAndEvicts", testCapacity},
		{"PrefixesExpire", testExpiry},
		{"FailedPassIsDiscarded", testFailedPass},
	} {
		t.Run(test.name, func(t *testing.T) {
			testedBackend.Reset()
			h := &harness{T: t, Backend: testedBackend, random: rand.New(rand.NewPCG(1, 2))}
			test.run(h)
			h.checkLogits(reference, s.Tolerance)
		})
	}
}

// A harness drives a backend as the decode loop does, and records the logits.
type harness struct {
	*testing.T
	backend.Backend
	random  *rand.Rand
	clients []*client
}

// A client is one request.
type client struct {
	backend.Sequence
	tokens []token.ID
	rows   map[int][]float32 // by the length of the prefix that they follow
}

func (h *harness) makeTokens(tokenCount int) []token.ID {
	tokens := make([]token.ID, tokenCount)
	for i := range tokens {
		tokens[i] = token.ID(h.random.IntN(VocabSize))
	}
	return tokens
}

func (h *harness) tryOpenClient(scope string, tokens []token.ID, boundaries ...int) (*client, error) {
	sequence, err := h.OpenSequence(backend.Prompt{Scope: scope, Tokens: slices.Clone(tokens), Boundaries: boundaries})
	if err != nil {
		return nil, err
	}
	if sequence.Length() >= len(tokens) {
		h.Fatalf("a prompt of %d tokens has %d cached, expected its last token to be left", len(tokens), sequence.Length())
	}
	c := &client{sequence, slices.Clone(tokens), map[int][]float32{}}
	h.clients = append(h.clients, c)
	return c, nil
}

// runPass computes up to chunkTokens pending tokens of each client. One that has no more gets a draft of up to
// maxDraftTokens, of which a random prefix is accepted, and then gains one token.
func (h *harness) runPass(chunkTokens, maxDraftTokens int, clients ...*client) {
	var inputs []backend.Input
	for _, c := range clients {
		end := min(len(c.tokens), c.Length()+chunkTokens, c.NextCheckpoint())
		input := backend.Input{Sequence: c.Sequence, Tokens: slices.Clone(c.tokens[c.Length():end])}
		if end == len(c.tokens) {
			for _, id := range h.makeTokens(h.random.IntN(maxDraftTokens + 1)) {
				input.LogitIndexes, input.Tokens = append(input.LogitIndexes, len(input.Tokens)-1), append(input.Tokens, id)
			}
			input.LogitIndexes = append(input.LogitIndexes, len(input.Tokens)-1)
		}
		if !c.Reserve(max(len(c.tokens), c.Length()+len(input.Tokens))) {
			h.Fatalf("Reserve failed at length %d, expected space", c.Length())
		}
		inputs = append(inputs, input)
	}
	rows := testutil.Must(h.Forward(inputs))
	for i, c := range clients {
		length, rowCount := c.Length()+len(inputs[i].Tokens), len(inputs[i].LogitIndexes)
		if rowCount > 0 {
			draft, acceptedCount := inputs[i].Tokens[len(inputs[i].Tokens)+1-rowCount:], h.random.IntN(rowCount)
			for j, id := range append(slices.Clone(draft[:acceptedCount]), h.makeTokens(1)...) {
				c.rows[len(c.tokens)], c.tokens = slices.Clone(rows[j]), append(c.tokens, id)
			}
			length, rows = len(c.tokens)-1, rows[rowCount:]
		}
		testutil.Must(0, c.Commit(c.tokens[:length]))
		limits := h.Limits()
		mustRollBack := !limits.NeedsCheckpoints || len(inputs) == 1 && len(inputs[i].Tokens) <= limits.MaxRollbackTokens+1
		if c.Length() > length || c.Length() < length && (mustRollBack || rowCount <= 1) {
			h.Fatalf("Length is %d after a pass of %d tokens, expected %d", c.Length(), len(inputs[i].Tokens), length)
		}
	}
}

// generate runs a request until it has outputCount more tokens. It returns them with the prompt, and the cached length.
func (h *harness) generate(scope string, prompt []token.ID, outputCount int, boundaries ...int) (tokens []token.ID, cachedCount int) {
	c := testutil.Must(h.tryOpenClient(scope, prompt, boundaries...))
	defer c.Release()
	cachedCount = c.Length()
	for len(c.tokens) < len(prompt)+outputCount {
		h.runPass(64, 0, c)
	}
	return c.tokens, cachedCount
}

// checkLogits compares every recorded row with that of decoding one token at a time from an empty cache.
func (h *harness) checkLogits(reference backend.Backend, tolerance float64) {
	maxDistance := 0.0
	for i, c := range h.clients {
		reference.Reset()
		sequence := testutil.Must(reference.OpenSequence(backend.Prompt{Tokens: c.tokens}))
		for length := 1; length < len(c.tokens) && len(c.rows) > 0; length++ {
			input := backend.Input{Sequence: sequence, Tokens: c.tokens[length-1 : length], LogitIndexes: []int{0}}
			expected := testutil.Must(reference.Forward([]backend.Input{input}))[0]
			if actual, ok := c.rows[length]; ok {
				distance := measureDistance(actual, expected)
				if !(distance <= tolerance) {
					h.Fatalf("sequence %d, after %d tokens: the logits are off by %g, expected at most %g", i, length, distance, tolerance)
				}
				maxDistance = max(maxDistance, distance)
			}
			testutil.Must(0, sequence.Commit(c.tokens[:length]))
		}
	}
	h.Logf("the largest distance is %.2g", maxDistance)
}

func measureDistance(actual, expected []float32) float64 {
	var squaredError, squaredNorm float64
	for i, value := range expected {
		squaredError += math.Pow(float64(actual[i]-value), 2)
		squaredNorm += math.Pow(float64(value), 2)
	}
	return math.Sqrt(squaredError / squaredNorm)
}

// testRandomWorkload mixes chunked prefill, drafts, prefix reuse and eviction over concurrent sequences.
// Some drafts exceed MaxRollbackTokens, so that checkpoints are restored.
func testRandomWorkload(h *harness) {
	var runningClients []*client
	reusedCount := 0
	for len(h.clients) < 30 {
		if len(runningClients) < min(3, h.Limits().MaxSequences) {
			var prefix []token.ID
			if len(h.clients) > 0 && h.random.IntN(4) > 0 {
				earlierTokens := h.clients[max(0, len(h.clients)-1-h.random.IntN(4))].tokens
				prefix = earlierTokens[:min(100, len(earlierTokens), h.random.IntN(2*len(earlierTokens)))]
			}
			prompt := slices.Concat(prefix, h.makeTokens(1+h.random.IntN(60)))
			c := testutil.Must(h.tryOpenClient("", prompt, len(prompt)/2, len(prompt)-1))
			runningClients, reusedCount = append(runningClients, c), reusedCount+c.Length()
		}
		h.random.Shuffle(len(runningClients),
			func(i, j int) { runningClients[i], runningClients[j] = runningClients[j], runningClients[i] })
		h.runPass(1+h.random.IntN(64), 6, runningClients[:1+h.random.IntN(len(runningClients))]...)
		runningClients = slices.DeleteFunc(runningClients, func(c *client) bool {
			isFinished := len(c.rows) > 20 || h.random.IntN(40) == 0
			if isFinished {
				c.Release()
			}
			return isFinished
		})
	}
	if reusedCount < 200 {
		h.Errorf("%d tokens were reused, expected at least 200 for the test to prove anything", reusedCount)
	}
}

// testUnevenDrafts rejects drafts that were in one pass, or in consecutive passes, in every order.
func testUnevenDrafts(h *harness) {
	for _, passes := range [][][]int{{{0, 1, 2}}, {{1, 0, 2}}, {{0, 2, 1}}, {{1}, {2, 0}}, {{2, 0}, {1}}} {
		h.Reset()
		var clients [3]*client
		for i := range clients {
			clients[i] = testutil.Must(h.tryOpenClient("", h.makeTokens(10)))
			h.runPass(64, 0, clients[i])
		}
		for _, indexes := range passes {
			var inputs []backend.Input
			for _, i := range indexes {
				c := clients[i]
				tokens := slices.Concat(c.tokens[c.Length():], h.makeTokens(4-2*(i%2)))
				c.Reserve(c.Length() + len(tokens))
				inputs = append(inputs, backend.Input{Sequence: c.Sequence, Tokens: tokens, LogitIndexes: []int{0}})
			}
			testutil.Must(h.Forward(inputs))
		}
		for _, c := range clients {
			testutil.Must(0, c.Commit(c.tokens))
			c.tokens = append(c.tokens, h.makeTokens(1)...)
		}
		h.runPass(64, 0, clients[:]...)
	}
}

func testPrefixReuse(h *harness) {
	const toolsEnd, messageEnd = 90, 140
	prompt := h.makeTokens(messageEnd + 5)
	history, _ := h.generate("", prompt, 30, toolsEnd, messageEnd)
	for _, c := range []struct {
		name           string
		prompt         []token.ID
		minCachedCount int
	}{
		{"a resample", history[:len(prompt)+10], messageEnd},
		{"the same prompt", prompt, messageEnd},
		{"a next step that renders the reply differently", slices.Concat(prompt[:messageEnd+2], h.makeTokens(40)), messageEnd},
		{"another question", slices.Concat(prompt[:toolsEnd+3], h.makeTokens(40)), toolsEnd},
		{"a next step", slices.Concat(history, h.makeTokens(40)), len(history) - 1},
	} {
		if _, cachedCount := h.generate("", c.prompt, 3); cachedCount < c.minCachedCount {
			h.Errorf("%s has %d cached tokens, expected at least %d", c.name, cachedCount, c.minCachedCount)
		}
	}
}

func testScopeIsolation(h *harness) {
	prompt := h.makeTokens(60)
	for _, c := range []struct {
		scope    string
		isCached bool
	}{{"a", false}, {"b", false}, {"", false}, {"b", true}} {
		if _, cachedCount := h.generate(c.scope, prompt, 2, 50); cachedCount > 0 != c.isCached {
			h.Errorf("scope %q has %d cached tokens, expected a cache hit to be %t", c.scope, cachedCount, c.isCached)
		}
	}
}

func testCapacity(h *harness) {
	idlePrompt := h.makeTokens(100)
	h.generate("", idlePrompt, 1, 90)
	openClient := testutil.Must(h.tryOpenClient("", h.makeTokens(CacheTokens/2)))
	if _, err := h.tryOpenClient("", h.makeTokens(CacheTokens/2+1)); !errors.Is(err, backend.ErrCacheFull) {
		h.Fatalf("a prompt beyond the capacity got %v, expected %v", err, backend.ErrCacheFull)
	}
	if openClient.Reserve(CacheTokens + 1) {
		h.Error("Reserve succeeded beyond the capacity, expected it to fail")
	}
	if _, cachedCount := h.generate("", idlePrompt, 1); cachedCount < 90 {
		h.Errorf("%d tokens are cached after the rejections, expected at least 90", cachedCount)
	}
	openClient.Release()
	h.generate("", h.makeTokens(CacheTokens-4), 4)
	if _, cachedCount := h.generate("", idlePrompt, 1); cachedCount > 0 {
		h.Errorf("%d tokens are cached after another request filled the cache, expected 0", cachedCount)
	}
}

func testExpiry(h *harness) {
	prompt, start := h.makeTokens(60), time.Now()
	h.generate("", prompt, 1, 50)
	nextExpiry := h.ExpireCache(time.Now())
	if nextExpiry.Before(start.Add(CacheTTL-time.Minute)) || nextExpiry.After(time.Now().Add(CacheTTL)) {
		h.Errorf("the next expiry is in %v, expected %v", time.Until(nextExpiry), CacheTTL)
	}
	if _, cachedCount := h.generate("", prompt, 1); cachedCount < 50 {
		h.Errorf("%d tokens are cached before the TTL, expected at least 50", cachedCount)
	}
	if nextExpiry := h.ExpireCache(time.Now().Add(CacheTTL + time.Second)); !nextExpiry.IsZero() {
		h.Errorf("the next expiry of an empty cache is %v, expected the zero time", nextExpiry)
	}
	if _, cachedCount := h.generate("", prompt, 1); cachedCount > 0 {
		h.Errorf("%d tokens are cached after the TTL, expected 0", cachedCount)
	}
}

func testFailedPass(h *harness) {
	validClient, invalidClient := testutil.Must(h.tryOpenClient("", h.makeTokens(80), 40)), testutil.Must(h.tryOpenClient("",
		h.makeTokens(5)))
	h.runPass(40, 0, validClient)
	_, err := h.Forward([]backend.Input{
		{Sequence: validClient.Sequence, Tokens: h.makeTokens(20)},
		{Sequence: invalidClient.Sequence, Tokens: []token.ID{1, -7}, LogitIndexes: []int{1}},
	})
	if err == nil || errors.Is(err, backend.ErrStateLost) {
		h.Fatalf("a token outside the vocabulary got %v, expected an error that keeps the cache", err)
	}
	for range 4 {
		h.runPass(64, 0, validClient, invalidClient)
	}
}
