package template

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
)

// FormatPythonJSON formats raw as chat templates do: with the separators ", " and ": ", and with non-ASCII characters and <>&
// unescaped. It preserves key order and the text of numbers.
func FormatPythonJSON(raw jsontext.Value) (string, error) {
	return reformatJSON(raw, parseVerbatimNumber)
}

// FormatRoundTripJSON is like FormatPythonJSON, but formats numbers as Python does after parsing them.
func FormatRoundTripJSON(raw jsontext.Value) (string, error) {
	return reformatJSON(raw, parsePythonNumber)
}

func reformatJSON(raw jsontext.Value, parseNumber func(string) value.Value) (string, error) {
	v, err := jsonConverter{convertKey: toValidUTF8, convertString: toValidUTF8, parseNumber: parseNumber}.parse(raw)
	if err != nil {
		return "", err
	}
	p := printer{printOptions: defaultJSONOptions}
	return p.format(v), p.err
}

// formatStr implements Python's str.
func formatStr(v value.Value) string {
	if v.Kind() == value.KindString || v.IsUndefined() {
		return v.String()
	}
	return formatRepr(v)
}

// formatRepr implements Python's repr.
func formatRepr(v value.Value) string {
	p := printer{printOptions: printOptions{itemSeparator: ", ", keySeparator: ": "}}
	return p.format(v)
}

// A printer writes values as Python's repr or json.dumps does.
type printer struct {
	printOptions
	out strings.Builder
	err error
}

type printOptions struct {
	isJSON                      bool
	itemSeparator, keySeparator string
	isIndented                  bool
	indent                      string
	sortKeys                    bool
	ensureASCII                 bool
}

var defaultJSONOptions = printOptions{isJSON: true, itemSeparator: ", ", keySeparator: ": "}

func (p *printer) format(v value.Value) string {
	p.writeValue(v, 0)
	return p.out.String()
}

var jsonKeywords = map[string]string{
	"None": "null", "True": "true", "False": "false", "inf": "Infinity", "-inf": "-Infinity", "nan": "NaN",
}

func (p *printer) writeValue(v value.Value, depth int) {
	switch kind := v.Kind(); {
	case kind == value.KindString:
		p.writeString(v.String())
	case kind == value.KindMap:
		keys := v.Iter()
		if p.sortKeys {
			slices.SortFunc(keys, func(a, b value.Value) int {
				return strings.Compare(removeSentinels(a.String()), removeSentinels(b.String()))
			})
		}
		p.writeMembers("{}", keys, depth, func(key value.Value) {
			p.writeString(key.String())
			p.out.WriteString(p.keySeparator)
			p.writeValue(v.GetItem(key), depth+1)
		})
	case kind == value.KindSeq || kind == value.KindIterable:
		p.writeMembers("[]", v.Iter(), depth, func(item value.Value) { p.writeValue(item, depth+1) })
	case kind == value.KindUndefined && p.isJSON:
		p.err = errors.New("tojson cannot encode an undefined value")
	default:
		p.writeScalar(v)
	}
}

func (p *printer) writeScalar(v value.Value) {
	text := v.String()
	if f, ok := v.Raw().(float64); ok {
		text = formatFloat(f)
	}
	if word, ok := jsonKeywords[text]; ok && p.isJSON {
		text = word
	}
	p.out.WriteString(text)
}

func (p *printer) writeMembers(brackets string, items []value.Value, depth int, writeItem func(value.Value)) {
	p.out.WriteByte(brackets[0])
	for i, item := range items {
		if i > 0 {
			p.out.WriteString(p.itemSeparator)
		}
		p.writeNewline(depth + 1)
		writeItem(item)
	}
	if len(items) > 0 {
		p.writeNewline(depth)
	}
	p.out.WriteByte(brackets[1])
}

func (p *printer) writeNewline(depth int) {
	if p.isIndented {
		p.out.WriteByte('\n')
		p.out.WriteString(strings.Repeat(p.indent, depth))
	}
}

func (p *printer) writeString(text string) {
	quote := '"'
	if !p.isJSON && (!strings.Contains(text, "'") || strings.Contains(text, `"`)) {
		quote = '\''
	}
	p.out.Grow(len(text) + len(`""`))
	p.out.WriteRune(quote)
	writtenOffset := 0
	for i, r := range text {
		if r == quote || r == '\\' || !p.isPrintable(r) {
			p.out.WriteString(text[writtenOffset:i])
			p.writeEscape(r)
			writtenOffset = i + len(string(r))
		}
	}
	p.out.WriteString(text[writtenOffset:])
	p.out.WriteRune(quote)
}

func (p *printer) isPrintable(r rune) bool {
	switch {
	case r >= ' ' && r <= '~' || isSentinel(r):
		return true
	case p.isJSON:
		return r > '~' && !p.ensureASCII
	default:
		return unicode.IsPrint(r)
	}
}

func (p *printer) writeEscape(r rune) {
	escapeIndex := strings.IndexRune("\"'\\\n\r\t\b\f", r)
	switch {
	case escapeIndex >= 0 && (p.isJSON || r != '\b' && r != '\f'):
		p.out.WriteByte('\\')
		p.out.WriteByte(`"'\nrtbf`[escapeIndex])
	case p.isJSON:
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&p.out, `\u%04x`, unit)
		}
	case r <= 0xFF:
		fmt.Fprintf(&p.out, `\x%02x`, r)
	case r <= 0xFFFF:
		fmt.Fprintf(&p.out, `\u%04x`, r)
	default:
		fmt.Fprintf(&p.out, `\U%08x`, r)
	}
}
