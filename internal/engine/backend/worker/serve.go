package worker

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// Serve is the child's main function. It opens a backend whose rows have rowLength logits, and serves it until the parent exits.
func Serve[Options, Info any](open func(*Options) (b backend.Backend, info Info, rowLength int, err error)) error {
	runtime.LockOSThread() // OpenMP and GPU drivers keep state for each thread
	// The parent gets these signals too, and keeps its requests running.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if err := disableCoreDumps(); err != nil {
		return err
	}
	requests, responses := gob.NewDecoder(os.NewFile(requestFD, "requests")), gob.NewEncoder(os.NewFile(responseFD, "responses"))
	var options Options
	if err := requests.Decode(&options); err != nil {
		return err
	}
	b, info, rowLength, err := open(&options)
	s := &server{backend: b, sequences: map[int]*serverSequence{}}
	if err == nil {
		err = s.mapLogits(rowLength)
	}
	if err != nil {
		return errors.Join(err, responses.Encode(handshake[Options, Info]{Error: err.Error()}))
	}
	err = responses.Encode(handshake[Options, Info]{Options: options, Info: info, Limits: b.Limits(), RowLength: rowLength})
	for err == nil {
		var calls []methodCall
		if err = requests.Decode(&calls); err == nil {
			err = responses.Encode(s.runCalls(calls))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type server struct {
	backend      backend.Backend
	sequences    map[int]*serverSequence
	sharedRows   [][]float32
	usedRowCount int
}

type serverSequence struct {
	backend.Sequence
	tokens []token.ID // begins with the committed ones
}

func (s *server) mapLogits(rowLength int) error {
	file, rowCount := os.NewFile(logitsFD, "logits"), s.backend.Limits().MaxLogitRows
	err := file.Truncate(int64(4 * rowCount * rowLength))
	if err == nil {
		_, s.sharedRows, err = mapLogits(file, rowCount, rowLength)
	}
	return err
}

func (s *server) runCalls(calls []methodCall) (r response) {
	for _, c := range calls {
		r = response{}
		var err error
		panicErr := panics.Catch(func() error {
			err = s.runCall(c, &r)
			return nil
		})
		if panicErr != nil {
			err = errors.Join(backend.ErrStateLost, panicErr)
		}
		if err != nil {
			r.setError(err)
			break
		}
	}
	return r
}

func (s *server) runCall(c methodCall, r *response) (err error) {
	sequence := s.sequences[c.SequenceID]
	switch c.Method {
	case methodOpenSequence:
		openedSequence, err := s.backend.OpenSequence(c.Prompt)
		if err != nil {
			return err
		}
		s.sequences[c.SequenceID] = &serverSequence{openedSequence, c.Prompt.Tokens}
		s.reportState(c.SequenceID, r)
	case methodReserve:
		r.IsReserved = sequence.Reserve(c.TokenCount)
	case methodCommit:
		sequence.tokens = append(sequence.tokens[:sequence.Length()], c.Tokens...)
		err = sequence.Commit(sequence.tokens)
		s.reportState(c.SequenceID, r)
	case methodRelease:
		sequence.Release()
		clear(sequence.tokens)
		delete(s.sequences, c.SequenceID)
	case methodForward:
		err = s.runForward(c.Inputs, r)
	case methodExpireCache:
		r.NextExpiry = s.backend.ExpireCache(c.Now)
		if r.NextExpiry.IsZero() {
			s.clearLogits()
		}
	case methodReset:
		clear(s.sequences)
		s.backend.Reset()
	}
	return err
}

func (s *server) reportState(id int, r *response) {
	r.Sequences = append(r.Sequences, sequenceState{id, s.sequences[id].Length(), s.sequences[id].NextCheckpoint()})
}

func (s *server) runForward(wireInputs []wireInput, r *response) error {
	inputs := make([]backend.Input, len(wireInputs))
	for i, in := range wireInputs {
		inputs[i] = backend.Input{Sequence: s.sequences[in.SequenceID].Sequence, Tokens: in.Tokens, LogitIndexes: in.LogitIndexes}
	}
	rows, err := s.backend.Forward(inputs)
	for _, in := range wireInputs {
		s.reportState(in.SequenceID, r)
	}
	// A row is about half a megabyte, and one thread would take longer to copy a draft's rows than a GPU takes to compute them.
	const rowsPerThread = 4
	var copies sync.WaitGroup
	for start := 0; start < len(rows); start += rowsPerThread {
		copyRows := func() {
			for i := start; i < min(start+rowsPerThread, len(rows)); i++ {
				copy(s.sharedRows[i], rows[i])
			}
		}
		if start+rowsPerThread < len(rows) {
			copies.Go(copyRows)
		} else {
			copyRows()
		}
	}
	copies.Wait()
	s.usedRowCount = max(s.usedRowCount, len(rows))
	return err
}

// clearLogits erases the last outputs' logits once no sequence is left.
func (s *server) clearLogits() {
	if len(s.sequences) == 0 {
		for _, row := range s.sharedRows[:s.usedRowCount] {
			clear(row)
		}
		s.usedRowCount = 0
	}
}
