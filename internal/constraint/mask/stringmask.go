package mask

import (
	"math/bits"
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/model/token"
)

// markString computes the mask between two characters of a key or string, where most of the vocabulary may be allowed.
func (w *walker) markString(s *jsonState, next *continuation) {
	enumState := *s
	enumState.cursors = w.cursors.allocate(&w.arena, len(s.cursors))
	isUnbounded, hasPattern := false, false
	for i := range s.cursors {
		c := &s.cursors[i]
		remainingChars := c.shape.Max - int(s.count)
		switch {
		case c.isEnum():
			enumState.cursors = append(enumState.cursors, *c)
			continue
		case isUnbounded, slices.ContainsFunc(s.cursors[:i], func(o cursor) bool { return o.shape == c.shape && o.position == c.position }):
		case c.shape.IsFreeString() && !c.canExhaustNames():
			w.dst.merge(w.stringTokens.selectByMaxLength(remainingChars))
			isUnbounded = remainingChars >= w.maxTokenBytes
		default:
			w.markPattern(c.automaton(), dfa.State(c.position), remainingChars)
			hasPattern = true
		}
		w.markClosingTokens(s, next, i)
		if c.role == roleUniqueName {
			w.queueUsedNameRechecks(s, c)
		}
	}
	if len(enumState.cursors) == len(s.cursors) {
		w.walkJSON(*s, next, w.allTokens, w.allTokens.root())
		return
	}
	if quote := w.allTokens.findChild(w.allTokens.root(), '"'); quote != nil {
		w.enterJSON(*s, next, w.allTokens, quote, '"')
	}
	w.walkJSON(*s, next, w.stringTokens.complexClosingTokens, w.stringTokens.complexClosingTokens.root())
	if hasPattern && !isUnbounded {
		w.walkJSON(*s, next, w.stringTokens.escapedTokens, w.stringTokens.escapedTokens.root())
	}
	if len(enumState.cursors) > 0 {
		tr := w.allTokens
		if isUnbounded {
			tr = w.stringTokens.closingTokens // the tokens that stay inside the string are already marked
		}
		w.walkJSON(enumState, next, tr, tr.root())
	}
}

// markClosingTokens marks the tokens that add unescaped text and close the string. The state after the quote is the
// same for all of them, so it is computed once. queueUsedNameRechecks handles those that complete a used name.
func (w *walker) markClosingTokens(s *jsonState, next *continuation, cursorIndex int) {
	closedState, suffixes := *s, w.stringTokens.suffixes
	closedState.endMember(&w.arena, s.cursors[cursorIndex:][:1], func(cursor) bool { return true })
	if closedState.level != s.level {
		closedState.level.usedNames = s.level.usedNames // the text so far is only a prefix of the name that will be used
	}
	dst, allowedSuffixes := w.dst, w.scratch[:(len(w.stringTokens.prefixes)+63)/64]
	clear(allowedSuffixes)
	outerWorklist := w.worklist // its tokens belong to the outer dst
	w.dst, w.worklist = allowedSuffixes, nil
	allowedSuffixes.addAll(suffixes.terminalTokens(suffixes.root()))
	w.continueJSON(closedState, next, suffixes, suffixes.root())
	w.drainWorklist()
	w.dst, w.worklist = dst, outerWorklist

	c := &s.cursors[cursorIndex]
	minChars, maxChars, text := c.shape.Min-int(s.count), c.shape.Max-int(s.count), c.shape.Automaton
	for i, word := range allowedSuffixes {
		for ; word != 0; word &= word - 1 {
			prefix := &w.stringTokens.prefixes[i<<6+bits.TrailingZeros64(word)]
			if minChars <= prefix.charCount && prefix.charCount <= maxChars &&
				(text == nil || text.Accepts(text.Run(dfa.State(c.position), prefix.text))) {
				dst.add(prefix.id)
			}
		}
	}
}

// queueUsedNameRechecks queues the tokens that may have been marked only because used names were ignored.
func (w *walker) queueUsedNameRechecks(s *jsonState, c *cursor) {
	tr := w.stringTokens.closingTokens
	if c.canExhaustNames() {
		tr = w.allTokens
	}
	queueRecheck := func(ids []token.ID) { w.rechecks = append(w.rechecks, ids...) }
	for rest := range s.listUsedSuffixes(c, string(s.text)) {
		w.work++
		n := tr.root()
		for i := 0; i < len(rest) && n != nil; i++ {
			n = tr.findChild(n, rest[i])
			if n != nil {
				queueRecheck(tr.terminalTokens(n))
			}
		}
		if n != nil && rest != "" {
			n = tr.findChild(n, '"')
			if n != nil {
				queueRecheck(tr.subtreeTokens(n))
			}
		}
	}
}
