package mask

import (
	"cmp"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// Limits on one call of ListPaths.
const (
	maxPathCount = 8
	maxPathBytes = 32   // of the Text of a path
	maxPathSteps = 1024 // leaves, and bytes of JSON
)

// A Path is a way to continue the output up to the next content that the model chooses. It consists of syntax and keys.
type Path struct {
	Text         string   // its first bytes, with ControlByte for each control token
	ControlToken token.ID // the first control token in it
	Target       Target
	Field        grammar.Field   // the first member that it enters
	LastKey      string          // the key of the last member that it enters
	Tools        []*grammar.Tool // for TargetCall, the callable tools
}

// A Target is what a path leads to.
type Target uint8

// The targets.
const (
	TargetEnd    Target = iota // the end of the output, or free text
	TargetCall                 // the name of a call
	TargetItem                 // the next item of an open array, or the value of the current member
	TargetKey                  // a member of an open object
	TargetObject               // a member of a new object
)

// ListPaths returns the likely ways to continue, for speculative decoding. They assume that the current value ends here, that the
// whitespace style stays the same, and that a container is not empty. Of the keys that an object allows next, they take one with
// the lowest rankField, the first in the schema among equals. ListPaths does not advance the matcher.
func (m *Matcher) ListPaths(rankField func(grammar.Field) int) []Path {
	finder := pathFinder{walker: m.vocab.acquireWalker(), rankField: rankField}
	defer finder.release()
	finder.followThreads(m.threads, partialPath{isAtStart: true, minDepth: noLimit})
	return finder.paths
}

// A pathFinder searches depth first, one thread at a time.
type pathFinder struct {
	*walker
	rankField func(grammar.Field) int
	paths     []Path
	stepCount int
}

type partialPath struct {
	Path
	text       [maxPathBytes]byte
	textLength int
	minDepth   int
	isAtStart  bool // nothing has been appended
	hasControl bool
	isOpened   bool // it has entered a member or a value, after which it no longer branches
}

func (p *partialPath) appendText(text string) {
	p.textLength += copy(p.text[p.textLength:], text)
	p.isAtStart = false
}

func (p *partialPath) appendByte(b byte) { p.appendText(string([]byte{b})) }

func (p *partialPath) visitDepth(depth int) {
	p.isOpened = p.isOpened || depth > p.minDepth
	p.minDepth = min(p.minDepth, depth)
}

// enterField records a member of an object at depth.
func (p *partialPath) enterField(field grammar.Field, depth int) {
	if p.Target < TargetKey {
		p.Target, p.Field, p.isOpened = TargetKey, field, true
		if depth > p.minDepth {
			p.Target = TargetObject
		}
	}
	p.LastKey = field.Key
}

func (f *pathFinder) addPath(p partialPath, target Target) {
	if target <= TargetCall || p.Target < TargetKey {
		p.Target = target
	}
	p.Text = string(p.text[:p.textLength])
	f.paths = append(f.paths, p.Path)
}

func (f *pathFinder) takeStep() bool {
	f.stepCount++
	return f.stepCount <= maxPathSteps && len(f.paths) < maxPathCount && f.work <= maxWork
}

func (f *pathFinder) followThreads(threads []thread, p partialPath) {
	if len(threads) == 0 || !f.takeStep() {
		return
	}
	if !p.isAtStart {
		switch t, phase := selectThread(threads); phase {
		case InText:
			f.addPath(p, TargetEnd)
			return
		case InName:
			p.Tools = t.next.getScope().innermost.Tools
			f.addPath(p, TargetCall)
			return
		case InString, InRawText:
			f.addPath(p, TargetItem)
			return
		default:
		}
	}
	candidates := f.selectCandidates(threads, p.isOpened)
	for _, t := range candidates {
		f.followThread(t, p)
	}
	if len(candidates) == 0 && len(threads) <= 3 && threads[0].phase() != InText {
		f.followThread(threads[0], p) // the value cannot end here, and has few continuations
	}
}

// selectCandidates returns the threads that paths continue with. They are the deepest ones, and the typical ones if there are any.
// They include at most one member, and are at most one in all if isOpened.
func (f *pathFinder) selectCandidates(threads []thread, isOpened bool) []thread {
	candidates := f.threads.allocate(&f.arena, min(len(threads), maxPathCount))
	bestScore, memberIndex := 0, -1
	for _, t := range threads {
		if !t.hasPath() {
			continue
		}
		enclosing := t.next.getScope()
		score := 2 * enclosing.depth
		if enclosing.innermost.Kind == grammar.LabelTypical {
			score++
		}
		if score > bestScore {
			candidates, bestScore, memberIndex = candidates[:0], score, -1
		}
		switch isMember := enclosing.innermost.Kind == grammar.LabelMember; {
		case score < bestScore:
		case isMember && memberIndex >= 0:
			if f.isPreferred(enclosing.field, candidates[memberIndex].next.getScope().field) {
				candidates[memberIndex] = t
			}
		case len(candidates) < cap(candidates):
			if isMember {
				memberIndex = len(candidates)
			}
			candidates = append(candidates, t)
		}
	}
	if !isOpened || len(candidates) < 2 {
		return candidates
	}
	if memberIndex < 0 && candidates[0].json != nil {
		return candidates[1:2] // a string or a container is more likely than a scalar
	}
	return candidates[max(0, memberIndex):][:1]
}

// hasPath reports whether the rest of t's leaf is predictable syntax.
func (t *thread) hasPath() bool {
	switch {
	case t.leaf == nil:
		return true
	case t.json != nil:
		return t.json.level.depth > 0 || t.json.phase != inNumber
	case t.leaf.Automaton != nil:
		isBeforeMarkerEnd := t.leaf.EndsWithMarker && !t.char.isPending() && t.phase() != InSyntax
		return isBeforeMarkerEnd || t.next.getScope().innermost.Kind == grammar.LabelTypical
	default:
		return t.phase() == InSyntax
	}
}

func (f *pathFinder) isPreferred(a, b grammar.Field) bool {
	return cmp.Or(cmp.Compare(f.rankField(a), f.rankField(b)), cmp.Compare(a.Order, b.Order)) < 0
}

func (f *pathFinder) followThread(t thread, p partialPath) {
	if t.leaf == nil {
		f.addPath(p, TargetEnd)
		return
	}
	enclosing := t.next.getScope()
	if t.json != nil {
		f.followJSON(*t.json, t.next, p)
		return
	}
	p.visitDepth(enclosing.depth)
	if enclosing.innermost.Kind == grammar.LabelMember {
		p.enterField(enclosing.field, enclosing.depth)
	}
	switch {
	case t.leaf.Op == grammar.OpLiteral:
		p.appendText(t.leaf.Text[t.position:])
	case t.leaf.Op == grammar.OpToken:
		if !p.hasControl {
			p.ControlToken, p.hasControl = t.leaf.Token, true
		}
		p.appendByte(ControlByte)
	case t.leaf.EndsWithMarker && !t.char.isPending():
		p.appendText(t.leaf.Markers[0][t.measureMarker():])
	default:
		rest := findRemainder(t.leaf.Automaton, dfa.State(t.position), enclosing.innermost.Text)
		if rest == "" {
			if !p.isAtStart {
				f.addPath(p, TargetItem)
			}
			return
		}
		p.appendText(rest)
	}
	f.followThreads(f.getFrontier(t.next).threads, p)
}

// findRemainder returns what follows the first prefix of match that leads to state, or "" if none does.
func findRemainder(automaton *dfa.DFA, state dfa.State, match string) string {
	current := automaton.Start
	for i, r := range match {
		if current == state {
			return match[i:]
		}
		current = automaton.Step(current, r)
	}
	return ""
}
