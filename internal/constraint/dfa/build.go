package dfa

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Budget is the remaining work for building automata, in transitions.
// A function that takes one returns nil when it is exhausted or the result would exceed maxStates.
type Budget int

// NewUnlimitedBudget returns a budget for built-in automata. It must not be used for a client's input.
func NewUnlimitedBudget() *Budget { return new(Budget(math.MaxInt)) }

const (
	maxStates   = 1 << 13
	unreachable = math.MaxInt32
)

// Build explores an automaton whose states are the values of K. It calls visit once per state, with one
// character of every class. visit passes the state's transitions to addEdge and reports whether the state
// accepts. A class without a transition leads to Dead.
func Build[K comparable](b *Budget, a *Alphabet, start K, visit func(k K, chars []rune, addEdge func(char int, to K)) bool) *DFA {
	classCount := len(a.representatives)
	d := &DFA{Alphabet: a, Start: 1, transitions: make([]State, classCount, 16*classCount), distances: []int32{unreachable}}
	keys, states := []K{start, start}, map[K]State{start: 1}
	lastState := d.Start
	addEdge := func(char int, to K) {
		if to != keys[lastState] {
			lastState = states[to]
			if lastState == Dead {
				lastState = State(min(len(keys), maxStates))
				states[to], keys = lastState, append(keys, to)
			}
		}
		d.transitions[len(d.transitions)-classCount+1+char] = lastState
	}
	for s := 1; s < len(keys); s++ {
		d.transitions = append(d.transitions, make([]State, classCount)...)
		d.distances = append(d.distances, unreachable)
		if visit(keys[s], a.representatives[1:], addEdge) {
			d.distances[s] = 0
		}
		*b -= Budget(classCount)
		if *b < 0 || len(keys) > maxStates {
			return nil
		}
	}
	d.trim()
	return d
}

// trim computes each state's distance to acceptance, and redirects to Dead the transitions to states that cannot reach it.
func (d *DFA) trim() {
	var queue []State
	for s, distance := range d.distances {
		if distance == 0 {
			queue = append(queue, State(s))
		}
	}
	predecessors := d.listPredecessors()
	for i := 0; i < len(queue); i++ {
		for _, from := range predecessors[queue[i]] {
			if d.distances[from] == unreachable {
				d.distances[from] = d.distances[queue[i]] + 1
				queue = append(queue, from)
			}
		}
	}
	for i, to := range d.transitions {
		if d.distances[to] == unreachable {
			d.transitions[i] = Dead
		}
	}
	if d.distances[d.Start] == unreachable {
		d.Start = Dead
	}
}

// listPredecessors lists, for each live state, the states that have a transition to it.
func (d *DFA) listPredecessors() [][]State {
	counts := make([]int, len(d.distances))
	for _, to := range d.transitions {
		counts[to]++
	}
	lists, buffer := make([][]State, len(counts)), make([]State, len(d.transitions)-counts[Dead])
	for s := 1; s < len(lists); s++ {
		lists[s], buffer = buffer[:0:counts[s]], buffer[counts[s]:]
	}
	for s := range State(len(lists)) {
		for _, to := range d.row(s) {
			if list := lists[to]; to != Dead && (len(list) == 0 || list[len(list)-1] != s) {
				lists[to] = append(list, s)
			}
		}
	}
	return lists
}

// AnyString accepts every string.
var AnyString = NewWithoutMarkers()

// Intersect returns the intersection of d and other.
func (d *DFA) Intersect(b *Budget, other *DFA) *DFA {
	if d == AnyString {
		return other
	}
	return d.buildProduct(b, other, func(inLeft, inRight bool) bool { return inLeft && inRight })
}

// Union returns the union of d and other.
func (d *DFA) Union(b *Budget, other *DFA) *DFA {
	return d.buildProduct(b, other, func(inLeft, inRight bool) bool { return inLeft || inRight })
}

// Subtract returns the strings that d accepts and other does not.
func (d *DFA) Subtract(b *Budget, other *DFA) *DFA {
	return d.buildProduct(b, other, func(inLeft, inRight bool) bool { return inLeft && !inRight })
}

func (d *DFA) buildProduct(b *Budget, other *DFA, accepts func(inLeft, inRight bool) bool) *DFA {
	type pair struct{ a, b State }
	acceptsRightOnly, acceptsLeftOnly := accepts(false, true), accepts(true, false)
	return Build(b, d.refine(other.Alphabet), pair{d.Start, other.Start}, func(p pair, chars []rune, addEdge func(int, pair)) bool {
		for i, r := range chars {
			if to := (pair{d.Step(p.a, r), other.Step(p.b, r)}); to != (pair{}) && (to.a != Dead || acceptsRightOnly) &&
				(to.b != Dead || acceptsLeftOnly) {
				addEdge(i, to)
			}
		}
		return accepts(d.Accepts(p.a), other.Accepts(p.b))
	})
}

// WithMinLength returns the strings of d that have at least minLength characters.
func (d *DFA) WithMinLength(b *Budget, minLength int) *DFA {
	type countedState struct {
		state State
		chars int32
	}
	newState := func(s State, remainingChars int32) countedState {
		if remainingChars <= d.distances[s] {
			remainingChars = 0
		}
		return countedState{s, remainingChars}
	}
	return Build(b, d.Alphabet, newState(d.Start, int32(minLength)),
		func(current countedState, _ []rune, addEdge func(int, countedState)) bool {
			for i, to := range d.row(current.state)[1:] {
				if to != Dead {
					addEdge(i, newState(to, current.chars-1))
				}
			}
			return current.chars == 0 && d.Accepts(current.state)
		})
}

// NewStringSet returns the automaton that accepts exactly values, which must be sorted.
func NewStringSet(b *Budget, values []string) *DFA {
	return Build(b, NewAlphabet(strings.Join(values, "")), "", func(prefix string, chars []rune, addEdge func(int, string)) bool {
		for i, r := range chars {
			extendedPrefix := prefix + string(r)
			if index, _ := slices.BinarySearch(values, extendedPrefix); index < len(values) &&
				strings.HasPrefix(values[index], extendedPrefix) {
				addEdge(i, extendedPrefix)
			}
		}
		_, found := slices.BinarySearch(values, prefix)
		return found
	})
}

// NewWithoutMarkers returns the automaton of the strings that contain none of the markers.
func NewWithoutMarkers(markers ...string) *DFA { return buildMarkerSearch(markers, false) }

// NewUntilMarker returns the automaton of the strings that end with the first occurrence of marker.
func NewUntilMarker(marker string) *DFA { return buildMarkerSearch([]string{marker}, true) }

// buildMarkerSearch builds an automaton whose state is the longest suffix of the input that is a prefix of a marker.
func buildMarkerSearch(markers []string, acceptFound bool) *DFA {
	findSuffix := func(text string) string {
		for _, marker := range markers {
			if strings.HasSuffix(text, marker) {
				return marker
			}
		}
		for !slices.ContainsFunc(markers, func(marker string) bool { return strings.HasPrefix(marker, text) }) && text != "" {
			_, size := utf8.DecodeRuneInString(text)
			text = text[size:]
		}
		return text
	}
	return Build(NewUnlimitedBudget(), NewAlphabet(strings.Join(markers, "")), "",
		func(suffix string, chars []rune, addEdge func(int, string)) bool {
			if slices.Contains(markers, suffix) {
				return acceptFound
			}
			for i, r := range chars {
				addEdge(i, findSuffix(suffix+string(r)))
			}
			return !acceptFound
		})
}
