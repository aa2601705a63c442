package mask

import (
	"slices"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// A thread is one parse of the output so far: a position in a leaf, and the leaf's continuation.
// The zero thread has matched the entire tree. Threads are immutable, so states share them.
type thread struct {
	leaf     *grammar.Tree
	next     *continuation
	json     *jsonState
	position int32 // an offset in a literal, or an automaton's state
	char     partialChar
}

// computeFirstSet returns a superset of the bytes that threads can read next.
func computeFirstSet(threads []thread) (set byteSet) {
	for i := range threads {
		switch t := &threads[i]; {
		case t.leaf == nil || t.leaf.Op == grammar.OpToken:
		case t.leaf.Op == grammar.OpLiteral:
			set.add(t.leaf.Text[t.position])
		case t.leaf.Op == grammar.OpJSON:
			set.merge(t.json.computeFirstSet())
		default:
			set.merge(computeAutomatonFirstSet(t.leaf.Automaton, dfa.State(t.position)))
		}
	}
	return set
}

func computeAutomatonFirstSet(d *dfa.DFA, state dfa.State) (set byteSet) {
	for e := range d.Edges(state, 0, utf8.MaxRune) {
		for r := e.Lo; r <= min(e.Hi, utf8.RuneSelf-1); r++ {
			set.add(byte(r))
		}
		if e.Hi >= utf8.RuneSelf {
			set[2], set[3] = allBytes[2], allBytes[3]
			break
		}
	}
	return set
}

// step returns the threads that remain after the byte b.
func (a *arena) step(threads []thread, b byte) []thread {
	out := a.threads.allocate(a, min(len(threads), 3)+1)
	endedContinuations := make([]*continuation, 0, 4)
	for _, t := range threads {
		if t.leaf == nil {
			continue
		}
		canContinue, canEnd := a.stepThread(&t, b)
		if canContinue {
			out = append(out, t)
		}
		if canEnd {
			endedContinuations = append(endedContinuations, t.next)
		}
	}
	if len(endedContinuations) > 0 {
		out = append(out, a.expandAfterLeaves(endedContinuations)...)
	}
	a.work += len(threads) + len(out)
	if len(threads) > 1 {
		return deduplicateThreads(out)
	}
	return out
}

// stepThread advances t by the byte b, and reports whether its leaf can read more and whether it can end.
func (a *arena) stepThread(t *thread, b byte) (canContinue, canEnd bool) {
	switch leaf := t.leaf; leaf.Op {
	case grammar.OpLiteral:
		if leaf.Text[t.position] != b {
			return false, false
		}
		t.position++
		return int(t.position) < len(leaf.Text), int(t.position) == len(leaf.Text)
	case grammar.OpText, grammar.OpRegex:
		state := dfa.State(t.position)
		switch r := t.char.readUTF8(b); r {
		case malformedChar:
			return false, false
		case incompleteChar:
			return leaf.Automaton.HasTransition(state, t.char.lo, t.char.hi), false
		default:
			state = leaf.Automaton.Step(state, r)
			t.position = int32(state)
			return state != dfa.Dead, leaf.Automaton.Accepts(state)
		}
	case grammar.OpJSON:
		s := *t.json
		if !s.step(a, b) {
			return false, false
		}
		t.json = a.states.allocateCopy(a, s)
		return !s.isFinished(), s.canEnd()
	default:
		return false, false
	}
}

// stepToken returns the threads that remain after the token id, which is not an end token.
func (a *arena) stepToken(threads []thread, id token.ID, text string) (out []thread) {
	if text != "" {
		out = threads
		for i := 0; i < len(text) && len(out) > 0 && a.work <= maxWork; i++ {
			out = a.step(out, text[i])
		}
	}
	var endedContinuations []*continuation
	for i := range threads {
		if t := &threads[i]; t.leaf != nil && t.leaf.Op == grammar.OpToken && t.leaf.Token == id {
			endedContinuations = append(endedContinuations, t.next)
		}
	}
	if len(endedContinuations) > 0 {
		out = deduplicateThreads(append(slices.Clip(out), a.expandAfterLeaves(endedContinuations)...))
	}
	if a.work > maxWork {
		return nil
	}
	return out
}

func deduplicateThreads(threads []thread) []thread {
	remaining := threads[:0]
	if len(threads) <= 16 {
		for i := range threads {
			if !slices.Contains(remaining, threads[i]) {
				remaining = append(remaining, threads[i])
			}
		}
		return remaining
	}
	seen := make(map[thread]bool, len(threads))
	for _, t := range threads {
		if !seen[t] {
			seen[t], remaining = true, append(remaining, t)
		}
	}
	return remaining
}

func hasFinishedThread(threads []thread) bool {
	return slices.ContainsFunc(threads, func(t thread) bool { return t.leaf == nil })
}
