package bnf_test

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// A sampler generates a random string of a grammar. It stops after maxSteps.
type sampler struct {
	*rand.Rand
	text      strings.Builder
	stepCount int
}

type expression func(*sampler)

type rules map[string]expression

const maxSteps = 5000

func (r rules) sample(random *rand.Rand) (string, bool) {
	d := &sampler{Rand: random}
	r["root"](d)
	return d.text.String(), d.stepCount < maxSteps
}

var lexeme = regexp.MustCompile(`"(\\.|[^"\\])*"|\[(\\.|[^\]\\])*\]|\{\d+,\d*\}|\w+|\S`)

func parseRules(t *testing.T, gbnf string) rules {
	r := rules{}
	for line := range strings.Lines(gbnf) {
		name, body, _ := strings.Cut(line, " ::= ")
		lexemes := lexeme.FindAllString(body, -1)
		if r[name] != nil || len(lexemes) == 0 {
			t.Fatalf("the rule %s is empty or defined twice, expected one non-empty definition", name)
		}
		r[name] = r.parseAlternatives(&lexemes)
	}
	return r
}

func (r rules) parseAlternatives(lexemes *[]string) expression {
	options := [][]expression{nil}
	for len(*lexemes) > 0 {
		next, last := (*lexemes)[0], &options[len(options)-1]
		*lexemes = (*lexemes)[1:]
		if next == ")" {
			break
		}
		switch next[0] {
		case '|':
			options = append(options, nil)
		case '(':
			*last = append(*last, r.parseAlternatives(lexemes))
		case '"':
			text := testutil.Must(strconv.Unquote(next))
			*last = append(*last, func(d *sampler) { d.text.WriteString(text) })
		case '[':
			*last = append(*last, parseClass(next))
		case '?', '{':
			(*last)[len(*last)-1] = parseRepetition((*last)[len(*last)-1], strings.Replace(next, "?", "{0,1}", 1))
		default:
			*last = append(*last, func(d *sampler) { r[next](d) })
		}
	}
	return func(d *sampler) {
		d.stepCount++
		if d.stepCount < maxSteps {
			for _, part := range options[d.IntN(len(options))] {
				part(d)
			}
		}
	}
}

func parseRepetition(item expression, bounds string) expression {
	from, to, _ := strings.Cut(strings.Trim(bounds, "{}"), ",")
	minCount := testutil.Must(strconv.Atoi(from))
	maxCount, err := strconv.Atoi(to)
	if err != nil || maxCount > minCount+3 {
		maxCount = minCount + 3
	}
	return func(d *sampler) {
		for range minCount + d.IntN(maxCount-minCount+1) {
			item(d)
		}
	}
}

var longEscape = regexp.MustCompile(`\\\\|\\[uU][0-9a-f]{4}(?:[0-9a-f]{4})?`)

// parseClass returns an expression that samples from class, using Go's regexp to test membership.
func parseClass(class string) expression {
	var samples []rune
	pattern := longEscape.ReplaceAllStringFunc(class, func(escape string) string {
		if escape == `\\` {
			return escape
		}
		digits := map[byte]int{'u': 4, 'U': 8}[escape[1]]
		samples = append(samples, rune(testutil.Must(strconv.ParseInt(escape[2:2+digits], 16, 32))))
		return `\x{` + escape[2:2+digits] + `}` + escape[2+digits:]
	})
	var chars []string
	return func(d *sampler) {
		if chars == nil {
			for r := range rune(128) {
				samples = append(samples, r)
			}
			chars = regexp.MustCompile(pattern).FindAllString(string(samples)+"é🌊", -1)
		}
		d.text.WriteString(chars[d.IntN(len(chars))])
	}
}
