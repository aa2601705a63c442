package admission

import (
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

func newPrepareFunc(schema *toolset.Schema) func() (*toolset.Set, error) {
	return func() (*toolset.Set, error) {
		return &toolset.Set{Schemas: map[*toolset.Schema]bool{schema: true}}, nil
	}
}

func TestSchemaMemoryOfAnAccountIsBounded(t *testing.T) {
	var limiter Limiter
	var releaseFuncs []func()
	acquireSchema := func(account string, schema *toolset.Schema) error {
		release, err := limiter.Acquire(t.Context(), account, newPrepareFunc(schema))
		if err == nil {
			releaseFuncs = append(releaseFuncs, release)
		}
		return err
	}
	newSchema := func() *toolset.Schema { return &toolset.Schema{SizeBytes: toolset.MaxCompiledBytes} }
	shared := newSchema()
	err := errors.Join(
		acquireSchema("a", shared), acquireSchema("a", shared), acquireSchema("a", shared), acquireSchema("a", newSchema()),
		acquireSchema("b", newSchema()))
	if err != nil {
		t.Fatal(err)
	}
	err = acquireSchema("a", newSchema())
	if actual, ok := errors.AsType[*llamada.Error](err); !ok || actual.Kind != llamada.KindRateLimited {
		t.Errorf("a third schema: got %v, expected KindRateLimited", err)
	}
	for _, release := range releaseFuncs {
		release()
	}
	if len(limiter.refCounts)+len(limiter.bytesByAccount) > 0 {
		t.Errorf("got %v and %v after release, expected empty maps", limiter.refCounts, limiter.bytesByAccount)
	}
}

func TestSlowPreparationsDelayOnlyTheirAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		var startedCount atomic.Int64
		releaseSignal, window := make(chan struct{}), int64(maxPreparationsPerCPU*runtime.GOMAXPROCS(0))
		for range 3 * window {
			go func() {
				_, _ = limiter.Acquire(t.Context(), "slow", func() (*toolset.Set, error) {
					startedCount.Add(1)
					<-releaseSignal
					return nil, errors.New("rejected")
				})
			}()
		}
		synctest.Wait()
		if _, err := limiter.Acquire(t.Context(), "other", newPrepareFunc(&toolset.Schema{})); err != nil || startedCount.Load() != window {
			t.Errorf("got %v with %d preparations started, expected no error with %d", err, startedCount.Load(), window)
		}
		close(releaseSignal)
		synctest.Wait()
		if startedCount.Load() != 3*window || limiter.queue.Len() > 0 {
			t.Errorf("got %d preparations and %d tickets, expected %d and 0", startedCount.Load(), limiter.queue.Len(), 3*window)
		}
	})
}
