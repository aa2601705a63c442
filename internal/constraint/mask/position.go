package mask

import (
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/shape"
	"github.com/llamada/llamada/internal/model/token"
)

// ControlByte represents any control token in text. It does not occur in UTF-8.
const ControlByte = 0xff

// A Phase is the kind of output that comes next.
type Phase uint8

// The phases. Those from InName on are inside a value.
const (
	InSyntax    Phase = iota // markers, punctuation and declared keys, such as follow a value
	InText                   // reasoning or a free-text answer
	InKey                    // an undeclared JSON key
	BeforeValue              // a JSON value, or the whitespace before it
	InName                   // a tool's name
	InString                 // string content with JSON escapes
	InRawText                // string content without escapes
	InScalar                 // a number, a boolean or null
)

// IsInValue reports whether the content of a name or a value comes next.
func (p Phase) IsInValue() bool { return p >= InName }

// A Position describes a parse state independently of the notation. If the output has several parses, it describes the most specific.
type Position struct {
	Phase  Phase
	Tool   *grammar.Tool   // the tool being called, once its name is complete
	Tools  []*grammar.Tool // in InName, the callable tools
	Field  grammar.Field   // the innermost member; outside any object, it has only the Value
	Values *shape.Set      // in BeforeValue, the values that are allowed

	// MarkerLength counts the last bytes of the output that are, or may be, part of a marker and not of the text before it.
	// In InText, it is only a lower bound. [Matcher.Trace] also sets it on the first position after a value.
	MarkerLength int
}

// A labelScope is the combination of the labels that enclose a position in a tree.
type labelScope struct {
	innermost *grammar.Label
	tool      *grammar.Tool
	field     grammar.Field
	depth     int // the number of enclosing values
}

var rootScope = &labelScope{innermost: &grammar.Label{}}

// getScope returns the scope of the leaves that s continues. It is computed on demand, so that masks do not pay for it.
func (s *continuation) getScope() *labelScope {
	if s == nil {
		return rootScope
	}
	if cached := s.cachedScope.Load(); cached != nil {
		return cached
	}
	parent := s.next
	if s.tree.Op == grammar.OpRule {
		parent = s.callers[0]
	}
	result := parent.getScope()
	if label := s.tree.Label; label != nil {
		result = new(*result)
		result.innermost = label
		switch label.Kind {
		case grammar.LabelCall:
			result.tool = label.Tool
		case grammar.LabelMember:
			result.field = label.Field
		case grammar.LabelValue:
			result.depth++
		default:
		}
	}
	s.cachedScope.Store(result)
	return result
}

// phase returns the phase of one parse.
func (t *thread) phase() Phase {
	if t.json != nil {
		return t.json.outputPhase()
	}
	switch kind := t.next.getScope().innermost.Kind; {
	case t.leaf == nil, t.leaf.EndsWithMarker && t.leaf.Automaton.Accepts(dfa.State(t.position)):
		return InSyntax
	case kind == grammar.LabelName:
		return InName
	case kind == grammar.LabelEscapedText:
		return InString
	case kind == grammar.LabelRawText, kind == grammar.LabelValue && t.leaf.Automaton != nil:
		return InRawText
	case kind == grammar.LabelScalar && t.position > 0:
		return InScalar
	case kind == grammar.LabelScalar:
		return BeforeValue
	case kind == 0 && t.leaf.Automaton != nil:
		return InText
	default:
		return InSyntax
	}
}

func (s *jsonState) outputPhase() Phase {
	switch {
	case s.phase == inString:
		return InString
	case s.phase == inNumber, s.phase == inLiteral:
		return InScalar
	case s.phase == inKey && s.cursors[0].role != roleDeclaredName:
		return InKey
	case s.phase == atStart, s.phase == afterColon, s.level.kind == shape.Array && (s.phase == afterOpen || s.phase == afterComma):
		return BeforeValue
	default:
		return InSyntax
	}
}

// phasePriorities orders the parses of one output from the least specific to the most.
var phasePriorities = [...]int{InSyntax: 0, InText: 1, InKey: 3, BeforeValue: 4, InScalar: 5, InString: 6, InRawText: 6, InName: 7}

// selectThread returns the most specific of threads, which must not be empty, and its phase.
func selectThread(threads []thread) (bestThread *thread, bestPhase Phase) {
	bestPriority := -1
	for i := 0; i < len(threads) && bestPhase != InName; i++ {
		t := &threads[i]
		phase := t.phase()
		priority := phasePriorities[phase]
		if phase == InSyntax && (t.json != nil || t.next.getScope().tool != nil) {
			priority = phasePriorities[InText] + 1 // a call without a marker is also text, for a while
		}
		if priority > bestPriority {
			bestThread, bestPhase, bestPriority = t, phase, priority
		}
	}
	return bestThread, bestPhase
}

// Position returns the position after the accepted tokens.
func (m *Matcher) Position() Position {
	w := m.vocab.acquireWalker()
	defer w.release()
	return w.locate(m.threads)
}

func (w *walker) locate(threads []thread) Position {
	if len(threads) == 0 {
		return Position{}
	}
	t, phase := selectThread(threads)
	enclosing := t.next.getScope()
	position := Position{Phase: phase, Tool: enclosing.tool, Field: enclosing.field}
	switch {
	case phase == InName:
		position.Tool, position.Tools = nil, enclosing.innermost.Tools
	case t.json != nil:
		t.json.describe(&position)
	case phase == InText:
		position.MarkerLength = w.measureMarkerInText(threads)
	case phase == InRawText:
		position.MarkerLength = t.measureMarker()
	}
	return position
}

// describe sets the Field and the Values of position.
func (s *jsonState) describe(position *Position) {
	l := s.level
	position.Values = l.frames[0].value
	if l.kind == shape.Array && position.Phase == BeforeValue {
		position.Values = l.frames[0].shape.Item(int(l.memberCount))
	}
	if position.Phase == InKey {
		position.Field = grammar.Field{Key: string(s.text)}
		return
	}
	for l.depth > 0 && (l.kind != shape.Object || l.memberCount == 0) {
		l = l.parent
	}
	switch f := &l.frames[0]; {
	case l.depth > 0 && f.propertyIndex >= 0:
		position.Field = grammar.Field{Key: f.shape.EnumValues[f.propertyIndex], Property: f.shape.Properties[f.propertyIndex]}
	case l.depth > 0:
		position.Field = grammar.Field{Key: string(l.usedNames.text), Property: shape.Property{Value: f.value}}
	case position.Field.Value == nil:
		position.Field.Value = f.value
	}
}

// measureMarker returns how many bytes of its final marker a text leaf has matched.
func (t *thread) measureMarker() int {
	if !t.leaf.EndsWithMarker {
		return 0
	}
	matched := t.leaf.Markers[0]
	for range t.leaf.Automaton.Distance(dfa.State(t.position)) {
		_, size := utf8.DecodeLastRuneInString(matched)
		matched = matched[:len(matched)-size]
	}
	return len(matched)
}

// measureMarkerInText returns a positive number if some thread is further into a marker than those that may follow any free text.
func (w *walker) measureMarkerInText(threads []thread) int {
	for _, t := range threads {
		followsText := func(text thread) bool {
			return text.phase() == InText && slices.ContainsFunc(w.getFrontier(text.next).threads, func(next thread) bool {
				return next.leaf == t.leaf && next.position == t.position
			})
		}
		if t.phase() == InText {
			if length := t.measureMarker(); length > 0 {
				return length
			}
		} else if t.leaf != nil && !slices.ContainsFunc(threads, followsText) {
			return 1
		}
	}
	return 0
}

// Trace yields each byte of tokens, or ControlByte for a control token, with the position after it. It does not advance the matcher.
func (m *Matcher) Trace(tokens []token.ID) iter.Seq2[byte, Position] {
	return func(yield func(byte, Position) bool) {
		w := m.vocab.acquireWalker()
		defer w.release()
		threads, phase := m.threads, w.locate(m.threads).Phase
		advance := func(b byte, next []thread) bool {
			position := w.locate(next)
			if phase.IsInValue() && !position.Phase.IsInValue() {
				position.MarkerLength = w.measureCloser(threads, b)
			}
			threads, phase = next, position.Phase
			return yield(b, position)
		}
		for _, id := range tokens {
			text := w.texts[id]
			if text == "" && !advance(ControlByte, w.stepToken(threads, id, "")) {
				return
			}
			for i := range len(text) {
				if !advance(text[i], w.step(threads, text[i])) {
					return
				}
			}
		}
	}
}

// measureCloser returns how many of the last bytes, up to b, are not content of the value that b has ended.
func (w *walker) measureCloser(threads []thread, b byte) int {
	for i, t := range threads {
		switch {
		case !t.phase().IsInValue() || b == ControlByte || !w.canRead(threads[i:i+1], b):
		case t.leaf.EndsWithMarker:
			return len(t.leaf.Markers[0])
		case t.json == nil || t.json.phase == inLiteral:
			return 0
		}
	}
	return 1
}
