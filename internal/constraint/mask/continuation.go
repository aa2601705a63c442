package mask

import (
	"slices"
	"sync/atomic"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// A continuation is the remainder of a tree from some position. Nil is the end.
type continuation struct {
	tree           *grammar.Tree
	index          int // the index of a sequence's next part, or the number of completed repetitions
	next           *continuation
	callers        []*continuation // of a rule; sharing one call among them supports left-recursive and ambiguous rules
	cachedFrontier atomic.Pointer[frontier]
	cachedScope    atomic.Pointer[labelScope]
}

// A frontier is the initial threads of a continuation.
type frontier struct {
	threads  []thread
	firstSet byteSet
}

var endFrontier = &frontier{threads: []thread{{}}}

// getFrontier returns the initial threads of s, and caches them in s.
func (a *arena) getFrontier(s *continuation) *frontier {
	if s == nil {
		return endFrontier
	}
	if f := s.cachedFrontier.Load(); f != nil {
		return f
	}
	threads := a.expand(s)
	f := &frontier{threads, computeFirstSet(threads)}
	if a.work <= maxWork { // otherwise the expansion may be incomplete
		s.cachedFrontier.CompareAndSwap(nil, f)
	}
	return f
}

// expandAfterLeaves returns the threads that follow leaves that ended at one position. Expanding their continuations together
// calls each rule once, as in an Earley parser. Otherwise an ambiguous grammar would double the threads at every step.
func (a *arena) expandAfterLeaves(continuations []*continuation) []thread {
	if !slices.ContainsFunc(continuations, func(s *continuation) bool { return s != continuations[0] }) {
		return a.getFrontier(continuations[0]).threads
	}
	return a.expand(continuations...)
}

func (a *arena) expand(continuations ...*continuation) []thread {
	e := expansion{work: a.work, resumedContinuations: map[continuationKey]bool{}}
	for _, s := range continuations {
		e.resume(s)
	}
	a.work = e.work
	return e.threads
}

// An expansion descends a tree to the leaves that can read the next byte.
type expansion struct {
	threads              []thread
	resumedContinuations map[continuationKey]bool
	calls                map[*grammar.Tree]*continuation
	work                 int
}

// A continuationKey identifies equivalent continuations.
type continuationKey struct {
	tree  *grammar.Tree
	index int
	next  *continuation
}

func (s *continuation) key() continuationKey {
	switch {
	case s == nil:
		return continuationKey{}
	case s.tree.Op == grammar.OpRule:
		return continuationKey{next: s}
	default:
		return continuationKey{s.tree, s.index, s.next}
	}
}

// The costs of expansion steps, in units of one trie node visit.
const resumeWork, enterWork = 4, 32

func (e *expansion) enterTree(t *grammar.Tree, next *continuation) {
	e.work += enterWork
	if e.work > maxWork {
		return
	}
	switch t.Op {
	case grammar.OpSeq:
		e.enterSequence(t, 0, next)
	case grammar.OpAlt:
		for _, part := range t.Parts {
			e.enterTree(part, next)
		}
	case grammar.OpRepeat:
		e.resume(&continuation{tree: t, next: next})
	case grammar.OpLabel:
		e.enterTree(t.Parts[0], &continuation{tree: t, next: next})
	case grammar.OpRule:
		e.callRule(t, next)
	case grammar.OpText, grammar.OpRegex:
		e.threads = append(e.threads, thread{leaf: t, next: next, position: int32(t.Automaton.Start)})
		if t.Automaton.Accepts(t.Automaton.Start) {
			e.resume(next)
		}
	case grammar.OpJSON:
		e.threads = append(e.threads, thread{leaf: t, next: next, json: newJSONState(t.Value)})
	case grammar.OpLiteral, grammar.OpToken:
		e.threads = append(e.threads, thread{leaf: t, next: next})
	}
}

func (e *expansion) enterSequence(t *grammar.Tree, index int, next *continuation) {
	switch len(t.Parts) - index {
	case 0:
		e.resume(next)
	case 1:
		e.enterTree(t.Parts[index], next)
	default:
		e.enterTree(t.Parts[index], &continuation{tree: t, index: index + 1, next: next})
	}
}

func (e *expansion) callRule(rule *grammar.Tree, next *continuation) {
	if call := e.calls[rule]; call != nil {
		call.callers = append(call.callers, next)
		if e.resumedContinuations[call.key()] {
			e.resume(next) // the rule has already matched the empty string
		}
		return
	}
	if e.calls == nil {
		e.calls = map[*grammar.Tree]*continuation{}
	}
	call := &continuation{tree: rule, callers: []*continuation{next}}
	e.calls[rule] = call
	e.enterTree(rule.Parts[0], call)
}

func (e *expansion) resume(s *continuation) {
	e.work += resumeWork
	if e.work > maxWork || e.resumedContinuations[s.key()] {
		return
	}
	e.resumedContinuations[s.key()] = true
	switch {
	case s == nil:
		e.threads = append(e.threads, thread{})
	case s.tree.Op == grammar.OpSeq:
		e.enterSequence(s.tree, s.index, s.next)
	case s.tree.Op == grammar.OpLabel:
		e.resume(s.next)
	case s.tree.Op == grammar.OpRule:
		for _, caller := range s.callers {
			e.resume(caller)
		}
	default:
		t := s.tree
		if s.index >= t.Min {
			e.resume(s.next)
		}
		if t.Max < 0 && s.index >= t.Min {
			e.enterTree(t.Parts[0], s) // past Min of an unbounded repetition, the count is not tracked
		} else if t.Max < 0 || s.index < t.Max {
			e.enterTree(t.Parts[0], &continuation{tree: t, index: s.index + 1, next: s.next})
		}
	}
}
