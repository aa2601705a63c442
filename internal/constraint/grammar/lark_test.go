package grammar

import (
	"strings"
	"testing"
)

// The mask package tests which strings a grammar matches.

var invalidGrammars = map[string]string{
	`a: "x"`:                              "no rule named start",
	`start: b`:                            "b is used and not defined",
	"start: \"a\"\n\nb: (\"x\"":           "line 3: expected )",
	"start: \"a\"\nstart: \"b\"":          "start is defined twice",
	`start: "(" start ")"`:                "the rule start derives no finite string",
	"start: A\nA: \"a\" A?":               "the terminal A is recursive",
	"start: A\nA: start":                  "cannot use the rule start",
	`start: /(a)\1/`:                      "backreferences",
	`start: /[ab]*a[ab]{20}/`:             "too complex",
	`start: "a"~5..2`:                     "in order",
	`start: "ab".."c"`:                    "must be one character",
	"start: X\n%import common.X":          "common has no terminal X",
	"%declare A":                          "not supported",
	"start: " + strings.Repeat("(", 1000): "nested more than",

	"start: /" + strings.Repeat(`\S`, 30) + "a/i /" + strings.Repeat(`\S`, 30) + "b/i /" + strings.Repeat(`\S`, 30) + "c/i": "too complex",
}

func TestLarkErrorsNameTheCause(t *testing.T) {
	for source, expected := range invalidGrammars {
		if _, err := Lark(source); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %s", source, err, expected)
		}
	}
}

func TestEveryCommonTerminalCompiles(t *testing.T) {
	for name := range commonTerminals {
		if _, err := Lark("start: " + name + "\n%import common." + name); err != nil {
			t.Error(err)
		}
	}
}

func TestEmptyLanguageRegexIsRejected(t *testing.T) {
	if _, err := Regex(`a^b`); err == nil || !strings.Contains(err.Error(), "matches nothing") {
		t.Errorf("got %v, expected an error that says that it matches nothing", err)
	}
}

func FuzzLark(f *testing.F) {
	for source := range invalidGrammars {
		f.Add(source)
	}
	f.Add("?start: (A | /b+/i)* [x] -> y\nx: x? \"c\"~2\n  | \"a\"..\"c\"\nA.2: \"a\" WS\n%import common (WS, INT)\n%ignore WS")
	f.Fuzz(func(t *testing.T, source string) {
		if tree, err := Lark(source); (tree == nil) == (err == nil) || err == nil && tree.isEmptyLanguage() {
			t.Fatalf("got %v and %v, expected either a non-empty language or an error", tree, err)
		}
	})
}
