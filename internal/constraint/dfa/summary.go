package dfa

import (
	"math"
	"slices"
	"unicode"
)

// A CharSet is a predefined set of characters that covers many tokens entirely.
type CharSet uint8

// The character sets, smallest first.
const (
	CharSetDigits    CharSet = iota
	CharSetLowercase         // a to z
	CharSetLetters           // a to z in both cases
	CharSetWord              // ASCII letters and every non-ASCII character except spaces
	CharSetUnescaped         // the characters that a JSON string allows unescaped, except non-ASCII spaces
	CharSetAll               // every character
	CharSetCount
)

var (
	nonASCIIRanges = []rune{
		0x80, 0x9f, 0xa1, 0x167f, 0x1681, 0x1fff, 0x200b, 0x2027, 0x202a, 0x202e, 0x2030, 0x205e,
		0x2060, 0x2fff, 0x3001, firstSurrogate - 1, lastSurrogate + 1, 0xfefe, 0xff00, unicode.MaxRune,
	}
	charSetRanges = [CharSetCount][]rune{
		CharSetDigits:    []rune("09"),
		CharSetLowercase: []rune("az"),
		CharSetLetters:   []rune("AZaz"),
		CharSetWord:      slices.Concat([]rune("AZaz"), nonASCIIRanges),
		CharSetUnescaped: slices.Concat([]rune(" !#[]\x7f"), nonASCIIRanges),
		CharSetAll:       {0, firstSurrogate - 1, lastSurrogate + 1, unicode.MaxRune},
	}
)

// FindCharSets returns a bitmask of the character sets that have some character from lo to hi.
func FindCharSets(lo, hi rune) (charSets uint8) {
	for charSet, ranges := range charSetRanges {
		for ; len(ranges) > 0 && ranges[0] <= hi; ranges = ranges[2:] {
			if lo <= ranges[1] {
				charSets |= 1 << charSet
			}
		}
	}
	return charSets
}

// MaxSafeLength is the largest length that a StateSummary records.
const MaxSafeLength = math.MaxUint8

// A StateSummary describes the text that a state allows, so that a mask can
// accept a whole subtree of the vocabulary trie without reading its characters.
type StateSummary struct {
	// SafeLength[set] is a length up to which no text in that character set leads to Dead.
	// The last entry, for text in no set, is zero.
	SafeLength [CharSetCount + 1]uint8
	// MaxDistance is the greatest distance to acceptance among the states that are reachable from this one.
	MaxDistance int32
}

// Summaries returns the summary of every state.
func (d *DFA) Summaries() []StateSummary {
	d.summariesOnce.Do(func() {
		d.summaries = make([]StateSummary, len(d.distances))
		d.computeSafeLengths()
		d.computeMaxDistances()
	})
	return d.summaries
}

func (d *DFA) computeSafeLengths() {
	charSets := make([]uint8, len(d.representatives))
	for i, class := range d.classes {
		charSets[class] |= FindCharSets(d.starts[i], d.starts[i+1]-1)
	}
	for s := 1; s < len(d.summaries); s++ {
		d.summaries[s].SafeLength = [...]uint8{MaxSafeLength, MaxSafeLength, MaxSafeLength, MaxSafeLength, MaxSafeLength, MaxSafeLength, 0}
	}
	// States are numbered breadth-first from Start, so reverse order converges in a few iterations.
	for changed := true; changed; {
		changed = false
		for s := State(len(d.summaries) - 1); s > Dead; s-- {
			safeLengths := &d.summaries[s].SafeLength
			for class, to := range d.row(s) {
				for charSet := range CharSetCount {
					length := 0
					if to != Dead {
						length = int(d.summaries[to].SafeLength[charSet]) + 1
					}
					if charSets[class]>>charSet&1 != 0 && length < int(safeLengths[charSet]) {
						safeLengths[charSet], changed = uint8(length), true
					}
				}
			}
		}
	}
}

func (d *DFA) computeMaxDistances() {
	var statesByDistance []State
	for s, distance := range d.distances {
		if distance != 0 && distance != unreachable {
			statesByDistance = append(statesByDistance, State(s))
		}
	}
	slices.SortFunc(statesByDistance, func(a, b State) int { return int(d.distances[b] - d.distances[a]) })
	predecessors := d.listPredecessors()
	var propagate func(State, int32)
	propagate = func(s State, maxDistance int32) {
		for _, from := range predecessors[s] {
			if d.summaries[from].MaxDistance == 0 {
				d.summaries[from].MaxDistance = maxDistance
				propagate(from, maxDistance)
			}
		}
	}
	for _, s := range statesByDistance {
		propagate(s, d.distances[s])
	}
}

// IsAlwaysExtensible reports whether every viable prefix has infinitely many completions,
// which holds when every live state has a transition.
func (d *DFA) IsAlwaysExtensible() bool {
	for s, distance := range d.distances {
		if distance != unreachable && !d.HasTransition(State(s), 0, unicode.MaxRune) {
			return false
		}
	}
	return true
}
