package template

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/model/token"
)

// Rendered text does not record which parts came from the client. Before rendering, separatorSentinel is inserted wherever client
// text could form part of a control token, and it is removed after the prompt has been split into pieces. Both sentinels are
// Unicode noncharacters, which case mapping and trimming do not change.
const (
	separatorSentinel = "\uFDD0"
	escapeSentinel    = "\uFDD1"
)

// A sentinel that occurs in client text is escaped as one of these sequences.
const escapedSeparator, escapedEscape = escapeSentinel + "\uFDD2", escapeSentinel + escapeSentinel

var sentinelReplacer = strings.NewReplacer(separatorSentinel, "", escapedSeparator, separatorSentinel, escapedEscape, escapeSentinel)

// A sanitizer prevents client text from rendering as a control token.
type sanitizer struct {
	// markerFirstRunes holds each character that can start a marker. Each is followed by separatorSentinel in client text, so no
	// marker starts there, however the template concatenates, slices or changes the case of that text.
	markerFirstRunes string

	// markerSuffixes handles templates that start a marker and continue with a variable, as in '<' ~ key ~ '>'. It maps the
	// lowercase remainder of each such marker to true, and the proper prefixes of that remainder to false.
	markerSuffixes map[string]bool
}

// literalDelimiter matches the end of literal text in template source.
var literalDelimiter = regexp.MustCompile(`['"]|\s*\{[{%#]`)

func newSanitizer(tokenizer *token.Tokenizer, source string) *sanitizer {
	s := &sanitizer{markerSuffixes: map[string]bool{}}
	markers := tokenizer.ControlTokens()
	for _, marker := range markers {
		firstRune, _ := utf8.DecodeRuneInString(marker)
		if !strings.ContainsRune(separatorSentinel+escapeSentinel+s.markerFirstRunes, firstRune) {
			s.markerFirstRunes += string(firstRune)
		}
	}
	prefixes := s.findMarkerPrefixes(tokenizer.Split(source))
	for _, marker := range markers {
		for i := range marker {
			if prefixes[marker[:i]] {
				s.addMarkerSuffix(strings.ToLower(marker[i:]))
			}
		}
	}
	return s
}

// findMarkerPrefixes returns the literal strings in source that start with a rune of markerFirstRunes and end at a
// literalDelimiter.
func (s *sanitizer) findMarkerPrefixes(source []token.Piece) map[string]bool {
	prefixes := map[string]bool{}
	for _, piece := range source {
		if piece.IsControl {
			continue
		}
		for _, literal := range literalDelimiter.Split(piece.Text, -1) {
			for i, r := range literal {
				if strings.ContainsRune(s.markerFirstRunes, r) {
					prefixes[literal[i:]] = true
				}
			}
		}
	}
	return prefixes
}

func (s *sanitizer) addMarkerSuffix(suffix string) {
	for i := 1; i < len(suffix); i++ {
		if !s.markerSuffixes[suffix[:i]] {
			s.markerSuffixes[suffix[:i]] = false
		}
	}
	s.markerSuffixes[suffix] = true
}

// sanitizeKey is sanitize for an object key. It does not change the standard keys of a tool declaration, which templates look up.
func (s *sanitizer) sanitizeKey(key string) string {
	switch key {
	case "type", "function", "name", "description", "parameters", "properties", "required", "enum":
		return key
	default:
		return s.sanitize(key)
	}
}

// sanitize returns text with sentinels inserted, so that it cannot render as a control token.
func (s *sanitizer) sanitize(text string) string {
	text = strings.ReplaceAll(strings.ReplaceAll(toValidUTF8(text), escapeSentinel, escapedEscape), separatorSentinel, escapedSeparator)
	for _, firstRune := range s.markerFirstRunes {
		if strings.ContainsRune(text, firstRune) {
			text = strings.ReplaceAll(text, string(firstRune), string(firstRune)+separatorSentinel)
		}
	}
	if len(s.markerSuffixes) > 0 && s.continuesMarker(strings.TrimFunc(text, isSpace)) {
		start := len(text) - len(strings.TrimLeftFunc(text, isSpace))
		return text[:start] + separatorSentinel + text[start:]
	}
	return text
}

// toValidUTF8 is [strings.ToValidUTF8] with a fast path for valid input.
func toValidUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// continuesMarker reports whether text starts with a marker suffix, or is a prefix of one.
func (s *sanitizer) continuesMarker(text string) bool {
	for i, r := range text {
		isComplete, ok := s.markerSuffixes[strings.ToLower(text[:i+utf8.RuneLen(r)])]
		if isComplete || !ok {
			return isComplete
		}
	}
	return text != ""
}

// removeSentinels is the inverse of sanitize.
func removeSentinels(text string) string {
	if !strings.Contains(text, escapeSentinel) {
		return strings.ReplaceAll(text, separatorSentinel, "") // several times faster than a Replacer
	}
	return sentinelReplacer.Replace(text)
}

func isSentinel(r rune) bool { return r >= '\uFDD0' && r <= '\uFDD2' }
