package shape

import (
	"fmt"
	"regexp/syntax"
	"strings"
	"sync"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// Each expression matches only strings that the validator also accepts. A few rare valid forms are
// omitted, such as quoted e-mail addresses and leap seconds outside UTC.
const (
	leapYear    = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	yearPattern = `([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	datePattern = `(` + yearPattern + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear +
		`-02-29)`
	hourAndMinute   = `([01]\d|2[0-3]):[0-5]\d`
	fractionPattern = `(\.\d{1,18})?`
	timePattern     = `(` + hourAndMinute + `:[0-5]\d` + fractionPattern + `([Zz]|[+-]` + hourAndMinute + `)|23:59:60` + fractionPattern +
		`([Zz]|[+-]00:00))`
	durationValue = `\d{1,12}`
	durationTime  = `T(` + durationValue + `H(` + durationValue + `M(` + durationValue + `S)?)?|` + durationValue + `M(` + durationValue +
		`S)?|` + durationValue + `S)`
	durationPattern = `P((` + durationValue + `Y(` + durationValue + `M(` + durationValue + `D)?)?|` + durationValue + `M(` +
		durationValue +
		`D)?|` + durationValue + `D)(` + durationTime + `)?|` + durationTime + `|` + durationValue + `W)`

	hexPattern   = `[0-9A-Fa-f]`
	octetPattern = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4Pattern  = octetPattern + `(\.` + octetPattern + `){3}`

	// The additional characters of internationalized domain names.
	idnLetters = `\p{Ll}\p{Lo}`
	idnMarks   = `\p{Mn}\p{Mc}`

	percentEncoded = `%` + hexPattern + hexPattern
	uriChars       = `A-Za-z0-9._~!$&'()*+,;=\-`
	iriChars       = uriChars + `\x{a0}-\x{d7ff}\x{f900}-\x{fdcf}\x{fdf0}-\x{ffef}\x{10000}-\x{1fffd}\x{20000}-\x{2fffd}`
	pointerPattern = `(/([^/~]|~[01])*)*`
)

func buildHostnamePattern(letters, combiningMarks string) string {
	label := fmt.Sprintf(`[A-Za-z0-9%s]([A-Za-z0-9%[1]s%s-]{0,61}[A-Za-z0-9%[1]s%[2]s])?`, letters, combiningMarks)
	return label + `(\.` + label + `)*`
}

func newEmailFormat(letters, combiningMarks string) func() *dfa.DFA {
	atom := "[A-Za-z0-9!#$%&'*+/=?^_`{|}~" + letters + combiningMarks + "-]+"
	return compileLazily(atom+`(\.`+atom+`)*@`+buildHostnamePattern(letters, combiningMarks), `[^@]{1,64}@.*`)
}

// buildIPv6Pattern matches eight groups, where :: replaces at least one and an IPv4 address may replace the last two.
func buildIPv6Pattern() string {
	const group = hexPattern + `{1,4}`
	forms := []string{fmt.Sprintf(`(%s:){6}(%[1]s:%[1]s|%s)`, group, ipv4Pattern)}
	for before := range 8 {
		head, tail := ":", ""
		if before > 0 {
			head = fmt.Sprintf(`(%s:){%d}`, group, before)
		}
		if after := 7 - before; after >= 2 {
			tail = fmt.Sprintf(`((%s:){0,%d}%[1]s|(%[1]s:){0,%[3]d}%s)?`, group, after-1, after-2, ipv4Pattern)
		} else if after == 1 {
			tail = `(` + group + `)?`
		}
		forms = append(forms, head+":"+tail)
	}
	return `(` + strings.Join(forms, "|") + `)`
}

// buildURIPattern follows RFC 3986, with chars as the unreserved characters.
func buildURIPattern(chars string, allowsRelative bool) string {
	buildCharClass := func(extraChars string) string { return `([` + chars + extraChars + `]|` + percentEncoded + `)` }
	authority := `//(([` + uriChars + `:]|` + percentEncoded + `)*@)?([` + chars + `]*|\[` + buildIPv6Pattern() + `\])(:\d{0,5})?(/` +
		buildCharClass(":@/") + `*)?`
	absolutePath := `/(` + buildCharClass(":@") + buildCharClass(":@/") + `*)?`
	forms := `[A-Za-z][A-Za-z0-9+.-]*:(` + authority + `|` + absolutePath + `|` + buildCharClass(":@") + buildCharClass(":@/") + `*)?`
	if allowsRelative {
		forms += `|` + authority + `|` + absolutePath + `|(` + buildCharClass("@") + `+(/` + buildCharClass(":@/") + `*)?)?`
	}
	return `(` + forms + `)(\?` + buildCharClass(":@/?") + `*)?(#` + buildCharClass(":@/?") + `*)?`
}

// compileLazily returns a function that builds, on first use, the automaton of the strings that match all expressions.
func compileLazily(expressions ...string) func() *dfa.DFA {
	return sync.OnceValue(func() *dfa.DFA {
		text := dfa.AnyString
		for _, source := range expressions {
			expr, err := syntax.Parse(source, syntax.Perl)
			if err != nil {
				panic(err)
			}
			text = text.Intersect(dfa.NewUnlimitedBudget(), dfa.CompileAnchored(dfa.NewUnlimitedBudget(), expr))
		}
		return text
	})
}

var formats = map[string]struct {
	getAutomaton func() *dfa.DFA
	maxLength    int
}{
	"date":                  {compileLazily(datePattern), schema.Unbounded},
	"time":                  {compileLazily(timePattern), schema.Unbounded},
	"date-time":             {compileLazily(datePattern + `[Tt]` + timePattern), schema.Unbounded},
	"duration":              {compileLazily(durationPattern), schema.Unbounded},
	"uuid":                  {compileLazily(hexPattern + `{8}(-` + hexPattern + `{4}){3}-` + hexPattern + `{12}`), schema.Unbounded},
	"ipv4":                  {compileLazily(ipv4Pattern), schema.Unbounded},
	"ipv6":                  {compileLazily(buildIPv6Pattern()), schema.Unbounded},
	"hostname":              {compileLazily(buildHostnamePattern("", "")), 253},
	"idn-hostname":          {compileLazily(buildHostnamePattern(idnLetters, idnMarks)), 253},
	"email":                 {newEmailFormat("", ""), 254},
	"idn-email":             {newEmailFormat(idnLetters, idnMarks), 254},
	"uri":                   {compileLazily(buildURIPattern(uriChars, false)), schema.Unbounded},
	"uri-reference":         {compileLazily(buildURIPattern(uriChars, true)), schema.Unbounded},
	"iri":                   {compileLazily(buildURIPattern(iriChars, false)), schema.Unbounded},
	"iri-reference":         {compileLazily(buildURIPattern(iriChars, true)), schema.Unbounded},
	"uri-template":          {compileLazily(schema.URITemplate), schema.Unbounded},
	"json-pointer":          {compileLazily(pointerPattern), schema.Unbounded},
	"relative-json-pointer": {compileLazily(`(0|[1-9]\d*)(#|` + pointerPattern + `)`), schema.Unbounded},
}

// lookupFormat returns the automaton and length bounds of the format name, or nil if only the validator supports it.
func lookupFormat(name string) (*dfa.DFA, schema.Count) {
	f, found := formats[name]
	if !found {
		return nil, schema.AnyCount
	}
	return f.getAutomaton(), schema.Count{Max: f.maxLength}
}

// BuildFormats builds the automata of all formats, which are otherwise built on first use.
func BuildFormats() {
	for _, f := range formats {
		f.getAutomaton().Summaries()
	}
}
