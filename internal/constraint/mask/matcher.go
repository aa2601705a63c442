// Package mask computes token masks and forced tokens from a grammar and a vocabulary. For speculative decoding, it also reports
// the position in a tool call and the syntax that may follow.
package mask

import (
	"errors"
	"fmt"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// maxWork bounds the trie nodes and states visited for one mask or token.
// Schemas stay far below it; a very ambiguous Lark grammar may not.
const maxWork = 10_000_000

var (
	// ErrTokenRejected is returned by Accept for a token that is not in the mask.
	ErrTokenRejected = errors.New("the grammar does not allow this token")
	// ErrTooComplex is returned when a mask or a token exceeds maxWork.
	ErrTooComplex = fmt.Errorf("the grammar is too ambiguous to follow: one token takes more than %d steps", maxWork)
)

// A Matcher is a parse state in a tree. It is not safe for concurrent use, but its clones are independent.
type Matcher struct {
	vocab        *Vocab
	threads      []thread // never modified in place
	scanCache    *scanCache
	isOverBudget bool // the initial expansion exceeded maxWork
}

// NewMatcher returns a matcher at the beginning of a tree.
func (v *Vocab) NewMatcher(t *grammar.Tree) *Matcher {
	e := expansion{resumedContinuations: map[continuationKey]bool{}}
	e.enterTree(t, nil)
	if e.work > maxWork {
		return &Matcher{vocab: v, isOverBudget: true}
	}
	return &Matcher{vocab: v, threads: e.threads, scanCache: new(scanCache)}
}

// Clone returns a copy, in constant time.
func (m *Matcher) Clone() *Matcher { return new(*m) }

// ComputeMask sets dst, which comes from NewBits, to the tokens that may come next.
func (m *Matcher) ComputeMask(dst Bits) error {
	w := m.vocab.acquireWalker()
	defer w.release()
	clear(dst)
	w.dst, w.scanCache = dst, m.scanCache
	w.markAllowedTokens(m.threads)
	if w.work > maxWork || m.isOverBudget {
		return ErrTooComplex
	}
	return nil
}

// Allows reports whether a token may come next.
func (m *Matcher) Allows(id token.ID) bool {
	v := m.vocab
	if v.IsEnd(id) {
		return hasFinishedThread(m.threads)
	}
	if !v.isValidID(id) {
		return false
	}
	w := v.acquireWalker()
	defer w.release()
	return len(w.stepToken(m.threads, id, v.texts[id])) > 0
}

// Accept advances past the token id. An error leaves the matcher unchanged. After an end token, only end tokens are allowed.
func (m *Matcher) Accept(id token.ID) error {
	var threads []thread
	var heap arena
	if v := m.vocab; v.IsEnd(id) && hasFinishedThread(m.threads) {
		threads = endFrontier.threads
	} else if v.isValidID(id) && !v.IsEnd(id) {
		threads = heap.stepToken(m.threads, id, v.texts[id])
	}
	switch {
	case heap.work > maxWork || m.isOverBudget:
		return ErrTooComplex
	case len(threads) == 0:
		return ErrTokenRejected
	}
	m.threads = threads
	return nil
}

// MustEnd reports whether only an end token is allowed.
func (m *Matcher) MustEnd() bool {
	if !hasFinishedThread(m.threads) {
		return false
	}
	w := m.vocab.acquireWalker()
	defer w.release()
	_, n := w.findTransitions(m.threads)
	return n == 1
}
