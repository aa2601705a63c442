package mask

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// A walker looks ahead of a matcher. To compute a mask it traverses the vocabulary tries with each thread
// separately, and switches to the thread's continuation where a token extends past the end of a leaf.
type walker struct {
	*Vocab
	arena
	dst          Bits
	scratch      Bits
	groupScratch Bits
	scanCache    *scanCache
	rechecks     []token.ID // tokens to check individually at the end

	exitCount int
	worklist  *worklist // allocated only after maxDirectExits exits, as with an ambiguous grammar
}

// A worklist holds the trie positions at which leaves have ended, so that the continuations at one position expand together.
type worklist struct {
	continuations map[triePosition][]*continuation
	byHeight      [dfa.MaxSafeLength + 1][]triePosition
}

func (v *Vocab) acquireWalker() *walker {
	w, _ := v.walkers.Get().(*walker)
	w.reusesBlocks = true
	return w
}

func (w *walker) release() {
	w.reset()
	w.dst, w.scanCache, w.rechecks, w.exitCount, w.worklist = nil, nil, w.rechecks[:0], 0, nil
	w.walkers.Put(w)
}

func (w *walker) markAllowedTokens(threads []thread) {
	for i := range threads {
		switch t := &threads[i]; {
		case w.work > maxWork:
			return
		case t.leaf == nil:
			w.dst.addAll(w.endTokens)
		case t.leaf.Op == grammar.OpToken:
			if w.isValidID(t.leaf.Token) && !w.IsEnd(t.leaf.Token) {
				w.dst.add(t.leaf.Token)
			}
		case t.leaf.Automaton != nil && !t.char.isPending():
			w.markText(t)
		case t.json != nil && (t.json.phase == inKey || t.json.phase == inString) && !t.json.char.isPending():
			w.markString(t.json, t.next)
		default:
			w.visit(t, w.allTokens, w.allTokens.root())
		}
	}
	w.drainWorklist()
	for _, id := range w.rechecks {
		if len(w.stepToken(threads, id, w.texts[id])) > 0 {
			w.dst.add(id)
		} else {
			w.dst.remove(id)
		}
	}
}

// visit marks the tokens below n whose remaining bytes t can read.
func (w *walker) visit(t *thread, tr *trie, n *node) {
	w.work++
	switch {
	case t.leaf == nil || t.leaf.Op == grammar.OpToken:
	case t.leaf.Op == grammar.OpLiteral:
		for _, b := range []byte(t.leaf.Text[t.position:]) {
			n = tr.findChild(n, b)
			if n == nil {
				return
			}
			w.dst.addAll(tr.terminalTokens(n))
		}
		w.exitLeaf(t.next, tr, n)
	case t.leaf.Op == grammar.OpJSON:
		w.walkJSON(*t.json, t.next, tr, n)
	default:
		s := newScanner(t.leaf.Automaton, w.dst, w.getFrontier(t.next).firstSet)
		s.walk(tr, n, dfa.State(t.position), t.char, noLimit)
		w.work += s.work
		w.exitLeafAtEach(t.next, s.exits)
	}
}

// exitLeaf continues with next after a leaf that has ended at the node n.
func (w *walker) exitLeaf(next *continuation, tr *trie, n *node) {
	if n.childCount == 0 || w.work > maxWork {
		return
	}
	const maxDirectExits = 1 << 7
	w.exitCount++
	if w.exitCount < maxDirectExits {
		w.visitAll(w.getFrontier(next).threads, triePosition{tr, n})
		return
	}
	if w.worklist == nil {
		w.worklist = &worklist{continuations: map[triePosition][]*continuation{}}
	}
	b, position := w.worklist, triePosition{tr, n}
	if b.continuations[position] == nil {
		b.byHeight[n.height] = append(b.byHeight[n.height], position)
	}
	b.continuations[position] = append(b.continuations[position], next)
	w.work += resumeWork
}

// drainWorklist processes the worklist, from the root of the trie downward.
func (w *walker) drainWorklist() {
	b := w.worklist
	if b == nil {
		return
	}
	var continuations []*continuation
	var threads []thread
	for height := dfa.MaxSafeLength; height > 0; height-- {
		for i := 0; i < len(b.byHeight[height]) && w.work <= maxWork; i++ {
			position := b.byHeight[height][i]
			if !slices.Equal(continuations, b.continuations[position]) {
				continuations = b.continuations[position]
				threads = w.expandAfterLeaves(continuations)
			}
			delete(b.continuations, position)
			w.visitAll(threads, position)
		}
	}
	w.worklist = nil
}

func (w *walker) visitAll(threads []thread, position triePosition) {
	for i := range threads {
		w.visit(&threads[i], position.trie, position.node)
	}
}

func (w *walker) exitLeafAtEach(next *continuation, exits []triePosition) {
	for _, s := range exits {
		w.exitLeaf(next, s.trie, s.node)
	}
}

// maxUnfilteredChildren is the child count up to which trying each byte is faster than computing the first set.
const maxUnfilteredChildren = 2

func (w *walker) walkJSON(s jsonState, next *continuation, tr *trie, n *node) {
	firstSet := allBytes
	if n.childCount > maxUnfilteredChildren {
		firstSet = s.computeFirstSet()
	}
	for i, b := range tr.labels[n.firstChild : n.firstChild+n.childCount] {
		if firstSet.has(b) {
			w.enterJSON(s, next, tr, &tr.nodes[int(n.firstChild)+i], b)
		}
	}
}

// enterJSON marks the tokens in the subtree n, which the byte b leads to.
func (w *walker) enterJSON(s jsonState, next *continuation, tr *trie, n *node, b byte) {
	w.work++
	if w.work > maxWork || !s.step(&w.arena, b) {
		return
	}
	if n.childCount == 0 || s.allowsSubtree(n) {
		w.dst.addAll(tr.subtreeTokens(n))
		return
	}
	w.dst.addAll(tr.terminalTokens(n))
	w.continueJSON(s, next, tr, n)
}

func (w *walker) continueJSON(s jsonState, next *continuation, tr *trie, n *node) {
	if !s.isFinished() {
		w.walkJSON(s, next, tr, n)
	}
	if s.canEnd() {
		w.exitLeaf(next, tr, n)
	}
}
