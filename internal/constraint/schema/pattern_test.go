package schema

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

var patternCases = []struct {
	source              string
	isExact             bool
	matches, nonMatches list
}{
	{`^\d+\.?$`, true, list{"12."}, list{"١", "1\n"}},
	{`^\s\S$`, true, list{"\u00a0a"}, list{" \u2028"}},
	{`^.$`, true, list{"🌊"}, list{"\r", "\u2029"}},
	{`^[\w-.]\u00e9\ud83c\udf0a[^]$`, true, list{"-é🌊\n"}, list{",é🌊\n"}},
	{`^(?<year>\p{Lu})a{,2}\/$`, true, list{"Éaa/", "É/"}, list{"Éa{,2}/", "Éaaa/"}},
	{`^[{,2}]\{,2}(a{,2})\1$`, false, list{"2{,2}aaaa"}, list{"0{,2}", "2{0,2}"}},
	{`(?i)^(?P<x>ab)\Z`, true, list{"AB"}, list{"abc"}},
	{`^(?!\.)(?=.*\d)[a-z.\d]+$`, true, list{"a.1"}, list{".1", "a"}},
	{`^(\p{Extended_Pictographic}|[\p{Emoji_Component}x])+$`, true, list{"🌊x", "👍🏽"}, list{"a"}},
	{`^[\P{Alphabetic}]\p{White_Space}\p{Script=Greek}$`, true, list{"1 λ"}, list{"é λ", "1 l"}},
	{`(?<!\p{Letter})\p{Emoji_Presentation}`, false, list{" 🌊"}, list{"a🌊", " a"}},
	{`\A[[:alpha:]\_]\-\pL{]}\Z`, true, list{"a-é{]}", "_-a{]}"}, list{"1-a{]}", "a-é{]}\n"}},
	{`^(?P<q>['"])a\k<q>(b)?\2$`, false, list{"'a'", "'a'bb"}, list{`'a"`, "'a'b"}},
	{`^(?=.*\d){2}(?!b)+\w+$`, false, list{"a1"}, list{"a", "b1"}},
	{`(?s)^a.(?i:b)(?m:$)`, true, list{"a\nB", "axb\nc"}, list{"A\nb", "axbc"}},
	{`^(?=a)b|c`, false, list{"c"}, list{"b"}},
	{`(?<!a)b`, false, list{"cb"}, list{"ab"}},
	{`^(a|b)\1$`, false, list{"bb"}, list{"ab"}},
	{`^a{2,2000}$`, false, list{"aa"}, list{"a"}},
}

func TestPatternsFollowECMAScriptSemantics(t *testing.T) {
	for _, c := range patternCases {
		p, err := ParsePattern(c.source)
		if err != nil || p.IsExact != c.isExact {
			t.Fatalf("/%s/: got %+v and %v, expected IsExact to be %t", c.source, p, err, c.isExact)
		}
		for i, text := range append(c.matches, c.nonMatches...) {
			if found, err := p.Match(text); err != nil || found != (i < len(c.matches)) {
				t.Errorf("/%s/ on %q: got %t and %v, expected %t", c.source, text, found, err, i < len(c.matches))
			}
		}
	}
}

func TestBacktrackerPreservesSemantics(t *testing.T) {
	for _, c := range patternCases {
		p, err := ParsePattern(c.source + `(?<!never)`)
		if err != nil || p.IsExact {
			t.Fatalf("/%s/: got %+v and %v, expected an inexact pattern", c.source, p, err)
		}
		for i, text := range append(c.matches, c.nonMatches...) {
			if found, err := p.Match(text); err != nil || found != (i < len(c.matches)) {
				t.Errorf("/%s/ on %q: got %t and %v, expected %t", c.source, text, found, err, i < len(c.matches))
			}
		}
	}
}

func TestPatternParseWorkIsBounded(t *testing.T) {
	for _, expensiveClass := range []string{`\S`, `[\S]`, `[b-\u{1e900}]`, `[b-🌊]`, `\W`, `\pL|`} {
		if _, err := ParsePattern(`(?si:` + strings.Repeat(expensiveClass, 5000) + `)`); err == nil ||
			!strings.Contains(err.Error(), "limit of 4000000") {
			t.Errorf("%s: got %v, expected the work limit error", expensiveClass, err)
		}
	}
	for _, source := range []string{`(?i)^\S+@\S+\.\S+$`, `(?i)` + strings.Repeat(`[a-z]`, 5000), strings.Repeat(`\S`, 5000)} {
		if _, err := ParsePattern(source); err != nil {
			t.Errorf("%.20s: got %v, expected no error", source, err)
		}
	}
	var subschemas []string
	for i := range 5000 {
		subschemas = append(subschemas, `{"pattern": "(?i)\\S`+strconv.Itoa(i)+`"}`)
	}
	if _, err := Parse([]byte(`{"anyOf": [` + strings.Join(subschemas, ",") + `]}`)); err == nil ||
		!strings.Contains(err.Error(), "64 MB") {
		t.Errorf("got %v, expected the size limit error", err)
	}
}

// portableSyntax matches the patterns that the reference library interprets as ECMAScript does.
var portableSyntax = regexp.MustCompile(`^(?:[a-c|*+?)^$]|\((?:\?(?::|<?[=!]))?[a-c]|\[\^?[a-c]+\]|\{\d(?:,\d?)?\}|\\[dw])*$`)

func FuzzPattern(f *testing.F) {
	for _, c := range patternCases {
		f.Add(c.source, c.matches[0])
	}
	f.Add(`^(?!ab)(?=a[bc]+)(a|b){1,3}\w*$`, "acb")
	f.Fuzz(func(t *testing.T, source, text string) {
		p, err := ParsePattern(source)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		found, err := p.Match(text)
		reference, compileErr := regexp2.Compile(source, regexp2.ECMAScript)
		if err != nil || compileErr != nil || !portableSyntax.MatchString(source) ||
			!regexp.MustCompile(`^[ -~]{0,12}$`).MatchString(text) {
			return
		}
		if expected, _ := reference.MatchString(text); found != expected {
			t.Fatalf("got %t, expected %t", found, expected)
		}
		for _, c := range p.Clauses {
			if found && c.getRegexp().MatchString(text) == c.IsNegated {
				t.Fatalf("the clause %s rejects a matching text, expected it to be satisfied", c.Expr)
			}
		}
	})
}
