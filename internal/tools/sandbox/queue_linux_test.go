package sandbox

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/tools/sandbox/sandboxtest"
)

func TestQueueIsFairBetweenAccounts(t *testing.T) {
	s, err := New(t.Context(), []string{sandboxtest.GetExecutable(t), "guest"},
		Limits{Timeout: time.Second, MemoryBytes: 32 << 20, OutputBytes: 100})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	runCount := 20 * runtime.GOMAXPROCS(0)
	for range runCount {
		group.Go(func() { _, _ = s.Run(ctx, "flood", "for (;;) {}") })
	}
	testutil.WaitUntil(t, time.Minute, "the first account's runs to be queued", func() bool { return s.queue.Len() >= runCount*9/10 })
	if _, err := s.Run(ctx, "other", "1"); err != nil || s.queue.Len() < runCount/2 {
		t.Errorf("got the error %v with %d runs of the first account queued, expected none with at least %d",
			err, s.queue.Len(), runCount/2)
	}
}
