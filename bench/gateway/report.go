package main

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"math"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

type metrics struct {
	RequestsPerS float64 `json:"requests_per_s"`
	AddedP50     float64 `json:"added_ms_p50"`
	AddedP99     float64 `json:"added_ms_p99"`
	CPU          float64 `json:"cpu_ms_per_request"`
}

func computePercentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}

func toMilliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func (s *testedServer) computeMetrics(directServer *testedServer) metrics {
	computeAddedLatency := func(percent int) float64 {
		return toMilliseconds(computePercentile(s.serialLatencies, percent) - computePercentile(directServer.serialLatencies, percent))
	}
	return metrics{math.Round(computePercentile(s.requestRates, 50)), computeAddedLatency(50), computeAddedLatency(99),
		toMilliseconds(s.cpuTime / time.Duration(s.loadRequestCount))}
}

// selectBestMetrics returns the better value of each metric.
func selectBestMetrics(a, b metrics) metrics {
	return metrics{max(a.RequestsPerS, b.RequestsPerS), min(a.AddedP50, b.AddedP50), min(a.AddedP99, b.AddedP99), min(a.CPU, b.CPU)}
}

func printReport(servers []*testedServer, directServer *testedServer) error {
	metricsByServer := map[string]metrics{}
	fmt.Printf("The fake engine's own median latency is %.3f ms\n\n", toMilliseconds(computePercentile(directServer.serialLatencies, 50)))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(table, "side\trequests/s\tmin to max\tadded ms p50\tadded ms p99\tCPU ms/request\t") // Flush returns any error
	for _, s := range servers {
		f := s.computeMetrics(directServer)
		_, _ = fmt.Fprintf(table, "%s\t%.0f\t%.0f to %.0f\t%.3f\t%.3f\t%.3f\t\n", s.name, f.RequestsPerS, slices.Min(s.requestRates),
			slices.Max(s.requestRates), f.AddedP50, f.AddedP99, f.CPU)
		metricsByServer[s.name] = f
		if s.name == "portkey" || s.name == "litellm" {
			metricsByServer["peer"] = selectBestMetrics(f, cmp.Or(metricsByServer["peer"], f))
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if llamadaMetrics, ok := metricsByServer["ours"]; ok {
		if peer, ok := metricsByServer["peer"]; ok {
			fmt.Printf("\nWe have %.1f times the better peer's requests a second, and %.3f of its added median\n",
				llamadaMetrics.RequestsPerS/peer.RequestsPerS, llamadaMetrics.AddedP50/peer.AddedP50)
		}
		if bareProxyMetrics, ok := metricsByServer["floor"]; ok {
			fmt.Printf("We have %.2f of the floor's requests a second\n", llamadaMetrics.RequestsPerS/bareProxyMetrics.RequestsPerS)
		}
	}
	if err := json.MarshalWrite(os.Stdout, metricsByServer, json.Deterministic(true)); err != nil {
		return err
	}
	fmt.Println()
	return nil
}
