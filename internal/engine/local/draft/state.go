package draft

import (
	"bytes"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
)

const (
	maxValueBytes   = 256 // the part of a value that rules compare
	maxRecentValues = 256 // the earlier values that rules search
	minLongText     = 48  // bytes after which a string counts as prose
)

// A State holds the text of one sequence, and the values in its output. It is not safe for concurrent use.
// A copy may be appended to and discarded, provided that the original is not used meanwhile.
type State struct {
	*prompt
	text []byte // the prompt and the output, with mask.ControlByte for each control token

	matcher    mask.Matcher // at the end of text
	position   mask.Position
	phaseStart int // the offset at which the current value or free text starts

	values         []writtenValue // tool names included
	candidateUsage candidateUsage
}

// A valueSlot identifies a value within a call: its key, and its index among the consecutive values of that key.
type valueSlot struct {
	key   string
	index int
}

// nameKey is the key of tool names. It is not valid UTF-8, so no member has it.
const nameKey = "\xff"

// A writtenValue is a complete string or scalar in the output.
type writtenValue struct {
	valueSlot
	text           string // unescaped, and at most maxValueBytes long
	isString       bool
	candidateIndex int // of the candidate value that it used, or -1
}

// NewState returns the state at the end of a prompt, where the grammar is at matcher.
func NewState(vocab *mask.Vocab, tokens []token.ID, matcher *mask.Matcher) State {
	p, text := newPrompt(vocab, tokens)
	return State{prompt: p, text: text, matcher: *matcher, position: matcher.Position(), phaseStart: len(text)}
}

// Append appends tokens, which have advanced the grammar to matcher.
func (s *State) Append(tokens []token.ID, matcher *mask.Matcher) {
	for b, next := range s.matcher.Trace(tokens) {
		s.text = append(s.text, b)
		previous := s.position.Phase
		if previous.IsInValue() && !next.Phase.IsInValue() {
			s.recordValue(max(s.phaseStart, len(s.text)-next.MarkerLength))
		}
		if next.Phase != previous {
			s.phaseStart = len(s.text)
			if next.Phase == mask.InScalar {
				s.phaseStart-- // a scalar has no opening delimiter
			}
		}
		s.position = next
	}
	s.matcher = *matcher
}

func (s *State) recordValue(end int) {
	text := s.decodeContent(s.text[s.phaseStart:min(end, s.phaseStart+maxValueBytes)])
	value := writtenValue{valueSlot: s.currentSlot(), text: text, isString: s.isInString(), candidateIndex: -1}
	if updatedUsage := s.computeCandidateUsage(text); updatedUsage != s.candidateUsage {
		s.candidateUsage, value.candidateIndex = updatedUsage, updatedUsage.nextIndex-1
	}
	s.values = append(s.values, value)
}

// currentSlot returns the slot of the value that is being written, or that comes next.
func (s *State) currentSlot() valueSlot {
	if s.position.Phase == mask.InName {
		return valueSlot{key: nameKey}
	}
	current := valueSlot{key: s.position.Field.Key}
	if count := len(s.values); count > 0 && s.values[count-1].key == current.key {
		current.index = s.values[count-1].index + 1
	}
	return current
}

// currentValue returns the unescaped content of the value so far, or its last maxValueBytes. It is empty outside a value.
func (s *State) currentValue() string {
	if !s.position.Phase.IsInValue() {
		return ""
	}
	end := max(s.phaseStart, len(s.text)-s.position.MarkerLength)
	return s.decodeContent(s.text[max(s.phaseStart, end-maxValueBytes):end])
}

func (s *State) decodeContent(content []byte) string {
	if s.position.Phase == mask.InString {
		return unescapeText(string(content))
	}
	return string(content)
}

func (s *State) isInString() bool {
	return s.position.Phase == mask.InString || s.position.Phase == mask.InRawText
}

// isInLongText reports whether the model is writing prose, in free text or in a string.
func (s *State) isInLongText() bool {
	return s.position.Phase == mask.InText || s.isInString() && len(s.text)-s.phaseStart > minLongText
}

// isAtTextStart reports whether the current free text has only whitespace so far.
func (s *State) isAtTextStart() bool {
	return len(s.text)-s.phaseStart < minLongText && len(bytes.TrimSpace(s.text[s.phaseStart:])) == 0
}

func (s *State) recentValues() []writtenValue {
	return s.values[max(0, len(s.values)-maxRecentValues):]
}

// findLastValue returns the index of the last recent value in a slot before the index end, or -1.
func (s *State) findLastValue(target valueSlot, end int) int {
	for i := end - 1; i >= max(0, end-maxRecentValues); i-- {
		if s.values[i].valueSlot == target {
			return i
		}
	}
	return -1
}
