// Package backend defines the interface between the decode loop and the code that computes logits and owns the KV cache.
package backend

import (
	"errors"
	"time"

	"github.com/llamada/llamada/internal/model/token"
)

var (
	// ErrCacheFull reports that the open sequences leave too little of the KV cache for another.
	ErrCacheFull = errors.New("the KV cache is full")

	// ErrStateLost reports that the backend lost its KV cache, as when its worker process exits.
	// The open sequences are then invalid, and the caller must call Reset.
	ErrStateLost = errors.New("the backend lost its state")
)

// A Backend computes logits for sequences. It and its sequences are used by one goroutine at a time.
type Backend interface {
	Limits() Limits

	// OpenSequence starts a sequence with the longest prefix of prompt.Tokens that is cached in prompt.Scope and can be
	// restored, and reserves cache space for the rest. The prefix never includes the last token, whose logits are needed.
	// If the error is ErrCacheFull, nothing has changed.
	OpenSequence(prompt Prompt) (Sequence, error)

	// Forward runs one forward pass, and returns a row of logits for each of the inputs' LogitIndexes, in order.
	// The rows are valid until the next call to Forward, Reset or Close.
	// After an error the inputs' tokens are discarded, and a sequence's Length may be shorter.
	Forward(inputs []Input) ([][]float32, error)

	// ExpireCache erases the cached prefixes whose TTL has passed. It returns when the next one expires, or the zero time.
	ExpireCache(now time.Time) (next time.Time)

	// Reset erases the KV cache and invalidates all open sequences.
	Reset()

	Close() error
}

// A Prompt holds the tokens of a new sequence.
type Prompt struct {
	Scope  string // only sequences of the same scope share a prefix
	Tokens []token.ID

	// Boundaries lists, in ascending order, the prefix lengths at which later prompts are likely to diverge from this one.
	Boundaries []int
}

// A Sequence is the part of the KV cache that one request uses.
type Sequence interface {
	// Length returns the number of committed tokens.
	Length() int

	// NextCheckpoint returns a length above Length at which an input should end, so that the backend can save the state
	// of a recurrent model there. It returns math.MaxInt if there is none.
	NextCheckpoint() int

	// Reserve makes sure that the sequence can grow to tokenCount tokens, and reports whether the cache has the space.
	Reserve(tokenCount int) bool

	// Commit follows each Forward that included the sequence. tokens is the whole sequence so far: the committed tokens and
	// a prefix of the input. The rest of the input, a rejected draft, is rolled back. If the backend cannot do that, Length
	// ends up below len(tokens), and the caller computes the difference again.
	Commit(tokens []token.ID) error

	// Release closes the sequence. Its committed tokens stay in the prefix cache.
	Release()
}

// An Input is one sequence's part of a forward pass. Its tokens follow the committed ones, and must be reserved.
type Input struct {
	Sequence     Sequence
	Tokens       []token.ID
	LogitIndexes []int // ascending indexes into Tokens
}

// Limits describes a Backend to the scheduler.
type Limits struct {
	CacheTokens  int // capacity of the KV cache
	MaxSequences int // open at once

	// PrefillChunkTokens is the number of prompt tokens in a pass at which the backend is efficient.
	// MaxBatchTokens and MaxLogitRows bound one pass, and MaxLogitRows is at least MaxSequences.
	PrefillChunkTokens, MaxBatchTokens, MaxLogitRows int

	// TokenCost estimates what each further token adds to the time of a one-token pass, as a fraction of it.
	// The scheduler starts from this value, and then learns the real curve.
	TokenCost float64

	// MaxRollbackTokens bounds drafts: only an input of at most MaxRollbackTokens + 1 tokens is sure to roll back,
	// and with NeedsCheckpoints only if it was the only input of the last pass.
	MaxRollbackTokens int

	// NeedsCheckpoints is set for a recurrent or hybrid model, whose prefixes can be restored only at checkpoints.
	// Otherwise Commit always reaches len(tokens), and there is no NextCheckpoint.
	NeedsCheckpoints bool
}

// CommonPrefixLength returns the number of leading tokens that a and b share.
func CommonPrefixLength(a, b []token.ID) int {
	length := 0
	for length < len(a) && length < len(b) && a[length] == b[length] {
		length++
	}
	return length
}
