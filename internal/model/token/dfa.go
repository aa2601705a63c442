package token

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A dfa finds the same match as a backtracking regex engine, in one transition per character. Characters that the pattern
// does not distinguish share an equivalence class.
type dfa struct {
	asciiClasses [utf8.RuneSelf]int32
	rangeStarts  []rune  // the first rune of each character range, sorted
	rangeClasses []int32 // the class of each range

	transitions [][]int32 // indexed by state and class. State 0 is the dead state, and 1 the start state
	isAccepting []bool

	// hasSpaceSuffix is set if the pattern ends in trailingSpacePattern, which matchPrefix implements outside the transition table.
	hasSpaceSuffix bool
}

const (
	// trailingSpacePattern is the only lookahead in common vocabularies.
	trailingSpacePattern = `|\s+(?!\S)|\s+`
	whitespaceClass      = `\t-\r\x{85}\p{Z}`

	maxStates = 1000
)

var (
	bracketsOrEscape = regexp.MustCompile(`\[(\\.|[^]\\])*\]|\\.`)

	// incompatibleEscape matches the escapes whose meaning differs between Go and the tokenizers library.
	incompatibleEscape = regexp.MustCompile(`\\[dDwWS]`)
)

// compileDFA returns nil if pattern has an unsupported construct, matches the empty string or needs more than maxStates states.
func compileDFA(pattern string) *dfa {
	d := &dfa{}
	pattern, d.hasSpaceSuffix = strings.CutSuffix(pattern, trailingSpacePattern)
	parsed, err := syntax.Parse(bracketsOrEscape.ReplaceAllStringFunc(pattern, func(part string) string {
		if part == `\s` {
			return "[" + whitespaceClass + "]"
		}
		return strings.ReplaceAll(part, `\s`, whitespaceClass)
	}), syntax.Perl)
	if err != nil || incompatibleEscape.MatchString(pattern) {
		return nil
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil || slices.ContainsFunc(program.Inst, func(inst syntax.Inst) bool { return inst.Op == syntax.InstEmptyWidth }) {
		return nil
	}
	if !d.buildStates(program, d.buildClasses(program)) || d.isAccepting[1] {
		return nil
	}
	return d
}

// buildClasses partitions the characters into equivalence classes, and returns one representative of each class.
func (d *dfa) buildClasses(program *syntax.Prog) (representatives []rune) {
	d.rangeStarts = []rune{0}
	for _, inst := range program.Inst {
		for i, r := range inst.Rune {
			d.rangeStarts = append(d.rangeStarts, r+rune(i%2))
		}
		if len(inst.Rune) == 1 { // a literal, which may match case-insensitively
			for r, hasMore := inst.Rune[0], true; hasMore; hasMore = r != inst.Rune[0] {
				d.rangeStarts, r = append(d.rangeStarts, r, r+1), unicode.SimpleFold(r)
			}
		}
	}
	slices.Sort(d.rangeStarts)
	d.rangeStarts = slices.Compact(d.rangeStarts)
	classIDs := map[string]int32{}
	for _, r := range d.rangeStarts {
		signature := make([]byte, len(program.Inst))
		for i, inst := range program.Inst {
			if inst.MatchRune(r) {
				signature[i] = 1
			}
		}
		if _, ok := classIDs[string(signature)]; !ok {
			classIDs[string(signature)], representatives = int32(len(representatives)), append(representatives, r)
		}
		d.rangeClasses = append(d.rangeClasses, classIDs[string(signature)])
	}
	for r := range d.asciiClasses {
		d.asciiClasses[r] = d.lookupClass(rune(r))
	}
	return representatives
}

func (d *dfa) lookupClass(r rune) int32 {
	i, found := slices.BinarySearch(d.rangeStarts, r)
	if !found {
		i--
	}
	return d.rangeClasses[i]
}

// buildStates runs the subset construction. A state is a list of active instructions, in a backtracking engine's priority
// order. It returns false if the state count exceeds maxStates.
func (d *dfa) buildStates(program *syntax.Prog, representatives []rune) bool {
	var states [][]uint32
	stateIDs := map[string]int32{}
	internState := func(roots ...uint32) int32 {
		active, isAccepting := computeClosure(program, roots)
		key := fmt.Sprint(active, isAccepting)
		if _, ok := stateIDs[key]; !ok {
			stateIDs[key], states, d.isAccepting = int32(len(states)), append(states, active), append(d.isAccepting, isAccepting)
		}
		return stateIDs[key]
	}
	internState()
	internState(uint32(program.Start))
	for len(d.transitions) < len(states) && len(states) <= maxStates {
		row := make([]int32, len(representatives))
		for class, r := range representatives {
			var successors []uint32
			for _, pc := range states[len(d.transitions)] {
				if inst := &program.Inst[pc]; inst.MatchRune(r) {
					successors = append(successors, inst.Out)
				}
			}
			row[class] = internState(successors...)
		}
		d.transitions = append(d.transitions, row)
	}
	return len(states) > 1 && len(states) <= maxStates
}

// computeClosure returns the character-consuming instructions in the epsilon closure of roots. It omits those with a lower
// priority than a match instruction, which a backtracking engine would never reach.
func computeClosure(program *syntax.Prog, roots []uint32) (active []uint32, isAccepting bool) {
	visited := make([]bool, len(program.Inst))
	var visit func(pc uint32)
	visit = func(pc uint32) {
		if visited[pc] || isAccepting {
			return
		}
		visited[pc] = true
		switch inst := &program.Inst[pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			visit(inst.Out)
			visit(inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			visit(inst.Out)
		case syntax.InstMatch:
			isAccepting = true
		default:
			active = append(active, pc)
		}
	}
	for _, pc := range roots {
		visit(pc)
	}
	return active, isAccepting
}

// matchPrefix returns the length in bytes of the match at the start of text, or 0.
func (d *dfa) matchPrefix(text string) (length int) {
	for offset, state := 0, int32(1); offset < len(text) && state != 0; {
		if c := text[offset]; c < utf8.RuneSelf {
			offset, state = offset+1, d.transitions[state][d.asciiClasses[c]]
		} else {
			r, size := utf8.DecodeRuneInString(text[offset:])
			offset, state = offset+size, d.transitions[state][d.lookupClass(mapToUnicode16(r))]
		}
		if d.isAccepting[state] {
			length = offset
		}
	}
	if length > 0 || !d.hasSpaceSuffix {
		return length
	}
	// The last of several spaces belongs to the next word.
	length = len(text) - len(strings.TrimLeftFunc(text, unicode.IsSpace))
	if _, lastRuneSize := utf8.DecodeLastRuneInString(text[:length]); lastRuneSize < length && length < len(text) {
		return length - lastRuneSize
	}
	return length
}

// split implements splitter.
func (d *dfa) split(text string, emit func(string)) {
	for gap := 0; text != ""; {
		length := d.matchPrefix(text[gap:])
		if length == 0 && gap < len(text) {
			_, size := utf8.DecodeRuneInString(text[gap:])
			gap += size
			continue
		}
		if gap > 0 {
			emit(text[:gap])
		}
		if length > 0 {
			emit(text[gap : gap+length])
		}
		text, gap = text[gap+length:], 0
	}
}
