package dfa

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"testing"
	"unicode/utf8"
)

func mustCompile(t *testing.T, b *Budget, source string) *DFA {
	t.Helper()
	expr, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		t.Fatal(err)
	}
	return CompileAnchored(b, expr)
}

// enumerateStrings returns every string of up to five of the letters.
func enumerateStrings(letters string) []string {
	texts := []string{""}
	for i := 0; utf8.RuneCountInString(texts[i]) < 5; i++ {
		for _, r := range letters {
			texts = append(texts, texts[i]+string(r))
		}
	}
	return texts
}

func TestOperationsMatchTheirDefinitions(t *testing.T) {
	b := NewUnlimitedBudget()
	left, right := mustCompile(t, b, `(a|éb)*`), mustCompile(t, b, `.*b.?`)
	for name, c := range map[string]struct {
		set      *DFA
		contains func(string) bool
	}{
		"intersection":   {left.Intersect(b, right), func(s string) bool { return left.Matches(s) && right.Matches(s) }},
		"union":          {left.Union(b, right), func(s string) bool { return left.Matches(s) || right.Matches(s) }},
		"difference":     {left.Subtract(b, right), func(s string) bool { return left.Matches(s) && !right.Matches(s) }},
		"minimum length": {left.WithMinLength(b, 3), func(s string) bool { return left.Matches(s) && utf8.RuneCountInString(s) >= 3 }},
		"string set":     {NewStringSet(b, []string{"", "ab", "abé"}), func(s string) bool { return s == "" || s == "ab" || s == "abé" }},
		"without markers": {NewWithoutMarkers("aab", "é"),
			func(s string) bool { return !strings.Contains(s, "aab") && !strings.Contains(s, "é") }},
		"until marker": {NewUntilMarker("aba"), func(s string) bool { return len(s) >= 3 && strings.Index(s, "aba") == len(s)-3 }},
	} {
		for _, text := range enumerateStrings("abéx") {
			if c.set.Matches(text) != c.contains(text) {
				t.Fatalf("%s on %q: got %t, expected %t", name, text, c.set.Matches(text), c.contains(text))
			}
		}
	}
}

func TestAutomataAreTrimmed(t *testing.T) {
	b := NewUnlimitedBudget()
	d := mustCompile(t, b, `ab+c|xyz`).Intersect(b, mustCompile(t, b, `.*c`))
	if state := d.Run(d.Start, "x"); state != Dead || d.IsAlwaysExtensible() {
		t.Errorf("got state %d after x and extensible %t, expected Dead and false", state, d.IsAlwaysExtensible())
	}
	if start, after := d.Distance(d.Start), d.Distance(d.Run(d.Start, "abb")); start != 3 || after != 1 {
		t.Errorf("got the distances %d and %d, expected 3 and 1", start, after)
	}
	if d.Subtract(b, AnyString).Start != Dead {
		t.Error("the empty language has a live start state, expected Dead")
	}
}

func TestStateSummariesAreConservative(t *testing.T) {
	d := mustCompile(t, NewUnlimitedBudget(), `[a-z]{0,7}(\d\d!)?`)
	if o := d.Summaries()[d.Start]; o.SafeLength[CharSetLowercase] != 7 || o.SafeLength[CharSetDigits] != 2 ||
		o.SafeLength[CharSetLetters] != 0 || o.MaxDistance != 2 {
		t.Errorf("got %+v, expected the safe lengths 7, 2 and 0 and a MaxDistance of 2", o)
	}
}

func TestBuildingStopsAtItsLimits(t *testing.T) {
	if mustCompile(t, new(Budget(50)), `[a-c]{20}`) != nil || mustCompile(t, NewUnlimitedBudget(), `[ab]*a[ab]{20}`) != nil {
		t.Error("got an automaton past the budget or maxStates, expected nil")
	}
	if mustCompile(t, new(Budget(5000)), `\pL{1,100}`) == nil {
		t.Error("got nil, expected a repeated class to be charged to the budget once")
	}
}

func FuzzSearch(f *testing.F) {
	f.Add(`(?i)\bk[^a]{1,3}$`, "x \u212aé")
	f.Add(`(?m)^(a|b)*\B.$`, "c\nabb")
	f.Fuzz(func(t *testing.T, source, text string) {
		reference, err := regexp.Compile(source)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		expr, _ := syntax.Parse(source, syntax.Perl)
		if d := CompileSearch(new(Budget(200_000)), expr); d != nil && d.Matches(text) != reference.MatchString(text) {
			t.Fatalf("got %t, expected %t", d.Matches(text), reference.MatchString(text))
		}
	})
}
