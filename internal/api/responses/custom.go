package responses

import (
	"encoding/json/jsontext"
	"regexp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// applyCustomFormat represents a custom tool as a function with one string argument, since open models support only
// function calls.
func applyCustomFormat(decoded *llamada.Tool, format *api.Field) {
	input := api.Object{"type": "string"}
	if format.Get("type").ReadEnum("text", "grammar") == "grammar" {
		definition := format.Get("definition").Require().Text()
		if format.Get("syntax").Require().ReadEnum("lark", "regex") == "regex" {
			// An unmatched ) would close the wrapping group, and bypass the anchors.
			if hasUnmatchedParenthesis(definition) {
				format.Get("definition").Fail("invalid regular expression: unexpected )")
			}
			input["pattern"] = "^(?:" + definition + ")$"
		} else {
			decoded.Lark, input["description"] = definition, "Text in this Lark grammar:\n"+definition
		}
	}
	decoded.Parameters = jsonvalue.Marshal(api.Object{
		"type": "object", "properties": api.Object{llamada.TextArgument: input},
		"required": []string{llamada.TextArgument}, "additionalProperties": false,
	})
}

// hasUnmatchedParenthesis finds an unmatched ) without compiling the pattern, which the pipeline does within its
// budgets.
func hasUnmatchedParenthesis(pattern string) bool {
	depth, inClass := 0, false
	for i := 0; i < len(pattern) && depth >= 0; i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return depth < 0
}

func encodeTextArgument(text string) string {
	return string(jsonvalue.Marshal(api.Object{llamada.TextArgument: text}))
}

func decodeTextArgument(arguments string) string {
	return api.GetStringArgument(arguments, llamada.TextArgument)
}

var (
	argumentPrefix = regexp.MustCompile(`^\s*\{\s*"` + llamada.TextArgument + `"\s*:\s*"`)

	// completeCharacters stops before the string's end, an unfinished escape, or half of a surrogate pair.
	completeCharacters = regexp.MustCompile(`^(?:[^"\\]|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?:[^dD].|[dD][^89abAB])..)*`)
)

// An argumentUnquoter incrementally extracts a custom tool's text from its JSON arguments.
type argumentUnquoter struct {
	pending    string
	isInString bool
	emitted    strings.Builder
}

func (u *argumentUnquoter) decodeDelta(delta string) string {
	u.pending += delta
	if !u.isInString {
		prefix := argumentPrefix.FindString(u.pending)
		if prefix == "" {
			return ""
		}
		u.pending, u.isInString = u.pending[len(prefix):], true
	}
	complete := completeCharacters.FindString(u.pending)
	u.pending = u.pending[len(complete):]
	text, _ := jsontext.AppendUnquote(nil, `"`+complete+`"`) // a lone surrogate becomes U+FFFD
	start := u.emitted.Len()
	u.emitted.Write(text)
	return u.emitted.String()[start:]
}

// getRemainder returns the text in the complete arguments that decodeDelta has not returned.
func (u *argumentUnquoter) getRemainder(arguments string) string {
	return strings.TrimPrefix(decodeTextArgument(arguments), u.emitted.String())
}
