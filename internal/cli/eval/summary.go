package eval

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A Summary is the outcome of a run.
type Summary struct {
	Totals
	Categories map[string]Totals `json:"categories"`
	Results    []Result          `json:"results"`
}

// Totals aggregate results. The latencies exclude failed requests.
type Totals struct {
	Cases        int     `json:"cases"`
	Correct      int     `json:"correct"`
	Valid        int     `json:"valid"`
	Failed       int     `json:"failed"`
	InputTokens  int     `json:"input_tokens"`
	CachedTokens int     `json:"cached_tokens"`
	OutputTokens int     `json:"output_tokens"`
	TotalMS      float64 `json:"ms_total"`
	MedianMS     float64 `json:"ms_p50"`
	P95MS        float64 `json:"ms_p95"`
}

// Summarize aggregates results, overall and by category.
func Summarize(results []Result) Summary {
	groups := map[string][]Result{}
	for _, r := range results {
		groups[r.Category] = append(groups[r.Category], r)
	}
	s := Summary{Totals: computeTotals(results), Categories: map[string]Totals{}, Results: results}
	for category, group := range groups {
		s.Categories[category] = computeTotals(group)
	}
	return s
}

func computeTotals(results []Result) Totals {
	t := Totals{Cases: len(results)}
	var latencies []float64
	for _, r := range results {
		if r.Failed {
			t.Failed++
			continue
		}
		if r.Correct {
			t.Correct++
		}
		if r.Valid {
			t.Valid++
		}
		t.InputTokens += r.InputTokens
		t.CachedTokens += r.CachedTokens
		t.OutputTokens += r.OutputTokens
		t.TotalMS += r.Milliseconds
		latencies = append(latencies, r.Milliseconds)
	}
	slices.Sort(latencies)
	t.MedianMS, t.P95MS = getPercentile(latencies, 50), getPercentile(latencies, 95)
	return t
}

// getPercentile uses the nearest-rank method.
func getPercentile(sorted []float64, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*percent+99)/100-1]
}

// Print writes the incorrect and invalid results, and then a table of totals.
func (s Summary) Print(w io.Writer) error {
	var output strings.Builder
	for _, r := range s.Results {
		if !r.Correct || !r.Valid {
			output.WriteString(r.formatDetails())
		}
	}
	table := tabwriter.NewWriter(&output, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "category\tcases\tcorrect\tvalid\tfailed\tp50 ms\tp95 ms\ttokens in\tcached\ttokens out")
	for _, category := range slices.Sorted(maps.Keys(s.Categories)) {
		_, _ = io.WriteString(table, s.Categories[category].formatRow(sanitizeLine(category)))
	}
	_, _ = io.WriteString(table, s.formatRow("total"))
	_ = table.Flush() // a Builder does not fail
	_, err := io.WriteString(w, output.String())
	return err
}

func (t Totals) formatRow(name string) string {
	formatPercentage := func(n int) string { return fmt.Sprintf("%d (%.0f%%)", n, 100*float64(n)/float64(max(t.Cases, 1))) }
	return fmt.Sprintf("%s\t%d\t%s\t%s\t%d\t%.0f\t%.0f\t%d\t%d\t%d\n",
		name, t.Cases, formatPercentage(t.Correct), formatPercentage(t.Valid), t.Failed,
		t.MedianMS, t.P95MS, t.InputTokens, t.CachedTokens, t.OutputTokens)
}

func (r Result) formatDetails() string {
	text := sanitizeLine(r.ID) + "\n"
	addLine := func(label, detail string) {
		if detail != "" {
			text += fmt.Sprintf("  %-8s %.300s\n", label, sanitizeLine(detail))
		}
	}
	addLine("wrong", r.WrongReason)
	addLine("invalid", r.InvalidReason)
	addLine("said", r.Text)
	for _, call := range r.Calls {
		addLine("called", call.Tool+" "+call.Arguments)
	}
	if r.FinishReason == "length" {
		addLine("cut off", "at the token limit")
	}
	return text + "\n"
}

// sanitizeLine replaces control characters with spaces, so that a model's text cannot inject terminal escapes.
func sanitizeLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsControl(r) || r == ' ' }), " ")
}
