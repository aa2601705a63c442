package check

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Report holds the findings for one file.
type Report struct {
	Tools    int       `json:"tools"`
	Errors   int       `json:"errors"`
	Warnings int       `json:"warnings"`
	Notes    int       `json:"notes"`
	Findings []Finding `json:"findings"`
	Cost     *Cost     `json:"cost,omitzero"`
}

// A Level is the severity of a Finding.
type Level string

// The levels of a Finding.
const (
	Error   Level = "error"   // the server rejects the tool
	Warning Level = "warning" // the server accepts it, but calls may be less accurate or slower, or OpenAI would reject it
	Note    Level = "note"    // informational, such as a strict-mode violation in a tool that does not request strict mode
)

// A Finding is one lint diagnostic.
type Finding struct {
	Level   Level  `json:"level"`
	Rule    string `json:"rule"`
	Line    int    `json:"line,omitzero"` // where the tool begins
	Tool    string `json:"tool,omitzero"`
	Path    string `json:"path,omitzero"` // a JSON pointer into the tool's schema
	Message string `json:"message"`
}

func (r *Report) addFinding(f Finding) {
	r.Findings = append(r.Findings, f)
	switch f.Level {
	case Error:
		r.Errors++
	case Warning:
		r.Warnings++
	case Note:
		r.Notes++
	}
}

// Print writes the report as text, with FILE:LINE locations.
func (r *Report) Print(w io.Writer, file string) error {
	var lines []string
	for _, f := range r.Findings {
		location := file
		if f.Line > 0 {
			location += ":" + strconv.Itoa(f.Line)
		}
		parts := []string{location, string(f.Level), strings.TrimSpace(f.Tool + " " + f.Path), f.Message + " [" + f.Rule + "]"}
		lines = append(lines, strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
	}
	lines = append(lines, fmt.Sprintf("%s: %s, %s, %s.",
		formatCount(r.Tools, "tool"), formatCount(r.Errors, "error"), formatCount(r.Warnings, "warning"), formatCount(r.Notes, "note")))
	if r.Cost != nil {
		lines = append(lines, r.Cost.formatLines()...)
	}
	for i, line := range lines {
		lines[i] = strings.Map(replaceControl, line)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

func (c *Cost) formatLines() []string {
	const maxListedTools = 10
	lines := []string{fmt.Sprintf("The definitions add %d prompt tokens to each step, and %d to a loop of %s.",
		c.PerStep, c.PerLoop, formatCount(c.Steps, "step"))}
	largest := slices.SortedStableFunc(slices.Values(c.Tools), func(a, b ToolCost) int { return cmp.Compare(b.Tokens, a.Tokens) })
	remainingTokens := c.PerStep
	for _, tool := range largest[:min(len(largest), maxListedTools)] {
		lines = append(lines, fmt.Sprintf("%8d  %s", tool.Tokens, tool.Name))
		remainingTokens -= tool.Tokens
	}
	label := "the model's instructions for tools"
	if len(largest) > maxListedTools {
		label = formatCount(len(largest)-maxListedTools, "other tool") + ", and " + label
	}
	return append(lines, fmt.Sprintf("%8d  %s", remainingTokens, label))
}

// replaceControl replaces a control character, so that a name in an untrusted file cannot inject terminal escapes.
func replaceControl(r rune) rune {
	if unicode.IsControl(r) {
		return unicode.ReplacementChar
	}
	return r
}

func formatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
