// Package cpu is the embedded backend: our own forward pass over a paged KV cache.
// It is batch invariant: a token's logits do not depend on the batch or on what is cached.
package cpu

import (
	"math"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
)

// A Model computes logits over pages that its caller assigns. [transformer.Model] implements it.
type Model interface {
	Forward([]transformer.Span) [][]float32
	CopyPage(dst, src int)
	ClearPage(page int)
	Close() error
}

// A Backend implements [backend.Backend].
type Backend struct {
	model Model
	cache *pagedCache
}

// New returns a Backend for a model that has pageCount pages. An unused prefix stays cached for cacheTTL.
func New(model Model, pageCount int, cacheTTL time.Duration) *Backend {
	return &Backend{model: model, cache: newPagedCache(model, pageCount, cacheTTL)}
}

// Limits implements [backend.Backend].
func (b *Backend) Limits() backend.Limits {
	return backend.Limits{
		CacheTokens:        len(b.cache.pages) * pageTokens,
		MaxSequences:       32,
		PrefillChunkTokens: 96, // larger chunks are no faster, and delay the detection of a disconnect
		MaxBatchTokens:     1024,
		MaxLogitRows:       256,
		TokenCost:          1.0 / 16,
		MaxRollbackTokens:  math.MaxInt32,
	}
}

// OpenSequence implements [backend.Backend].
func (b *Backend) OpenSequence(prompt backend.Prompt) (backend.Sequence, error) {
	tokens := prompt.Tokens
	fullPages, partialPage, length := b.cache.matchPrefix(prompt.Scope, tokens[:len(tokens)-1])
	requiredPageCount := CountPages(len(tokens))
	for _, p := range fullPages {
		if p.refCount > 0 {
			requiredPageCount--
		}
	}
	if requiredPageCount > b.cache.countAvailablePages() {
		return nil, backend.ErrCacheFull
	}
	for _, p := range fullPages {
		b.cache.retainPage(p)
	}
	s := &sequence{cache: b.cache, scope: prompt.Scope, blockTable: fullPages, length: len(fullPages) * pageTokens}
	s.Reserve(len(tokens))
	// Reserve may have evicted partialPage, but nothing has overwritten its memory yet.
	if target := s.blockTable[len(fullPages)]; partialPage != nil && partialPage != target {
		b.model.CopyPage(target.id, partialPage.id)
	}
	return s, s.Commit(tokens[:length])
}

// Forward implements [backend.Backend].
func (b *Backend) Forward(inputs []backend.Input) (rows [][]float32, err error) {
	spans := make([]transformer.Span, len(inputs))
	for i, input := range inputs {
		s := input.Sequence.(*sequence)
		pageIDs := s.listPageIDs(s.length + len(input.Tokens))
		spans[i] = transformer.Span{Tokens: input.Tokens, Start: s.length, Pages: pageIDs, LogitIndexes: input.LogitIndexes}
	}
	err = panics.Catch(func() error {
		rows = b.model.Forward(spans)
		return nil
	})
	return rows, err
}

// ExpireCache implements [backend.Backend].
func (b *Backend) ExpireCache(now time.Time) time.Time { return b.cache.expirePages(now) }

// Reset implements [backend.Backend].
func (b *Backend) Reset() {
	for _, p := range b.cache.pages {
		if p.refCount > 0 || !p.lastUsed.IsZero() {
			b.model.ClearPage(p.id)
		}
	}
	b.cache = newPagedCache(b.model, len(b.cache.pages), b.cache.ttl)
}

// Close closes the model.
func (b *Backend) Close() error { return b.model.Close() }
