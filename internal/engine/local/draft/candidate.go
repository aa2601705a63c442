package draft

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A candidateValue is a substring of the last turn that looks like the value of an argument.
type candidateValue struct {
	kind       candidateKind
	start, end int
	text       string
	normalized string // as a program would write it, if that differs: 0.05 for 5%

	previousWords []string // up to three, in lower case
	nextWord      string
}

type candidateKind int

const (
	kindQuotation candidateKind = iota
	kindDate
	kindIdentifier // an ID, a path or an address
	kindNumber
	kindProperName
)

const monthPattern = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*`

var (
	numberWords      = strings.Fields("two three four five six seven eight nine ten")
	exponentBySuffix = map[string]string{"%": "e-2", " percent": "e-2", " thousand": "e3", " million": "e6", " billion": "e9"}
	ordinalOrComma   = regexp.MustCompile(`(\d)(?:st|nd|rd|th)|,`)

	// The capture groups are in the order of the kinds.
	candidatePattern = regexp.MustCompile(
		`\B['"“‘]([^'"“”‘’\n]{1,60})['"”’]\B` +
			`|((?:` + monthPattern + ` \d\d?\w{0,2}|\d\d?\w{0,2} ` + monthPattern + `),? \d{4})` +
			`|(\d+(?:[-:/]\d+){2,}|\d+:\d+|\B/[\w./-]*\w|\b[A-Za-z]+(?:[-.]?\d|[_/@.]\w)(?:[\w./@-]*\w)?)` +
			`|((?:\B-)?(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?(?:e-?\d+)?|\b(?:` + strings.Join(numberWords, "|") + `)\b)` +
			`|(\p{Lu}\pL+(?:(?: of| the)? \p{Lu}\pL*)*)`)
)

func findCandidateValues(turn string) (candidates []candidateValue) {
	previousEnd := 0
	for _, groups := range candidatePattern.FindAllStringSubmatchIndex(turn, maxCandidates) {
		var c candidateValue
		for groups = groups[2:]; groups[0] < 0; groups = groups[2:] {
			c.kind++
		}
		c.start, c.end = groups[0], groups[1]
		if c.kind == kindProperName && isAtSentenceStart(turn[:c.start]) {
			_, rest, _ := strings.Cut(turn[c.start:c.end], " ")
			c.start = c.end - len(strings.TrimLeft(rest, "ofthe "))
		}
		c.text = turn[c.start:c.end]
		isExponent := c.kind == kindNumber && strings.HasSuffix(turn[:c.start], "^")
		if isExponent || c.kind == kindProperName && len(c.text) < 2 {
			continue
		}
		c.normalizeText(turn[c.end:])
		c.previousWords, c.nextWord = findAdjacentWords(turn[previousEnd:c.start], turn[c.end:])
		previousEnd = c.end
		candidates = append(candidates, c)
	}
	return candidates
}

func isAtSentenceStart(precedingText string) bool {
	precedingText = strings.TrimRight(precedingText, ` "`)
	return precedingText == "" || strings.ContainsAny(precedingText[len(precedingText)-1:], ".?!\n")
}

// normalizeText writes a number in digits, and sets normalized. after is the text that follows c.
func (c *candidateValue) normalizeText(followingText string) {
	switch c.kind {
	case kindNumber:
		c.text = strings.ReplaceAll(c.text, ",", "")
		if i := slices.Index(numberWords, c.text); i >= 0 {
			c.text = strconv.Itoa(i + 2)
		}
		for suffix, exponent := range exponentBySuffix {
			if !strings.HasPrefix(followingText, suffix) {
				continue
			}
			if number, err := strconv.ParseFloat(c.text+exponent, 64); err == nil {
				c.normalized = strconv.FormatFloat(number, 'f', -1, 64)
			}
		}
	case kindDate:
		for _, layout := range []string{"January 2 2006", "2 January 2006", "Jan 2 2006", "2 Jan 2006"} {
			if date, err := time.Parse(layout, ordinalOrComma.ReplaceAllString(c.text, "$1")); err == nil {
				c.normalized = date.Format(time.DateOnly)
			}
		}
	default:
	}
}

// findAdjacentWords returns the last three words of before and the first of after, in lower case.
func findAdjacentWords(precedingText, followingText string) (previousWords []string, nextWord string) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \n'\"=:(-", r) }
	previousWords = strings.FieldsFunc(strings.ToLower(precedingText), isSeparator)
	for word := range strings.FieldsFuncSeq(followingText, isSeparator) {
		nextWord = strings.ToLower(strings.TrimRight(word, ".,?;"))
		break
	}
	return previousWords[max(0, len(previousWords)-3):], nextWord
}

// hasSameContext reports whether two candidates have the same adjacent words, as the cities in "fly to Oslo, then fly to Lima" do.
func (c *candidateValue) hasSameContext(other *candidateValue) bool {
	a, b := c.previousWords, other.previousWords
	hasSamePrevious := len(a) > 1 && len(b) > 1 && slices.Equal(a[len(a)-2:], b[len(b)-2:])
	return hasSamePrevious || len(c.nextWord) > 2 && c.nextWord == other.nextWord
}
