package main

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

type report struct {
	peerName                    string
	llamadaResults, peerResults engineResults
}

// An engineResults holds one engine's results. Its timings cover only the schemas that both engines pass.
type engineResults struct {
	Schemas         int     `json:"schemas"`
	Passing         int     `json:"passing"`
	Rejected        int     `json:"schemas_refused"`
	ValidRejected   int     `json:"valid_refused"`
	InvalidAccepted int     `json:"invalid_accepted"`
	MaskMean        float64 `json:"mask_us_mean"`
	MaskP50         float64 `json:"mask_us_p50"`
	MaskP99         float64 `json:"mask_us_p99"`
	MaskP999        float64 `json:"mask_us_p999"`
	CompileP50      float64 `json:"compile_us_p50"`
	CompileP99      float64 `json:"compile_us_p99"`

	maskTimes, compileTimes []float64
}

func (r *report) add(rec *record, llamadaOutcome outcome) {
	r.peerName = rec.Peer
	if isLlamadaPassing, isPeerPassing := r.llamadaResults.score(rec, llamadaOutcome), r.peerResults.score(rec,
		rec.Outcome); isLlamadaPassing && isPeerPassing {
		r.llamadaResults.addTimings(llamadaOutcome)
		r.peerResults.addTimings(rec.Outcome)
	}
}

func (s *engineResults) score(rec *record, o outcome) (isPassing bool) {
	s.Schemas++
	if !o.Compiled {
		s.Rejected++
		return false
	}
	isPassing = true
	for i, test := range rec.Tests {
		isPassing = isPassing && o.Accepted[i] == test.Valid
		if test.Valid && !o.validated[i] {
			s.ValidRejected++
		} else if !test.Valid && o.validated[i] {
			s.InvalidAccepted++
		}
	}
	if isPassing {
		s.Passing++
	}
	return isPassing
}

func (s *engineResults) addTimings(o outcome) {
	s.maskTimes, s.compileTimes = append(s.maskTimes, o.MaskUS...), append(s.compileTimes, o.CompileUS)
}

func (s *engineResults) summarize() {
	slices.Sort(s.maskTimes)
	slices.Sort(s.compileTimes)
	total := 0.0
	for _, microseconds := range s.maskTimes {
		total += microseconds
	}
	s.MaskMean = roundToHundredths(total / float64(max(1, len(s.maskTimes))))
	s.MaskP50, s.MaskP99, s.MaskP999 = computeQuantile(s.maskTimes, 0.5), computeQuantile(s.maskTimes,
		0.99), computeQuantile(s.maskTimes, 0.999)
	s.CompileP50, s.CompileP99 = computeQuantile(s.compileTimes, 0.5), computeQuantile(s.compileTimes, 0.99)
}

func computeQuantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return roundToHundredths(sorted[int(math.Ceil(q*float64(len(sorted))))-1])
}

func roundToHundredths(microseconds float64) float64 { return math.Round(microseconds*100) / 100 }

func (r *report) print(w io.Writer) error {
	r.llamadaResults.summarize()
	r.peerResults.summarize()
	var table strings.Builder
	printCounts := func(name string, llamadaOutcome, peer int) {
		fmt.Fprintf(&table, "%-28s %10d %18d\n", name, llamadaOutcome, peer)
	}
	printTimes := func(name string, llamadaOutcome, peer float64) {
		fmt.Fprintf(&table, "%-28s %10.1f %18.1f %7.1fx\n", name+", µs", llamadaOutcome, peer, peer/llamadaOutcome)
	}
	fmt.Fprintf(&table, "%-28s %10s %18s\n", "", "llamada", r.peerName)
	printCounts("schemas", r.llamadaResults.Schemas, r.peerResults.Schemas)
	printCounts("passing", r.llamadaResults.Passing, r.peerResults.Passing)
	printCounts("schemas refused", r.llamadaResults.Rejected, r.peerResults.Rejected)
	printCounts("valid instances refused", r.llamadaResults.ValidRejected, r.peerResults.ValidRejected)
	printCounts("invalid instances accepted", r.llamadaResults.InvalidAccepted, r.peerResults.InvalidAccepted)
	printCounts("schemas timed", len(r.llamadaResults.compileTimes), len(r.peerResults.compileTimes))
	printCounts("masks timed", len(r.llamadaResults.maskTimes), len(r.peerResults.maskTimes))
	printTimes("mask mean", r.llamadaResults.MaskMean, r.peerResults.MaskMean)
	printTimes("mask p50", r.llamadaResults.MaskP50, r.peerResults.MaskP50)
	printTimes("mask p99", r.llamadaResults.MaskP99, r.peerResults.MaskP99)
	printTimes("mask p99.9", r.llamadaResults.MaskP999, r.peerResults.MaskP999)
	printTimes("compile p50", r.llamadaResults.CompileP50, r.peerResults.CompileP50)
	printTimes("compile p99", r.llamadaResults.CompileP99, r.peerResults.CompileP99)
	summary, err := json.Marshal(map[string]engineResults{"ours": r.llamadaResults, "peer": r.peerResults}, json.Deterministic(true))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", &table, summary)
	return err
}
