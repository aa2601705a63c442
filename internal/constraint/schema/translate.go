package schema

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A translator rewrites an ECMAScript pattern in Go's syntax.
// It replaces each unsupported construct with one that matches a superset.
type translator struct {
	remaining      string
	repeatLimit    int
	isDotAll       bool
	depth          int
	isApproximate  bool
	rangeCharCount int // the number of characters in class ranges, up to maxCasedRune

	// keepsUnsupported preserves the constructs that Go does not support, for the backtracker.
	keepsUnsupported bool
}

type translation struct {
	text      string
	isNegated bool
}

const (
	maxRepeat     = 1000 // Go's limit on a repetition count
	maxGroupDepth = 200
	maxCasedRune  = 0x1e943

	// Character class contents, without the brackets.
	allCharacters      = `\x00-\x{10ffff}`
	spaceCharacters    = `\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	nonSpaceCharacters = `\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

var (
	repeatSyntax    = regexp.MustCompile(`^\{(\d+)(,(\d*))?\}`)
	groupSyntax     = regexp.MustCompile(`^\?(<?[=!]|P?<[^>]*>|[a-zA-Z-]*[:)])`)
	codePointSyntax = regexp.MustCompile(`^(?:u([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})` +
		`|u([[:xdigit:]]{4})|[ux]\{([[:xdigit:]]{1,6})\}|x([[:xdigit:]]{2}))`)
	propertySyntax      = regexp.MustCompile(`^([pP])(?:\{([^}]*)\}|([A-Z]))`)
	backreferenceSyntax = regexp.MustCompile(`^(?:[1-9]\d*|k<[^>]*>)`)
	posixSyntax         = regexp.MustCompile(`^\[:[a-z]+:\]`)
)

func (t *translator) consumePrefix(prefix string) bool {
	rest, found := strings.CutPrefix(t.remaining, prefix)
	t.remaining = rest
	return found
}

func (t *translator) consumeMatch(re *regexp.Regexp) []string {
	m := re.FindStringSubmatch(t.remaining)
	if m != nil {
		t.remaining = t.remaining[len(m[0]):]
	}
	return m
}

func (t *translator) consumeChar() string {
	_, size := utf8.DecodeRuneInString(t.remaining)
	char := t.remaining[:size]
	t.remaining = t.remaining[size:]
	return char
}

// translate returns the pattern's clauses. A lookahead directly after the leading ^
// is a condition on the entire string, so it becomes a separate clause.
func (t *translator) translate() []translation {
	var clauses []translation
	anchor := ""
	if t.consumePrefix("^") {
		anchor = "^"
		for strings.HasPrefix(t.remaining, "(?=") || strings.HasPrefix(t.remaining, "(?!") {
			lookahead := translator{remaining: t.remaining[3:], repeatLimit: t.repeatLimit}
			text, _ := lookahead.translateSequence()
			if !lookahead.consumePrefix(")") || lookahead.isApproximate || startsWithAny(lookahead.remaining, "*?{") {
				break
			}
			clauses = append(clauses, translation{"^(?:" + text + ")", t.remaining[2] == '!'})
			t.remaining = lookahead.remaining
		}
	}
	text, hasAlternatives := t.translateSequence()
	if hasAlternatives && clauses != nil {
		clauses, t.isApproximate = nil, true
	}
	return append(clauses, translation{text: anchor + text + t.remaining}) // an unmatched ) remains, so that syntax.Parse rejects it
}

// translateSequence translates up to the end of the current group, and reports whether it has alternatives.
func (t *translator) translateSequence() (text string, hasAlternatives bool) {
	var out strings.Builder
	for t.remaining != "" && t.remaining[0] != ')' {
		if t.remaining[0] == '{' {
			out.WriteString(t.translateRepeat())
			continue
		}
		switch char := t.consumeChar(); {
		case char == `\`:
			out.WriteString(t.translateEscape())
		case char == "[":
			out.WriteString(t.translateClass())
		case char == "(":
			out.WriteString(t.translateGroup())
		case char == "." && !t.isDotAll:
			out.WriteString(`[^\n\r\x{2028}\x{2029}]`)
		case char == "]" || char == "}":
			out.WriteString(`\` + char)
		default:
			hasAlternatives = hasAlternatives || char == "|"
			out.WriteString(char)
		}
	}
	return out.String(), hasAlternatives
}

func (t *translator) translateRepeat() string {
	m := t.consumeMatch(repeatSyntax)
	if m == nil {
		return `\` + t.consumeChar()
	}
	minCount, _ := strconv.Atoi(m[1])
	maxCount, _ := strconv.Atoi(m[3])
	if t.keepsUnsupported || max(minCount, maxCount) <= t.repeatLimit {
		return m[0]
	}
	t.isApproximate = true
	if minCount == 0 {
		return "*"
	}
	return "+"
}

func (t *translator) translateGroup() string {
	if t.depth == maxGroupDepth {
		t.remaining = ""
		return "(" // unbalanced, so that syntax.Parse rejects it
	}
	opening, closing, isLookaround := "(?:", ")", false
	if t.keepsUnsupported {
		opening = "("
	}
	if strings.HasPrefix(t.remaining, "?") {
		switch m := t.consumeMatch(groupSyntax); {
		case m == nil:
			opening = "("
		case t.keepsUnsupported && strings.ContainsAny(m[1], "=!>"): // a lookaround can be repeated only inside a group
			opening, closing = "(?:(?"+strings.TrimPrefix(m[1], "P"), "))"
		case strings.HasSuffix(m[1], "=") || strings.HasSuffix(m[1], "!"):
			isLookaround = true
		case !strings.HasSuffix(m[1], ">"):
			opening = "(" + m[0]
			t.isDotAll = t.isDotAll || strings.Contains(m[1], "s")
			if strings.HasSuffix(opening, ")") {
				return opening
			}
		}
	}
	t.depth++
	text, _ := t.translateSequence()
	t.depth--
	if !t.consumePrefix(")") {
		return opening + text
	}
	if isLookaround {
		t.isApproximate, text = true, ""
	}
	return opening + text + closing
}

func (t *translator) translateClass() string {
	switch {
	case t.consumePrefix("]"):
		return "[^" + allCharacters + "]"
	case t.consumePrefix("^]"):
		return "[" + allCharacters + "]"
	}
	var out strings.Builder
	out.WriteByte('[')
	if t.consumePrefix("^") {
		out.WriteByte('^')
	}
	for t.remaining != "" && t.remaining[0] != ']' {
		firstAtom, isSet := t.translateClassAtom()
		out.WriteString(firstAtom)
		if len(t.remaining) > 1 && t.remaining[0] == '-' && t.remaining[1] != ']' {
			t.consumeChar()
			lastAtom, isLastSet := t.translateClassAtom()
			if isSet || isLastSet { // a hyphen next to a class escape is a literal
				out.WriteByte('\\')
			} else {
				t.rangeCharCount += max(0, min(parseCodePoint(lastAtom), maxCasedRune)-parseCodePoint(firstAtom))
			}
			out.WriteString("-" + lastAtom)
		}
	}
	return out.String() + t.consumeChar()
}

func (t *translator) translateClassAtom() (text string, isSet bool) {
	if t.remaining[0] == '[' {
		if m := t.consumeMatch(posixSyntax); m != nil {
			return m[0], true
		}
	}
	switch char := t.consumeChar(); char {
	case `\`:
		return t.translateCharacterEscape()
	case "[", "-":
		return `\` + char, false
	default:
		return char, false
	}
}

// translateEscape translates the text after a backslash outside a class.
func (t *translator) translateEscape() string {
	switch {
	case t.remaining == "":
		return `\`
	case startsWithAny(t.remaining, "bBAz"):
		return `\` + t.consumeChar()
	case t.consumePrefix("Z"):
		return `\z`
	case t.keepsUnsupported && backreferenceSyntax.MatchString(t.remaining):
		return `(?:\` + t.consumeMatch(backreferenceSyntax)[0] + ")"
	case t.consumeMatch(backreferenceSyntax) != nil:
		t.isApproximate = true
		return "(?:[" + allCharacters + "]*)"
	}
	text, isSet := t.translateCharacterEscape()
	if isSet {
		return "[" + text + "]"
	}
	return text
}

// translateCharacterEscape translates an escape that denotes a character or a character class.
func (t *translator) translateCharacterEscape() (text string, isSet bool) {
	if startsWithAny(t.remaining, "ux") {
		if m := t.consumeMatch(codePointSyntax); m != nil {
			parseHex := func(digits string) rune {
				n, _ := strconv.ParseInt(digits, 16, 32)
				return rune(n)
			}
			if m[1] != "" {
				return formatCodePoint(utf16.DecodeRune(parseHex(m[1]), parseHex(m[2]))), false
			}
			return formatCodePoint(parseHex(m[3] + m[4] + m[5])), false
		}
	}
	if m := t.consumeMatch(propertySyntax); m != nil {
		return `\` + m[1] + "{" + m[2] + m[3] + "}", true
	}
	switch char := t.consumeChar(); char {
	case "s":
		return spaceCharacters, true
	case "S":
		t.rangeCharCount += maxCasedRune
		return nonSpaceCharacters, true
	case "d", "D", "w", "W":
		return `\` + char, true
	case "f", "n", "r", "t", "v", "":
		return `\` + char, false
	case "b":
		return formatCodePoint('\b'), false
	case "0":
		return formatCodePoint(0), false
	case "c":
		letter, _ := utf8.DecodeRuneInString(t.consumeChar())
		return formatCodePoint(letter % 32), false
	default:
		r, _ := utf8.DecodeRuneInString(char)
		return formatCodePoint(r), false
	}
}

func formatCodePoint(r rune) string { return fmt.Sprintf(`\x{%x}`, r) }

// parseCodePoint returns the code point of a translated character. An escape such as \n is approximated by its letter.
func parseCodePoint(text string) int {
	if digits, ok := strings.CutPrefix(text, `\x{`); ok {
		n, _ := strconv.ParseInt(strings.TrimSuffix(digits, "}"), 16, 32)
		return int(n)
	}
	r, _ := utf8.DecodeLastRuneInString(text)
	return int(r)
}

func startsWithAny(text, chars string) bool {
	return text != "" && strings.IndexByte(chars, text[0]) >= 0
}
