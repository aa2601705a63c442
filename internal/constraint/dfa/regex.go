package dfa

import (
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"unicode"
)

// CompileSearch returns the automaton of the strings that contain a match of expr.
func CompileSearch(b *Budget, expr *syntax.Regexp) *DFA { return determinize(b, expr, true) }

// CompileAnchored returns the automaton of the strings that expr matches from start to end.
func CompileAnchored(b *Budget, expr *syntax.Regexp) *DFA { return determinize(b, expr, false) }

// A subset is a DFA state in the subset construction: a set of instructions of the NFA program.
type subset struct {
	instructions string // sorted instruction numbers, four bytes each
	previous     rune   // a character that is equivalent to the last one read for assertions; -1 at the start
	hasMatched   bool   // the search has matched, regardless of the remaining input
}

type determinizer struct {
	prog                 *syntax.Prog
	budget               *Budget
	isUnanchored         bool
	hasContextAssertions bool // the program has \b or a multi-line anchor, which depend on adjacent characters

	visitedInClosure []int // the closure in which each instruction was last visited
	closureID        int
	runeInstructions []*syntax.Inst
	hasMatch         bool
	targets          []uint32
	encoded          []byte
	lastEncoded      string
}

func determinize(b *Budget, expr *syntax.Regexp, isUnanchored bool) *DFA {
	*b -= Budget(estimateProgramSize(expr))
	if *b < 0 {
		return nil
	}
	prog, err := syntax.Compile(expr.Simplify())
	if err != nil {
		return nil
	}
	d := &determinizer{prog: prog, budget: b, isUnanchored: isUnanchored, visitedInClosure: make([]int, len(prog.Inst))}
	sets, boundCount := d.collectCharSets(), 0
	for _, set := range sets {
		boundCount += len(set)
	}
	*b -= Budget(boundCount)
	if *b < 0 {
		return nil
	}
	return Build(b, partitionAlphabet(sets), subset{previous: -1}, d.visit)
}

// estimateProgramSize estimates the instruction count of expr with its repetitions unrolled.
func estimateProgramSize(expr *syntax.Regexp) int {
	if expr.Op == syntax.OpCharClass {
		return 1 // the copies share its ranges
	}
	total := 1 + len(expr.Rune)
	for _, sub := range expr.Sub {
		total += estimateProgramSize(sub) * max(1, expr.Min, expr.Max)
	}
	return total
}

// collectCharSets returns the character sets that the program distinguishes.
func (d *determinizer) collectCharSets() (sets [][]rune) {
	seen := map[*rune]bool{}
	for _, inst := range d.prog.Inst {
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
			d.hasContextAssertions = true
		}
		if len(inst.Rune) == 0 || seen[&inst.Rune[0]] {
			continue
		}
		seen[&inst.Rune[0]] = true
		set := inst.Rune
		if literal := set[0]; len(set) == 1 {
			set = []rune{literal, literal}
			for r := unicode.SimpleFold(literal); r != literal && syntax.Flags(inst.Arg)&syntax.FoldCase != 0; r = unicode.SimpleFold(r) {
				set = append(set, r, r)
			}
		}
		sets = append(sets, set)
	}
	if d.hasContextAssertions {
		sets = append(sets, []rune("09AZ__az"), []rune("\n\n"))
	}
	return sets
}

func (d *determinizer) visit(s subset, chars []rune, addEdge func(int, subset)) bool {
	if s.hasMatched {
		for i := range chars {
			addEdge(i, s)
		}
		return true
	}
	for i, r := range chars {
		if i == 0 || d.hasContextAssertions {
			d.computeClosure(s, r)
		}
		if d.isUnanchored && d.hasMatch {
			addEdge(i, subset{hasMatched: true})
		} else if instructions := d.step(r); instructions != "" || d.isUnanchored {
			addEdge(i, subset{instructions: instructions, previous: d.normalizeContextChar(r)})
		}
	}
	d.computeClosure(s, -1)
	return d.hasMatch
}

func (d *determinizer) normalizeContextChar(r rune) rune {
	switch {
	case d.hasContextAssertions && syntax.IsWordChar(r):
		return 'a'
	case d.hasContextAssertions && r == '\n':
		return r
	default:
		return ' '
	}
}

// computeClosure computes the epsilon closure of s before the character next.
func (d *determinizer) computeClosure(s subset, next rune) {
	d.closureID++
	d.runeInstructions, d.hasMatch = d.runeInstructions[:0], false
	context := syntax.EmptyOpContext(s.previous, next)
	if d.isUnanchored || s.previous < 0 {
		d.followEpsilon(uint32(d.prog.Start), context)
	}
	for rest := s.instructions; rest != ""; rest = rest[4:] {
		d.followEpsilon(binary.LittleEndian.Uint32([]byte(rest[:4])), context)
	}
}

func (d *determinizer) followEpsilon(pc uint32, context syntax.EmptyOp) {
	if d.visitedInClosure[pc] == d.closureID {
		return
	}
	d.visitedInClosure[pc] = d.closureID
	*d.budget--
	switch inst := &d.prog.Inst[pc]; inst.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		d.followEpsilon(inst.Out, context)
		d.followEpsilon(inst.Arg, context)
	case syntax.InstEmptyWidth:
		if syntax.EmptyOp(inst.Arg)&^context == 0 {
			d.followEpsilon(inst.Out, context)
		}
	case syntax.InstCapture, syntax.InstNop:
		d.followEpsilon(inst.Out, context)
	case syntax.InstMatch:
		d.hasMatch = true
	case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
		d.runeInstructions = append(d.runeInstructions, inst)
	case syntax.InstFail:
	}
}

// step returns the encoded instructions that follow the character r from the current closure.
func (d *determinizer) step(r rune) string {
	*d.budget -= Budget(len(d.runeInstructions) / 4)
	d.targets, d.encoded = d.targets[:0], d.encoded[:0]
	for _, inst := range d.runeInstructions {
		if inst.MatchRune(r) {
			d.targets = append(d.targets, inst.Out)
		}
	}
	if len(d.targets) == 0 {
		return ""
	}
	slices.Sort(d.targets)
	for _, pc := range slices.Compact(d.targets) {
		d.encoded = binary.LittleEndian.AppendUint32(d.encoded, pc)
	}
	if string(d.encoded) != d.lastEncoded {
		d.lastEncoded = string(d.encoded)
	}
	return d.lastEncoded
}
