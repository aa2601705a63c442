// Package dfa builds and combines deterministic automata over Unicode characters.
//
// An automaton is immutable and trimmed: an accepting state is reachable from every state except Dead.
package dfa

import (
	"iter"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

// A State is a state of one automaton.
type State uint16

// Dead is the state from which no accepting state is reachable.
const Dead State = 0

// A DFA is a deterministic finite automaton, and represents the set of strings that it accepts.
type DFA struct {
	*Alphabet
	Start State

	transitions []State // one row per state, one column per character class
	distances   []int32 // per state, the length of the shortest path to an accepting state

	summariesOnce sync.Once
	summaries     []StateSummary
}

// Step returns the state after the character r.
func (d *DFA) Step(s State, r rune) State {
	if r < utf8.RuneSelf {
		return d.StepASCII(s, byte(r))
	}
	return d.transitions[int(s)*len(d.representatives)+int(d.classes[d.findInterval(r)])]
}

// StepASCII is Step for a character below 128.
func (d *DFA) StepASCII(s State, b byte) State {
	return d.transitions[int(s)*len(d.representatives)+int(d.asciiClasses[b&127])]
}

// Run returns the state after text.
func (d *DFA) Run(s State, text string) State {
	for _, r := range text {
		s = d.Step(s, r)
		if s == Dead {
			break
		}
	}
	return s
}

// Accepts reports whether s is an accepting state.
func (d *DFA) Accepts(s State) bool { return d.distances[s] == 0 }

// Matches reports whether the automaton accepts text.
func (d *DFA) Matches(text string) bool { return d.Accepts(d.Run(d.Start, text)) }

// Distance returns the length of the shortest path from s to an accepting state.
func (d *DFA) Distance(s State) int { return int(d.distances[s]) }

// Size estimates the bytes that the automaton retains, including its state summaries.
func (d *DFA) Size() int { return 512 + 2*cap(d.transitions) + 20*len(d.distances) + 8*cap(d.starts) }

// An Edge is a range of characters that all lead to one state.
type Edge struct {
	Lo, Hi rune
	To     State
}

// Edges yields the transitions from s to live states, for the characters from lo to hi.
func (d *DFA) Edges(s State, lo, hi rune) iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		row := d.row(s)
		for i := d.findInterval(lo); d.starts[i] <= hi; i++ {
			if to := row[d.classes[i]]; to != Dead && !yield(Edge{max(lo, d.starts[i]), min(hi, d.starts[i+1]-1), to}) {
				return
			}
		}
	}
}

// HasTransition reports whether some character from lo to hi leads from s to a live state.
func (d *DFA) HasTransition(s State, lo, hi rune) bool {
	for range d.Edges(s, lo, hi) {
		return true
	}
	return false
}

func (d *DFA) row(s State) []State {
	return d.transitions[int(s)*len(d.representatives):][:len(d.representatives)]
}

// An Alphabet partitions all characters into the equivalence classes of an automaton.
// Class 0 holds the surrogates, which no string contains.
type Alphabet struct {
	starts          []rune   // the first character of each interval, then one past the last character
	classes         []uint16 // the class of each interval
	representatives []rune   // one member of each class
	asciiClasses    [utf8.RuneSelf]uint16
}

const firstSurrogate, lastSurrogate = 0xd800, 0xdfff

// NewAlphabet returns the alphabet in which each character of text has its own class.
func NewAlphabet(text string) *Alphabet {
	var sets [][]rune
	for _, r := range slices.Compact(slices.Sorted(slices.Values([]rune(text)))) {
		sets = append(sets, []rune{r, r})
	}
	return partitionAlphabet(sets)
}

// partitionAlphabet returns the coarsest alphabet that distinguishes sets. Each set is a list of lo, hi pairs.
func partitionAlphabet(sets [][]rune) *Alphabet {
	a := &Alphabet{starts: findBoundaries(sets...)}
	labels := make([]int, len(a.starts)-1)
	newLabels := map[int]int{}
	lastLabel := 0
	for _, set := range sets {
		clear(newLabels)
		for ; len(set) > 0; set = set[2:] {
			for i := a.findInterval(set[0]); a.starts[i] <= set[1]; i++ {
				if newLabels[labels[i]] == 0 {
					lastLabel++
					newLabels[labels[i]] = lastLabel
				}
				labels[i] = newLabels[labels[i]]
			}
		}
	}
	a.assignClasses(labels)
	return a
}

// findBoundaries returns the interval starts for which no interval crosses the boundary of a set.
func findBoundaries(sets ...[]rune) []rune {
	starts := []rune{0, firstSurrogate, lastSurrogate + 1, unicode.MaxRune + 1}
	for _, set := range sets {
		for i, r := range set {
			starts = append(starts, r+rune(i&1))
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}

// refine returns the coarsest common refinement of a and b.
func (a *Alphabet) refine(b *Alphabet) *Alphabet {
	refined := &Alphabet{starts: slices.Concat(a.starts, b.starts)}
	slices.Sort(refined.starts)
	refined.starts = slices.Compact(refined.starts)
	labels := make([]int, len(refined.starts)-1)
	for i := range labels {
		r := refined.starts[i]
		labels[i] = int(a.classes[a.findInterval(r)])<<16 | int(b.classes[b.findInterval(r)])
	}
	refined.assignClasses(labels)
	return refined
}

// assignClasses assigns one class to all the intervals that have the same label.
func (a *Alphabet) assignClasses(labels []int) {
	a.classes, a.representatives = make([]uint16, len(labels)), []rune{firstSurrogate}
	classByLabel := map[int]uint16{}
	for i, label := range labels {
		r := a.starts[i]
		if firstSurrogate <= r && r <= lastSurrogate {
			continue
		}
		if classByLabel[label] == 0 {
			classByLabel[label] = uint16(len(a.representatives))
			a.representatives = append(a.representatives, r)
		}
		a.classes[i] = classByLabel[label]
		for ; r < min(a.starts[i+1], utf8.RuneSelf); r++ {
			a.asciiClasses[r] = a.classes[i]
		}
	}
}

func (a *Alphabet) findInterval(r rune) int {
	i, found := slices.BinarySearch(a.starts, r)
	if found {
		return i
	}
	return i - 1
}
