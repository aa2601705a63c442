package main

import (
	"cmp"
	"fmt"
	"log"
	"slices"
)

// A measurement holds one side's results for a scenario.
type measurement struct {
	MS            float64 `json:"ms"`
	RequestCount  int     `json:"requests"`
	ForwardPasses int     `json:"forward_passes"`
	InputTokens   int     `json:"input_tokens"`
	CachedTokens  int     `json:"cached_tokens"`
	OutputTokens  int     `json:"output_tokens"`
	PeakMiB       int     `json:"peak_mib"`

	backendMS float64
}

func (m measurement) getMSPerToken() float64 { return m.MS / float64(max(m.OutputTokens, 1)) }

// A scenarioReport collects the measurements of scenarios.
type scenarioReport struct {
	rows             [][]any
	bySide           map[string]map[string]measurement // by the server's name, and then by the scenario's
	outsideBackendMS map[string]float64
	speedups         []speedup
}

func newScenarioReport() *scenarioReport {
	return &scenarioReport{
		rows: [][]any{{"", "", "ms", "requests", "passes", "tokens in", "cached", "out", "ms/token out", "peak MiB",
			"outside backend", "our speedup", "per token"}},
		bySide: map[string]map[string]measurement{}, outsideBackendMS: map[string]float64{},
	}
}

// addScenario also logs the result. Unless a server is named "peer", the fastest peer is reported under that name too.
func (r *scenarioReport) addScenario(sc scenario, servers []*server, measurements []measurement) {
	llamadaMeasurement := measurements[0]
	r.outsideBackendMS[sc.name] = (llamadaMeasurement.MS - llamadaMeasurement.backendMS) / float64(llamadaMeasurement.RequestCount)
	outsideBackend := fmt.Sprintf("%.1f ms/call", r.outsideBackendMS[sc.name])
	r.setMeasurement("peer", sc, slices.MinFunc(measurements[1:], func(a, b measurement) int { return cmp.Compare(a.MS, b.MS) }))
	line := sc.name
	for i, m := range measurements {
		r.setMeasurement(servers[i].name, sc, m)
		line += fmt.Sprintf(" | %s %.0f ms, %d passes", servers[i].name, m.MS, m.ForwardPasses)
		row := []any{"", servers[i].name, int(m.MS), m.RequestCount, m.ForwardPasses, m.InputTokens, m.CachedTokens, m.OutputTokens,
			fmt.Sprintf("%.2f", m.getMSPerToken()), m.PeakMiB}
		if i == 0 {
			row[0] = sc.name
			row = append(row, outsideBackend, "", "")
		} else {
			row = append(row, "", fmt.Sprintf("%.2fx", m.MS/llamadaMeasurement.MS),
				fmt.Sprintf("%.2fx", m.getMSPerToken()/llamadaMeasurement.getMSPerToken()))
		}
		r.rows = append(r.rows, row)
	}
	peer := r.bySide["peer"][sc.name]
	result := speedup{sc.name, peer.MS / llamadaMeasurement.MS}
	if sc.isPerToken {
		result = speedup{sc.name + ", per token", peer.getMSPerToken() / llamadaMeasurement.getMSPerToken()}
	}
	r.speedups = append(r.speedups, result)
	log.Printf("%s | speedup %.2fx, %s outside the backend", line, result.Ratio, outsideBackend)
}

func (r *scenarioReport) setMeasurement(side string, sc scenario, m measurement) {
	if r.bySide[side] == nil {
		r.bySide[side] = map[string]measurement{}
	}
	r.bySide[side][sc.name] = m
}

func (r *scenarioReport) printResults(title string) {
	summary := object{"speedups": r.speedups, outsideBackendKey: r.outsideBackendMS}
	for side, measurements := range r.bySide {
		summary[side] = measurements
	}
	printReport(title, r.rows, summary)
}
