package dfa

import "strings"

// Escape returns the strings of d with each key of escapes replaced by its escape sequence.
// The sequences must be prefix-free, and their first characters must be keys of escapes too.
func (d *DFA) Escape(b *Budget, escapes map[rune]string) *DFA {
	var letters strings.Builder
	for r, escape := range escapes {
		letters.WriteString(string(r) + escape)
	}
	type escapeState struct {
		state        State
		escapePrefix string // the part of an escape sequence that has been read
	}
	return Build(b, d.refine(NewAlphabet(letters.String())), escapeState{state: d.Start},
		func(current escapeState, chars []rune, addEdge func(int, escapeState)) bool {
			next := map[rune]escapeState{}
			for r, escape := range escapes {
				rest, hasPrefix := strings.CutPrefix(escape, current.escapePrefix)
				switch to := d.Step(current.state, r); {
				case !hasPrefix || to == Dead:
				case len(rest) == 1:
					next[rune(rest[0])] = escapeState{state: to}
				default:
					next[rune(rest[0])] = escapeState{current.state, current.escapePrefix + rest[:1]}
				}
			}
			for i, r := range chars {
				if to, ok := next[r]; ok {
					addEdge(i, to)
				} else if to := d.Step(current.state, r); current.escapePrefix == "" && escapes[r] == "" && to != Dead {
					addEdge(i, escapeState{state: to})
				}
			}
			return current.escapePrefix == "" && d.Accepts(current.state)
		})
}
