package local

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
)

// A decode step that takes longer than slowStepThreshold, as a very ambiguous grammar's may, is charged to its account.
const slowStepThreshold = 20 * time.Millisecond

// A decodeStep runs one sequence's decoder for one pass, on a goroutine of its own.
type decodeStep struct {
	sequence *sequence
	rows     logitRows
	passDone chan bool // receives whether the pass succeeded

	// Set by the step's goroutine.
	result   stepResult
	duration time.Duration
}

// run overlaps the masks with the pass, and then verifies the draft. It is for a sequence whose last step was fast.
func (step *decodeStep) run(results chan<- *decodeStep) {
	step.measureDuration(func() { step.sequence.decoder.precomputeMasks(step.rows.count) })
	step.finish(<-step.passDone, results)
}

// runThrottled replaces run for a slow sequence. An account runs one such step at a time, and while other accounts
// have requests, it idles as long as it computes, so that it takes at most half a core.
func (step *decodeStep) runThrottled(results chan<- *decodeStep, slot chan struct{}, accountCount *atomic.Int64) {
	isPassOK := <-step.passDone
	slot <- struct{}{}
	step.finish(isPassOK && step.sequence.ctx.Err() == nil, results)
	if accountCount.Load() > 1 {
		time.Sleep(step.duration)
	}
	<-slot
}

func (step *decodeStep) finish(shouldVerify bool, results chan<- *decodeStep) {
	if shouldVerify && step.result.err == nil {
		step.measureDuration(func() { step.result = step.sequence.decoder.verifyDraft(&step.rows) })
	} else if step.result.err == nil {
		step.result.err = errStepSkipped
	}
	results <- step
}

func (step *decodeStep) measureDuration(work func()) {
	start := time.Now()
	err := panics.Catch(func() error {
		work()
		return nil
	})
	if err != nil {
		step.result.err = err
	}
	step.duration += time.Since(start)
}

// logitRows gives a step temporary access to its rows of logits, which the backend overwrites in the next pass.
type logitRows struct {
	count int

	mu   sync.Mutex
	rows [][]float32 // nil once used
}

var rowBuffers = sync.Pool{New: func() any { return new([]float32) }}

// useRow calls use with a private copy of a row.
func (r *logitRows) useRow(index int, consumeRow func(logits []float32)) {
	buffer := rowBuffers.Get().(*[]float32)
	defer rowBuffers.Put(buffer)
	r.mu.Lock()
	*buffer, r.rows[index] = append((*buffer)[:0], r.rows[index]...), nil
	r.mu.Unlock()
	consumeRow(*buffer)
}

// detach copies the unused rows out of the backend's memory.
func (r *logitRows) detach() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, row := range r.rows {
		r.rows[i] = slices.Clone(row)
	}
}
