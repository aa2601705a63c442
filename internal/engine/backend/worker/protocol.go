// Package worker runs a backend in a child process, so that an abort or a driver fault fails only the requests in flight.
// Calls are sent as gob messages over pipes, and logits through shared memory.
package worker

import (
	"errors"
	"os"
	"slices"
	"time"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// The child's file descriptors. Libraries may print to standard output, so the protocol does not use it.
const (
	requestFD = 3 + iota
	responseFD
	logitsFD
)

// A handshake is the child's first message, after it has loaded the model or failed to.
type handshake[Options, Info any] struct {
	Options   Options // with the defaults that the child chose, which a restart must keep
	Info      Info
	Limits    backend.Limits
	RowLength int
	Error     string
}

type method int

const (
	methodOpenSequence method = iota
	methodReserve
	methodCommit
	methodRelease
	methodForward
	methodExpireCache
	methodReset
)

// A methodCall is one method call. The parent sends a list of them, and gets the response to the last, or to the first that fails.
type methodCall struct {
	Method     method
	SequenceID int
	Prompt     backend.Prompt
	TokenCount int
	Tokens     []token.ID // for methodCommit, those after the committed ones
	Inputs     []wireInput
	Now        time.Time
}

type wireInput struct {
	SequenceID   int
	Tokens       []token.ID
	LogitIndexes []int
}

type response struct {
	Sequences  []sequenceState // of those that the call may have changed
	IsReserved bool
	NextExpiry time.Time

	Error         string
	SentinelIndex int // 1 + the index in sentinels of the error that it wraps, or 0
}

type sequenceState struct{ ID, Length, NextCheckpoint int }

var sentinels = []error{backend.ErrCacheFull, backend.ErrStateLost}

func (r *response) setError(err error) {
	if err != nil {
		r.Error = err.Error()
		r.SentinelIndex = 1 + slices.IndexFunc(sentinels, func(sentinel error) bool { return errors.Is(err, sentinel) })
	}
}

func (r *response) decodeError() error {
	switch {
	case r.Error == "":
		return nil
	case r.SentinelIndex == 0:
		return errors.New(r.Error)
	}
	return &childError{r.Error, sentinels[r.SentinelIndex-1]}
}

type childError struct {
	message  string
	sentinel error
}

func (e *childError) Error() string { return e.message }
func (e *childError) Unwrap() error { return e.sentinel }

// mapLogits maps the shared memory, and divides it into rows.
func mapLogits(file *os.File, rowCount, rowLength int) (mmap.MMap, [][]float32, error) {
	memory, err := mmap.MapRegion(file, 4*rowCount*rowLength, mmap.RDWR, 0, 0)
	if err != nil {
		return nil, nil, err
	}
	values := unsafe.Slice((*float32)(unsafe.Pointer(&memory[0])), rowCount*rowLength)
	return memory, slices.Collect(slices.Chunk(values, rowLength)), nil
}
