package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// derivedProperties lists the binary properties that Unicode defines as unions of others.
var derivedProperties = map[string][]*unicode.RangeTable{
	"Alphabetic": {unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.Other_Lowercase, unicode.Other_Uppercase},
	"Lowercase":  {unicode.Ll, unicode.Other_Lowercase},
	"Uppercase":  {unicode.Lu, unicode.Other_Uppercase},
	"ID_Start":   {unicode.L, unicode.Nl, unicode.Other_ID_Start},
	"ID_Continue": {unicode.L, unicode.Nl, unicode.Other_ID_Start, unicode.Mn, unicode.Mc, unicode.Nd, unicode.Pc,
		unicode.Other_ID_Continue},
}

var bracketOrEscape = regexp.MustCompile(`(?s)\\([pP])\{(?:\w+=)?(\w+)\}|\\.|\[:[a-z]+:\]|[\[\]]|\{,\d+\}`)

// maxExpandedLength bounds the length of a pattern after its properties are expanded.
const maxExpandedLength = 4 * maxPatternLength

// normalizePattern expands binary properties such as \p{Emoji} to ranges, since neither engine supports them all.
// It also abbreviates categories and scripts to the form that both support, and rewrites Python's {,n} as {0,n}.
func normalizePattern(source string) string {
	if !strings.Contains(source, `\p{`) && !strings.Contains(source, `\P{`) && !strings.Contains(source, "{,") {
		return source
	}
	inClass, size := false, 0
	return bracketOrEscape.ReplaceAllStringFunc(source, func(text string) string {
		m := bracketOrEscape.FindStringSubmatch(text)
		if text[0] == '{' && !inClass {
			return "{0" + text[1:]
		}
		if m[1] == "" || size > maxExpandedLength {
			inClass = text == "[" || inClass && text != "]"
			return text
		}
		ranges := lookupBinaryProperty(m[2])
		if ranges == nil {
			return `\` + m[1] + "{" + cmp.Or(unicode.CategoryAliases[m[2]], m[2]) + "}"
		}
		if m[1] == "P" {
			ranges = complementRanges(ranges)
		}
		var set strings.Builder
		for _, r := range ranges {
			fmt.Fprintf(&set, `\u{%x}-\u{%x}`, r[0], r[1])
		}
		size += set.Len()
		if inClass {
			return set.String()
		}
		return "[" + set.String() + "]"
	})
}

// lookupBinaryProperty returns the sorted ranges of the property name, or nil.
func lookupBinaryProperty(name string) (ranges [][2]rune) {
	for pair := range slices.Chunk(emojiProperties[name], 2) {
		ranges = append(ranges, [2]rune(pair))
	}
	tables := derivedProperties[name]
	if table := unicode.Properties[name]; table != nil {
		tables = []*unicode.RangeTable{table}
	}
	addRange := func(lo, hi, stride rune) {
		for ; stride > 1 && lo < hi; lo += stride {
			ranges = append(ranges, [2]rune{lo, lo})
		}
		ranges = append(ranges, [2]rune{lo, hi})
	}
	for _, table := range tables {
		for _, r := range table.R16 {
			addRange(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
		for _, r := range table.R32 {
			addRange(rune(r.Lo), rune(r.Hi), rune(r.Stride))
		}
	}
	slices.SortFunc(ranges, func(a, b [2]rune) int { return cmp.Compare(a[0], b[0]) })
	return ranges
}

func complementRanges(ranges [][2]rune) (complement [][2]rune) {
	next := rune(0)
	for _, r := range ranges {
		if r[0] > next {
			complement = append(complement, [2]rune{next, r[0] - 1})
		}
		next = max(next, r[1]+1)
	}
	if next <= unicode.MaxRune {
		complement = append(complement, [2]rune{next, unicode.MaxRune})
	}
	return complement
}
