// Package engine defines the interface between a model turn and the inference engine that computes it.
// An engine receives tokens and a grammar, never messages or tools.
package engine

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/llamada/llamada/internal/base/fairqueue"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// An Engine generates completions.
type Engine interface {
	// Generate yields a chunk with no tokens once the request is accepted, then the output.
	// Breaking out of the loop, or canceling ctx, aborts the request.
	Generate(context.Context, Request) iter.Seq2[Chunk, error]
}

// A GrammarChecker is an Engine whose constrained decoding supports only some grammars.
type GrammarChecker interface {
	Enforces(*grammar.Tree) bool
}

// A LoadReporter is an engine, or a pool of replicas, that reports its load. Load is safe for concurrent use.
type LoadReporter interface {
	Load() Load
}

// A Load is a snapshot of an engine's activity.
type Load struct {
	Running, Waiting int // request counts

	// Totals of speculative decoding since the engine started.
	DraftTokens, AcceptedDraftTokens int64

	// Totals of our own decode loop since it started.
	ForwardPasses int64
	ForwardTime   time.Duration
}

// ErrBusy is yielded instead of the first chunk when the queue is full.
var ErrBusy = fairqueue.ErrFull

// ErrNoValidToken reports a grammar that requires a character for which the vocabulary has no token.
var ErrNoValidToken = errors.New("the grammar requires a character that this model has no token for")

// A Request asks for one completion. Its prompt and MaxTokens together fit the context.
type Request struct {
	Prompt    []token.ID
	Grammar   *grammar.Tree // matches the output without the end-of-turn token
	MaxTokens int           // at least 1; includes the end-of-turn token
	Sampling  Sampling

	// IsGrammarOptional is set for plain chat, where the caller handles any output. An engine that is slower with
	// constrained decoding then ignores Grammar.
	IsGrammarOptional bool

	// CacheScope partitions the prefix cache: requests share a cached prefix only when their scopes are equal.
	CacheScope string

	// Account is the unit of fair scheduling. It may have several cache scopes.
	Account string
}

// Sampling holds the sampling parameters. The zero value is greedy decoding.
type Sampling struct {
	Temperature       float64
	TopK              int     // 0 disables it
	TopP              float64 // 0 and 1 disable it
	MinP              float64
	RepetitionPenalty float64 // applies to the prompt and the output; 0 and 1 disable it
	PresencePenalty   float64 // applies to the output
	FrequencyPenalty  float64 // applies to the output
	LogitBias         map[token.ID]float64

	// Seed is random unless HasSeed is set. An engine that is slower with a seed then uses its own random source.
	Seed    uint64
	HasSeed bool
}

// A Chunk is the next part of the output.
type Chunk struct {
	// Tokens excludes the end-of-turn token.
	Tokens []token.ID

	// CachedTokens is the number of prompt tokens that were read from the prefix cache.
	// It is set on every chunk that has tokens or a FinishReason, and on earlier ones if it is known.
	CachedTokens int

	// UncomputedPromptTokens is the number of prompt tokens that are not known to be cached or computed, which are not billed.
	// It is set on every chunk, including one that comes with an error, and is 0 once there is output.
	UncomputedPromptTokens int

	// UnreportedOutputTokens, on the last chunk, is the number of generated tokens that no chunk has held.
	// A remote engine may send text instead of token IDs.
	UnreportedOutputTokens int

	// FinishReason is set on the last chunk.
	FinishReason FinishReason
}

// A FinishReason says why generation ended.
type FinishReason int

// The values of FinishReason.
const (
	FinishNone      FinishReason = iota // generation continues
	FinishEndOfTurn                     // the model generated the end-of-turn token
	FinishLength                        // MaxTokens were generated
)
