package mask

import (
	"math"
	"slices"
	"sync/atomic"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/model/token"
)

const noLimit = math.MaxInt32

// A scanner marks the tokens that one automaton can read completely.
type scanner struct {
	*dfa.DFA
	summaries    []dfa.StateSummary
	dst          Bits
	inJSONString bool           // inside a JSON string, where the caller handles quotes and escapes
	followSet    byteSet        // the bytes that may follow the automaton's text
	exits        []triePosition // the trie positions where that text may end inside a token
	work         int

	root            *node
	allowedSubtrees byteSet // the root's subtrees that are allowed entirely, which the caller marks
}

type triePosition struct {
	trie *trie
	node *node
}

func newScanner(d *dfa.DFA, dst Bits, followSet byteSet) scanner {
	return scanner{DFA: d, summaries: d.Summaries(), dst: dst, followSet: followSet}
}

// isFullyAllowed reports whether every token below n can be read with remainingChars characters left.
func (n *node) isFullyAllowed(summary *dfa.StateSummary, remainingChars int) bool {
	return n.height <= summary.SafeLength[n.charSet] && int(n.height)+int(summary.MaxDistance) <= remainingChars
}

func (s *scanner) walk(tr *trie, n *node, state dfa.State, char partialChar, remainingChars int) {
	s.work += int(n.childCount)
	for i, b := range tr.labels[n.firstChild : n.firstChild+n.childCount] {
		next, nextChar, nextRemainingChars := state, char, remainingChars-1
		if b < utf8.RuneSelf && !char.isPending() {
			next = s.StepASCII(state, b)
			if next == dfa.Dead || s.inJSONString && (b < ' ' || b == '"' || b == '\\') {
				continue
			}
		} else if r := nextChar.readUTF8(b); r >= 0 {
			next = s.Step(state, r)
		} else if r == malformedChar || !s.canCompleteChar(state, nextChar, remainingChars) {
			continue
		} else {
			nextRemainingChars = remainingChars
		}
		if next == dfa.Dead || s.Distance(next) > nextRemainingChars {
			continue
		}
		child := &tr.nodes[int(n.firstChild)+i]
		if child.childCount == 0 || child.isFullyAllowed(&s.summaries[next], nextRemainingChars) &&
			(!s.inJSONString || child.charSet <= dfa.CharSetUnescaped) {
			s.work += int(child.end-child.start) / 8
			if n == s.root {
				s.allowedSubtrees.add(b)
			} else {
				s.dst.addAll(tr.subtreeTokens(child))
			}
			continue
		}
		s.dst.addAll(tr.terminalTokens(child))
		if s.followSet != (byteSet{}) && s.Accepts(next) && !nextChar.isPending() &&
			slices.ContainsFunc(tr.labels[child.firstChild:child.firstChild+child.childCount], s.followSet.has) {
			s.exits = append(s.exits, triePosition{tr, child})
		}
		s.walk(tr, child, next, nextChar, nextRemainingChars)
	}
}

func (s *scanner) canCompleteChar(state dfa.State, char partialChar, remainingChars int) bool {
	for e := range s.Edges(state, char.lo, char.hi) {
		if s.Distance(e.To) < remainingChars {
			return true
		}
	}
	return false
}

// A scanCache holds a matcher's most recent expensive scans, since text and patterns often stay in one state.
// It is shared by the matcher's clones and freed with them.
type scanCache struct {
	slots    [16]atomic.Pointer[scanResult]
	nextSlot atomic.Uint32
}

type scanResult struct {
	scanKey
	tokens Bits
	exits  []triePosition
}

type scanKey struct {
	automaton    *dfa.DFA
	state        dfa.State
	inJSONString bool
	followSet    byteSet
}

// minCachedScanWork is the work above which a scan costs more than caching its result.
const minCachedScanWork = 2500

func (w *walker) scanAll(key scanKey, dst Bits, remainingChars int) []triePosition {
	s := newScanner(key.automaton, dst, key.followSet)
	s.inJSONString = key.inJSONString
	for _, group := range w.byCharSet {
		s.root, s.allowedSubtrees = group.root(), byteSet{}
		s.walk(group.trie, s.root, key.state, partialChar{}, remainingChars)
		w.markSubtrees(dst, group, s.allowedSubtrees)
	}
	w.work += s.work
	return s.exits
}

// markSubtrees marks the tokens of group whose first byte is in firstSet.
// If they are the majority, it clears the others from a copy of the group instead.
func (w *walker) markSubtrees(dst Bits, group tokenGroup, firstSet byteSet) {
	root, markedCount := group.root(), 0
	visitSubtrees := func(isSelected bool, visit func([]token.ID)) {
		for i := root.firstChild; i < root.firstChild+root.childCount; i++ {
			if firstSet.has(group.labels[i]) == isSelected {
				visit(group.subtreeTokens(&group.nodes[i]))
			}
		}
	}
	visitSubtrees(true, func(ids []token.ID) { markedCount += len(ids) })
	if markedCount <= len(group.ids)-markedCount+len(dst) {
		visitSubtrees(true, dst.addAll)
		return
	}
	copy(w.groupScratch, group.tokens)
	visitSubtrees(false, w.groupScratch.removeAll)
	dst.merge(w.groupScratch)
}

// scanCached returns the tokens that an automaton can read without a length limit. They are valid until the next scan.
func (w *walker) scanCached(key scanKey) (Bits, []triePosition) {
	for i := range w.scanCache.slots {
		if cached := w.scanCache.slots[i].Load(); cached != nil && cached.scanKey == key {
			return cached.tokens, cached.exits
		}
	}
	clear(w.scratch)
	initialWork := w.work
	exits := w.scanAll(key, w.scratch, noLimit)
	if w.work-initialWork > minCachedScanWork {
		w.scanCache.slots[w.scanCache.nextSlot.Add(1)%uint32(len(w.scanCache.slots))].Store(&scanResult{key, slices.Clone(w.scratch),
			exits})
	}
	return w.scratch, exits
}

func (w *walker) markText(t *thread) {
	key := scanKey{automaton: t.leaf.Automaton, state: dfa.State(t.position), followSet: w.getFrontier(t.next).firstSet}
	tokens, exits := w.scanCached(key)
	w.dst.merge(tokens)
	w.exitLeafAtEach(t.next, exits)
}

// markPattern marks the tokens without a quote or escape that a string allows with remainingChars characters left.
func (w *walker) markPattern(d *dfa.DFA, state dfa.State, remainingChars int) {
	key := scanKey{automaton: d, state: state, inJSONString: true}
	if maxDistance := int(d.Summaries()[state].MaxDistance); maxDistance > 0 && remainingChars < w.maxTokenBytes+maxDistance {
		w.scanAll(key, w.dst, remainingChars) // the length that a token needs depends on the state in which it ends
		return
	}
	tokens, _ := w.scanCached(key)
	w.dst.addIntersection(tokens, w.stringTokens.selectByMaxLength(remainingChars))
}
