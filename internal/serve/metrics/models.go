package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/llamada/llamada/internal/engine"
)

// A Model holds the sources of one model's metrics, which are read at each scrape.
type Model struct {
	Name         string
	IsReady      func() bool // nil means always ready
	Engine       engine.LoadReporter
	InvalidCount *atomic.Int64
}

// SetModels replaces the models that are reported.
func (m *Metrics) SetModels(models []Model) { m.models.Store(&models) }

func newModelDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(namePrefix+name, help, []string{"model"}, nil)
}

var (
	upDesc                  = newModelDesc("model_up", "1 while the model can answer.")
	runningDesc             = newModelDesc("engine_running", "Requests that the engine is processing.")
	waitingDesc             = newModelDesc("engine_waiting", "Requests that are queued for the engine.")
	draftTokensDesc         = newModelDesc("draft_tokens_total", "Draft tokens proposed for speculative decoding.")
	acceptedDraftTokensDesc = newModelDesc("draft_hits_total", "Draft tokens that were accepted.")
	forwardPassesDesc       = newModelDesc("forward_passes_total", "Forward passes of the embedded or libllama engine.")
	forwardSecondsDesc      = newModelDesc("forward_seconds_total", "Time spent in those passes.")
	invalidCallsDesc        = newModelDesc("invalid_calls_total", "Calls and JSON answers that failed validation.")
)

type modelCollector struct{ *Metrics }

// Describe sends no descriptors, which makes this an unchecked collector, because the models change on a reload.
func (modelCollector) Describe(chan<- *prometheus.Desc) {}

func (c modelCollector) Collect(output chan<- prometheus.Metric) {
	for _, model := range *c.models.Load() {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64) {
			output <- prometheus.MustNewConstMetric(desc, kind, float64(value), model.Name)
		}
		load, ready := model.Engine.Load(), int64(0)
		if model.IsReady == nil || model.IsReady() {
			ready = 1
		}
		send(upDesc, prometheus.GaugeValue, ready)
		send(runningDesc, prometheus.GaugeValue, int64(load.Running))
		send(waitingDesc, prometheus.GaugeValue, int64(load.Waiting))
		send(draftTokensDesc, prometheus.CounterValue, load.DraftTokens)
		send(acceptedDraftTokensDesc, prometheus.CounterValue, load.AcceptedDraftTokens)
		send(forwardPassesDesc, prometheus.CounterValue, load.ForwardPasses)
		output <- prometheus.MustNewConstMetric(forwardSecondsDesc, prometheus.CounterValue, load.ForwardTime.Seconds(), model.Name)
		send(invalidCallsDesc, prometheus.CounterValue, model.InvalidCount.Load())
	}
}
