// Package sandbox runs JavaScript in a child process with no access to files, the network or other processes.
//
// The interpreter is C translated to Go, and so is not memory-safe. It never
// runs in the process that holds prompts and balances.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/fairqueue"
)

// Limits apply to each run.
type Limits struct {
	Timeout                  time.Duration
	MemoryBytes, OutputBytes int
}

// A Sandbox starts a guest process for each run. It is safe for concurrent use.
type Sandbox struct {
	Limits
	command   []string
	semaphore chan struct{}
	queue     *fairqueue.Queue // by account, so that a run waits for only a few runs of each other account
}

// maxQueuedRuns is the maximum number of queued and executing runs of one account.
const maxQueuedRuns = 4096

// New returns a sandbox, after a probe run verifies that command can confine itself on this host. The command must call guest.Main.
func New(ctx context.Context, command []string, limits Limits) (*Sandbox, error) {
	cpuCount := runtime.GOMAXPROCS(0)
	queue := &fairqueue.Queue{Capacity: maxQueuedRuns, Window: cpuCount}
	s := &Sandbox{Limits: limits, command: command, semaphore: make(chan struct{}, cpuCount), queue: queue}
	probe := *s
	probe.Timeout = time.Minute
	result, err := probe.Run(ctx, "", "6 * 7")
	if err == nil && result.Stdout != "42\n" {
		err = fmt.Errorf("code cannot be run here: %s", strings.TrimSpace(result.Stderr))
	}
	return s, err
}

// Run executes code in accountID's share of the queue. An error in the code, or an exceeded limit, is reported in the result.
func (s *Sandbox) Run(ctx context.Context, accountID, code string) (result api.Execution, err error) {
	ticket, err := s.queue.Enqueue(accountID)
	if err != nil {
		return result, errors.New("too many programs are waiting to run")
	}
	defer ticket.Release()
	if err := ticket.Wait(ctx, 1); err != nil {
		return result, err
	}
	select {
	case s.semaphore <- struct{}{}:
		defer func() { <-s.semaphore }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	timeoutCtx, cancel := context.WithTimeoutCause(ctx, s.Timeout, fmt.Errorf("it ran for more than %s", s.Timeout))
	defer cancel()
	runCtx, stop := context.WithCancelCause(timeoutCtx)
	defer stop(nil)
	stopOnOverflow := func() { stop(fmt.Errorf("it printed more than %d bytes", s.OutputBytes)) }
	stdout := &limitedBuffer{remainingBytes: s.OutputBytes, onOverflow: stopOnOverflow}
	stderr := &limitedBuffer{remainingBytes: s.OutputBytes / 4, onOverflow: stopOnOverflow}

	args := slices.Concat(s.command[1:], []string{strconv.Itoa(s.MemoryBytes), strconv.Itoa(int(s.Timeout/time.Second) + 1)})
	cmd := exec.CommandContext(runCtx, s.command[0], args...)
	cmd.Env, cmd.Dir = []string{"GOMAXPROCS=1", "GOTRACEBACK=none", "TZ=UTC"}, "/"
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(code), stdout, stderr
	_ = cmd.Run() // ProcessState, below, has the details
	if ctx.Err() != nil {
		return result, ctx.Err()
	} else if cmd.ProcessState == nil {
		return result, errors.New("the sandbox could not be started")
	}
	result = api.Execution{Stdout: stdout.text.String(), Stderr: stderr.text.String(), ReturnCode: cmd.ProcessState.ExitCode()}
	if cause := context.Cause(runCtx); cause != nil {
		result.Stderr, result.ReturnCode = result.Stderr+"The program was stopped: "+cause.Error(), 1
	} else if result.ReturnCode != 0 && result.ReturnCode != 1 { // the Go runtime's crash output is of no use to a model
		result.Stderr, result.ReturnCode = "The program was stopped: it ran out of memory or time, or crashed", 1
	}
	return result, nil
}

// A limitedBuffer keeps up to remainingBytes, and calls onOverflow when more are written.
type limitedBuffer struct {
	text           strings.Builder
	remainingBytes int
	onOverflow     func()
}

func (c *limitedBuffer) Write(p []byte) (int, error) {
	if len(p) > c.remainingBytes {
		c.onOverflow()
	}
	n, _ := c.text.Write(p[:min(len(p), c.remainingBytes)])
	c.remainingBytes -= n
	return len(p), nil
}
