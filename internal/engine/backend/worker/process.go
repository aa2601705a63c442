package worker

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/edsrzf/mmap-go"

	"github.com/llamada/llamada/internal/base/tailbuffer"
	"github.com/llamada/llamada/internal/engine/backend"
)

// callTimeout detects a hung driver. It is far above the time of a pass of a large model on a slow CPU.
const callTimeout = 10 * time.Minute

// A process is one run of the child.
type process struct {
	cancel  context.CancelFunc
	exited  chan struct{}
	exitErr error // set before exited is closed

	requestPipe, responsePipe *os.File
	requests                  *gob.Encoder
	responses                 *gob.Decoder

	limits backend.Limits
	memory mmap.MMap
	rows   [][]float32
}

// startProcess returns once the child has opened its backend. Canceling ctx kills the child.
func startProcess[Info, Options any](ctx context.Context, command []string, options *Options) (_ *process, info Info, err error) {
	logitsFile, err := createSharedMemory()
	if err != nil {
		return nil, info, err
	}
	defer logitsFile.Close()
	var output tailbuffer.Buffer
	p, err := spawnProcess(ctx, command, logitsFile, &output)
	if err != nil {
		return nil, info, err
	}
	var reply handshake[Options, Info]
	err = cmp.Or(p.requests.Encode(options), p.responses.Decode(&reply))
	switch {
	case err != nil:
		p.stop()
		err = fmt.Errorf("the worker process ended (%w)", p.exitErr)
	case reply.Error != "":
		err = errors.New(reply.Error)
	default:
		p.limits, *options = reply.Limits, reply.Options
		p.memory, p.rows, err = mapLogits(logitsFile, p.limits.MaxLogitRows, reply.RowLength)
	}
	if err != nil {
		p.stop()
		return nil, info, &StartError{err, output.String()}
	}
	output.DiscardAll() // from now on it may quote a request
	return p, reply.Info, nil
}

// A StartError reports that the child could not open its backend.
type StartError struct {
	Cause  error
	Output string // the end of what the child printed
}

func (e *StartError) Error() string { return e.Cause.Error() }

func spawnProcess(ctx context.Context, command []string, logitsFile *os.File, output *tailbuffer.Buffer) (*process, error) {
	childRequests, requestPipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childRequests.Close()
	responsePipe, childResponses, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requestPipe.Close())
	}
	defer childResponses.Close()

	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.ExtraFiles = []*os.File{childRequests, childResponses, logitsFile}
	cmd.Env = append(os.Environ(), "GGML_NO_BACKTRACE=1") // or a failed assertion starts a debugger
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, time.Second
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, errors.Join(err, requestPipe.Close(), responsePipe.Close())
	}
	p := &process{
		cancel: cancel, exited: make(chan struct{}), requestPipe: requestPipe, responsePipe: responsePipe,
		requests: gob.NewEncoder(requestPipe), responses: gob.NewDecoder(responsePipe),
	}
	go func() {
		p.exitErr = cmp.Or(cmd.Wait(), errors.New("exit status 0"))
		close(p.exited)
	}()
	return p, nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// sendCalls returns the child's response. If the child does not answer, it is stopped and the error is [backend.ErrStateLost].
func (p *process) sendCalls(calls []methodCall) (r response, err error) {
	err = cmp.Or(p.responsePipe.SetReadDeadline(time.Now().Add(callTimeout)), p.requests.Encode(calls))
	if err == nil {
		err = p.responses.Decode(&r)
	}
	if err != nil {
		p.stop()
		return r, fmt.Errorf("%w: the worker process ended (%w)", backend.ErrStateLost, p.exitErr)
	}
	return r, r.decodeError()
}

// stop kills the child, and waits for it. The logits stay mapped.
func (p *process) stop() {
	p.cancel()
	<-p.exited
	_, _ = p.requestPipe.Close(), p.responsePipe.Close()
}
