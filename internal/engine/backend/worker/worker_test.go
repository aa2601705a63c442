//go:build linux || darwin

package worker

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

const (
	childArgument = "serve-test-backend"
	abortToken    = 999
	rowLength     = 8
)

type testOptions struct{ ShouldFail bool }

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != childArgument {
		os.Exit(m.Run())
	}
	if Serve(openTestBackend) != nil {
		os.Exit(1)
	}
}

// openTestBackend's info is the child's process ID.
func openTestBackend(options *testOptions) (backend.Backend, int, int, error) {
	if options.ShouldFail {
		fmt.Fprintln(os.Stderr, "a line of the library's log")
		return nil, 0, 0, errors.New("the model is corrupt")
	}
	model := &backendtest.PagedModel{ComputeLogits: func(history []token.ID, hash uint64) []float32 {
		if history[0] == abortToken {
			fmt.Fprintln(os.Stderr, "a secret")
			os.Exit(134)
		}
		return backendtest.GenerateRandomLogits(hash, rowLength)
	}}
	return cpu.New(model, cpu.CountPages(backendtest.CacheTokens), backendtest.CacheTTL), os.Getpid(), rowLength, nil
}

func startChild(t *testing.T, options testOptions) (*Backend, int, error) {
	return Start[int](t.Context(), []string{os.Args[0], childArgument}, options, slog.New(slog.NewTextHandler(t.Output(), nil)))
}

func TestContract(t *testing.T) {
	backendtest.Suite{Open: func(t *testing.T) backend.Backend {
		b, _, err := startChild(t, testOptions{})
		return testutil.Must(b, err)
	}}.Run(t)
}

func computePrompt(b *Backend, tokens ...token.ID) error {
	s, err := b.OpenSequence(backend.Prompt{Tokens: tokens})
	if err != nil {
		return err
	}
	if _, err := b.Forward([]backend.Input{{Sequence: s, Tokens: tokens, LogitIndexes: []int{len(tokens) - 1}}}); err != nil {
		return err
	}
	defer s.Release()
	return s.Commit(tokens)
}

func TestChildIsRestartedAfterItExits(t *testing.T) {
	b, pid, err := startChild(t, testOptions{})
	testutil.Must(0, err)
	defer b.Close()

	testutil.Must(0, syscall.Kill(pid, syscall.SIGKILL))
	testutil.WaitUntil(t, time.Minute, "the child to exit", b.process.hasExited)
	if err := computePrompt(b, 1, 2); err != nil {
		t.Errorf("after the idle child was killed, got %v, expected a restart", err)
	}
	err = computePrompt(b, abortToken)
	if !errors.Is(err, backend.ErrStateLost) || !strings.Contains(err.Error(), "134") || strings.Contains(err.Error(), "secret") {
		t.Errorf("an abort got %v, expected %v with the exit status and none of the child's output", err, backend.ErrStateLost)
	}
	b.Reset()
	if err := computePrompt(b, 3, 4); err != nil {
		t.Errorf("after the abort, got %v, expected a restart", err)
	}
}

func TestStartErrorHasTheChildsOutput(t *testing.T) {
	_, _, err := startChild(t, testOptions{ShouldFail: true})
	startErr, ok := errors.AsType[*StartError](err)
	if !ok || err.Error() != "the model is corrupt" || !strings.Contains(startErr.Output, "the library's log") {
		t.Errorf("got %#v, expected a StartError with the child's error and output", err)
	}
}
