package check

import (
	"regexp"
	"strings"
)

// The parts of a list of options in prose.
const (
	quotedOption  = `(?:'[^'\n]{1,40}'|"[^"\n]{1,40}"|` + "`[^`\n]{1,40}`" + `|‘[^’\n]{1,40}’|“[^”\n]{1,40}”)`
	bareOption    = `[\pL\pN_][\pL\pN_+-]*`
	anyOption     = `(?:` + quotedOption + `|` + bareOption + `)`
	parenthetical = `(?:\s*\([^()]{1,60}\))?` // as in 'asc' (the default)
	separator     = `(?:\s*[,;|]\s*(?:(?:or|and)\s+)?|\s+(?:or|and)\s+|\s+/\s+)`
	sentenceEnd   = `\s*(?:[.;)\]\n]|$)`
)

// optionListPatterns match the ways in which a description lists options. The last group captures the list.
var optionListPatterns = []*regexp.Regexp{
	// One of: low, high
	regexp.MustCompile(`(?i)\b(?:one of(?: the following)?|either|(?:must|can|could|should) be|choose (?:from|between)|options|choices|` +
		`(?:possible|allowed|valid|accepted|supported|available) \w+)\b(?: are\b)?\s*:?\s*[\[({]?` +
		`((?:` + anyOption + parenthetical + separator + `)+` + anyOption + `)` + parenthetical + `\s*(?:[.;)\]}\n]|$)`),
	// 'low', 'medium' or 'high'
	regexp.MustCompile(`((?:` + quotedOption + parenthetical + `,\s*)*` + quotedOption + parenthetical + `,?\s+or\s+` + quotedOption + `)`),
	// Priority (low, medium, high)
	regexp.MustCompile(`[(:]\s*((?:` + anyOption + `,\s*){2,}(?:or\s+)?` + anyOption + `)` + sentenceEnd),
	// The priority is low, medium or high
	regexp.MustCompile(`(?:^|[(:]\s*|\b(?:is|are|be|of)\s+)((?:` + anyOption + `,\s*)+` + anyOption +
		`,?\s+or\s+` + anyOption + `)` + sentenceEnd),
	// Unit: celsius or fahrenheit
	regexp.MustCompile(`(?:^|[(:]\s*)(` + anyOption + `\s+or\s+` + anyOption + `)` + sentenceEnd),
	// low|high
	regexp.MustCompile(`((?:` + anyOption + `\s*\|\s*)+` + anyOption + `)`),
}

var (
	// openEndedPattern matches the words of a list that gives examples or formats, and not all values.
	openEndedPattern = regexp.MustCompile(`(?i)\be\.?g\b|\b(?:such as|like|examples?|for instance|include[sd]?|including|etc|similar|` +
		`in\b.*\bformat|separated|and so on|absolute or relative)\b|\.\.\.|…`)
	optionPattern = regexp.MustCompile(`(` + anyOption + `)` + parenthetical)
)

// findListedOptions returns the values that a description gives as the only choices
// for a string, or nil. It prefers a false negative to a false positive.
func findListedOptions(description string) []string {
	if openEndedPattern.MatchString(description) {
		return nil
	}
	for _, pattern := range optionListPatterns {
		match := pattern.FindStringSubmatch(description)
		if match == nil {
			continue
		}
		var options []string
		for _, option := range optionPattern.FindAllStringSubmatch(match[1], -1) {
			if word := option[1]; word != "or" && word != "and" {
				options = append(options, strings.Trim(word, "'\"`‘’“”"))
			}
		}
		return options
	}
	return nil
}
