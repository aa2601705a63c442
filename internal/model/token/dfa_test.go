package token

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`

// The patterns cover the constructs that real vocabularies use, and some leave gaps between matches.
func TestDFAMatchesBacktrackingSplitter(t *testing.T) {
	alphabet := strings.Split("a|s|S|ſ|K|re|LL|'|'| | |\t|\n|\r|\u0085|\u00a0|\u2028|\u001c|1|23|३|.|/|<|"+
		"é|\u0301|Ж|ǅ|ʰ|漢|あ|😀|\U00010D50|\xff|\xe6", "|")
	random := rand.New(rand.NewPCG(1, 2))
	for _, pattern := range []string{
		gpt2Pattern, `\p{N}{1,3}`, `[一-龥぀-ゟ]+`, `a|as|s+?`,
		contractions + `|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+` + trailingSpacePattern,
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+` + contractions +
			`?|\p{Lu}+\p{Ll}*|\s*[\r\n]+` + trailingSpacePattern,
		`[!'\-./<\[\\\]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + trailingSpacePattern,
	} {
		automaton := compileDFA(pattern)
		backtrackingSplit, err := newBacktrackingSplitter(pattern)
		if automaton == nil || err != nil {
			t.Fatalf("%s: got DFA %v and compile error %v, expected a DFA and no error", pattern, automaton, err)
		}
		for range 2000 {
			var text strings.Builder
			for range random.IntN(12) {
				text.WriteString(alphabet[random.IntN(len(alphabet))])
			}
			var actual, expected []string
			automaton.split(text.String(), func(word string) { actual = append(actual, word) })
			backtrackingSplit(text.String(), func(word string) { expected = append(expected, word) })
			if !slices.Equal(actual, expected) {
				t.Fatalf("%s: got %q, expected %q", pattern, actual, expected)
			}
		}
	}
}

func TestUnsupportedPatternsHaveNoDFA(t *testing.T) {
	for _, pattern := range []string{`\p{N}{1,3}(?=\p{N}{3})`, `\w+`, `^a`, `a*`, `\bb`, `[ab]*a[ab]{12}`} {
		if compileDFA(pattern) != nil {
			t.Errorf("%s: got a DFA, expected nil", pattern)
		}
	}
}
