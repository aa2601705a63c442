package schema

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dlclark/regexp2/v2"
)

const matchTimeout = 250 * time.Millisecond

// newBacktracker compiles a pattern that Go's regexp does not support. It applies the same translation as for regexp,
// so that a lookbehind changes neither the meaning of the rest nor the nonstandard syntax that is accepted.
func newBacktracker(source string) (*regexp2.Regexp, error) {
	t := translator{remaining: source, keepsUnsupported: true}
	text, _ := t.translateSequence()
	backtracker, err := regexp2.Compile(goOnlySyntax.ReplaceAllStringFunc(text+t.remaining, convertToECMAScript),
		regexp2.ECMAScript|regexp2.Unicode, regexp2.OptionMaxBacktrackingStackSize(-1)) // matchTimeout bounds the stack
	if err == nil {
		backtracker.MatchTimeout = matchTimeout
	}
	return backtracker, err
}

var goOnlySyntax = regexp.MustCompile(`\\x\{|\\[pP]\{\w+\}|\\.|\[:[a-z]+:\]`)

// convertToECMAScript converts an escape or a POSIX class from Go's syntax to ECMAScript's.
func convertToECMAScript(text string) string {
	switch {
	case text == `\x{`:
		return `\u{`
	case text == `\A`:
		return `(?<![^])`
	case text == `\z`:
		return `(?![^])`
	case text[0] == '[':
		class, err := syntax.Parse("["+text+"]", syntax.Perl)
		if err != nil {
			return text
		}
		var set strings.Builder
		for pair := range slices.Chunk(class.Rune, 2) {
			fmt.Fprintf(&set, `\u{%x}-\u{%x}`, pair[0], pair[1])
		}
		return set.String()
	case unicode.Scripts[strings.Trim(text[2:], "{}")] != nil:
		return text[:len(`\p{`)] + "Script=" + text[len(`\p{`):]
	}
	return text
}
