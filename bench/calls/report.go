package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// caseTotals are one side's results for the cases. Times, passes and tokens cover the cases that expect a call and that no side failed.
type caseTotals struct {
	CaseCount        int     `json:"cases"`
	ValidCount       int     `json:"valid"`
	CorrectCount     int     `json:"correct"`
	FailedCount      int     `json:"failed"`
	TimedCount       int     `json:"timed"`
	WarmMS           float64 `json:"warm_ms_total"`
	ColdMS           float64 `json:"cold_ms_total"`
	ForwardPasses    int     `json:"forward_passes"` // of the warm requests
	PromptTokens     int     `json:"prompt_tokens"`
	WarmCachedTokens int     `json:"warm_cached_tokens"`
	ColdCachedTokens int     `json:"cold_cached_tokens"`
	WarmOutputTokens int     `json:"warm_output_tokens"`
	ColdOutputTokens int     `json:"cold_output_tokens"`
	PeakMiB          int     `json:"peak_mib"`

	warmBackendMS float64
}

// addResults adds each side's result for one case to its totals.
func addResults(sideTotals []caseTotals, results []caseResult) {
	hasFailed := func(r caseResult) bool { return r.Cold.Failed || r.Warm.Failed }
	isTimed := results[0].Cold.ExpectsCall && !slices.ContainsFunc(results, hasFailed)
	for i, r := range results {
		t := &sideTotals[i]
		t.CaseCount++
		t.CorrectCount += boolToInt(r.Cold.Correct)
		t.ValidCount += boolToInt(!hasFailed(r) && r.Cold.Valid && r.Warm.InvalidReason == "")
		t.FailedCount += boolToInt(hasFailed(r))
		if isTimed {
			t.TimedCount++
			t.PromptTokens += r.Cold.InputTokens
			t.WarmMS += r.Warm.Milliseconds
			t.ColdMS += r.Cold.Milliseconds
			t.ForwardPasses += r.WarmCounters.ForwardPasses
			t.warmBackendMS += r.WarmCounters.BackendMS
			t.WarmCachedTokens += r.Warm.CachedTokens
			t.ColdCachedTokens += r.Cold.CachedTokens
			t.WarmOutputTokens += r.Warm.OutputTokens
			t.ColdOutputTokens += r.Cold.OutputTokens
		}
	}
}

func boolToInt(value bool) int {
	if value {
		return 1
	}
	return 0
}

// A speedup is the peer's time divided by ours.
type speedup struct {
	Name  string  `json:"name"`
	Ratio float64 `json:"times"`
}

// outsideBackendKey is the JSON key of our latency for a request, less the time of its forward passes.
const outsideBackendKey = "ours_outside_backend_ms_per_call"

func printTotals(servers []*server, sideTotals []caseTotals) {
	summary, llamadaTotals, peer := object{}, sideTotals[0], sideTotals[1]
	outsideBackendMS := (llamadaTotals.WarmMS - llamadaTotals.warmBackendMS) / float64(max(llamadaTotals.TimedCount, 1))
	rows := [][]any{{"", "cases", "valid", "correct", "failed", "timed", "warm ms", "cold ms", "warm passes", "tokens in",
		"cached warm/cold", "out warm/cold", "peak MiB", "outside backend", "our speedup warm/cold/passes"}}
	for i, t := range sideTotals {
		t.PeakMiB = servers[i].peakMiB
		summary[servers[i].name] = t
		row := []any{servers[i].name, t.CaseCount, t.ValidCount, t.CorrectCount, t.FailedCount, t.TimedCount, int(t.WarmMS), int(t.ColdMS),
			t.ForwardPasses, t.PromptTokens, fmt.Sprint(t.WarmCachedTokens, "/", t.ColdCachedTokens),
			fmt.Sprint(t.WarmOutputTokens, "/", t.ColdOutputTokens), t.PeakMiB}
		if i == 0 {
			row = append(row, fmt.Sprintf("%.1f ms/call", outsideBackendMS), "")
		} else if t.TimedCount > 0 {
			passRatio := float64(t.ForwardPasses) / float64(llamadaTotals.ForwardPasses)
			row = append(row, "", fmt.Sprintf("%.2fx/%.2fx/%.2fx", t.WarmMS/llamadaTotals.WarmMS, t.ColdMS/llamadaTotals.ColdMS, passRatio))
		}
		rows = append(rows, row)
	}
	if llamadaTotals.TimedCount > 0 {
		summary["speedups"] = []speedup{{"tool calls, warm", peer.WarmMS / llamadaTotals.WarmMS},
			{"tool calls, cold", peer.ColdMS / llamadaTotals.ColdMS}}
		summary[outsideBackendKey] = outsideBackendMS
	}
	printReport(formatModelTitle(), rows, summary)
}

func formatModelTitle() string {
	return fmt.Sprintf("%s, %s engine, %d bits, %d threads", *modelSource, *engineName, *bitCount, *threadCount)
}

// printReport prints a table, and then summary as one line of JSON.
func printReport(title string, rows [][]any, summary object) {
	fmt.Printf("%s\n\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(table, cell, "\t")
		}
		_, _ = fmt.Fprintln(table)
	}
	_ = table.Flush() // errors on standard output are ignored, as with Printf
	fmt.Printf("\n%s\n", jsonvalue.Marshal(summary))
}
