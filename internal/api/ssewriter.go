package api

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/panics"
)

const (
	// startTimeout is how long an error can still become the response's HTTP status. After it the
	// response starts without the model's first event, since only a started response gets
	// heartbeats, and an engine may be silent for minutes over a queue and a long prompt.
	startTimeout = 5 * time.Second

	// heartbeatInterval prevents idle timeouts in proxies and clients during a
	// long prefill, or while a call is buffered for validation.
	heartbeatInterval = 10 * time.Second

	// maxBufferedBytes is the buffer size above which events are flushed synchronously.
	maxBufferedBytes = 32 << 10
)

// A Streamer encodes a turn as server-sent events. Its methods are never called concurrently.
type Streamer interface {
	WriteEvent(*Frames, llamada.Event)
	WriteError(*Frames, *llamada.Error)
	WriteHeartbeat(*Frames)
}

// Frames buffers the server-sent events that are sent in one write.
type Frames struct{ bytes.Buffer }

// WriteData appends an unnamed event.
func (f *Frames) WriteData(data any) {
	f.WriteString("data: ")
	f.WriteJSON(data)
	f.WriteString("\n\n")
}

// WriteNamedData appends a named event.
func (f *Frames) WriteNamedData(name string, data any) {
	f.WriteString("event: " + name + "\n")
	f.WriteData(data)
}

// WriteJSON appends a JSON value without event framing.
func (f *Frames) WriteJSON(data any) {
	jsonvalue.Write(&f.Buffer, data)
}

// framesPool reuses grown buffers between streams.
var framesPool = sync.Pool{New: func() any { return new(Frames) }}

// NewSSEEncoder returns an encoder that streams a turn, with a heartbeat after each heartbeatInterval
// of silence. If the turn has not started after startTimeout, the response starts with the
// model name that request has when the encoder is called.
func NewSSEEncoder(streamer Streamer, request *llamada.Request) Encoder {
	return func(w http.ResponseWriter, stream llamada.Stream) error {
		writer := newSSEWriter(w, streamer, request.Model)
		defer writer.close()
		for event, err := range stream {
			if err != nil {
				return writer.writeError(err)
			}
			if !writer.writeEvent(event) {
				return nil
			}
		}
		return writer.writeError(llamada.ErrTruncated)
	}
}

// An sseWriter flushes from a timer with zero delay. The timer runs when the turn
// blocks or a processor is idle, so events that are ready together share
// a system call, and no event is delayed until a later one.
type sseWriter struct {
	streamer Streamer
	model    string

	mu         sync.Mutex
	w          http.ResponseWriter // nil after close, or after the client disconnected
	frames     *Frames
	isStarted  bool
	isFinished bool
	lastFlush  time.Time
	timer      *time.Timer
	panicError error // recovered on the timer's goroutine
}

func newSSEWriter(w http.ResponseWriter, streamer Streamer, model string) *sseWriter {
	s := &sseWriter{streamer: streamer, model: model, w: w, frames: framesPool.Get().(*Frames), lastFlush: time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(startTimeout, s.handleTimer)
	return s
}

func (s *sseWriter) startResponse() {
	s.isStarted = true
	s.w.Header().Set("Content-Type", "text/event-stream")
	s.w.Header().Set("Cache-Control", "no-cache")
	s.w.Header().Set("X-Accel-Buffering", "no") // disables nginx's response buffering
}

// writeEvent buffers an event for sending, and reports whether the stream continues.
func (s *sseWriter) writeEvent(event llamada.Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.w == nil:
		return false
	case !s.isStarted:
		s.startResponse()
	case event.Kind == llamada.EventStart: // the timer has written the start event
		return true
	}
	wasEmpty := s.frames.Len() == 0
	s.isFinished = event.Kind == llamada.EventFinish
	s.streamer.WriteEvent(s.frames, event)
	if s.frames.Len() > maxBufferedBytes {
		s.flush()
	} else if wasEmpty && s.frames.Len() > 0 {
		s.timer.Reset(0)
	}
	return s.w != nil && !s.isFinished
}

// writeError ends a started response with err. If the response has not started, it returns err instead.
func (s *sseWriter) writeError(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFinished = true
	if !s.isStarted {
		s.w = nil
		return err
	}
	s.streamer.WriteError(s.frames, ToClientError(err))
	s.timer.Reset(0)
	return nil
}

func (s *sseWriter) handleTimer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return
	}
	s.panicError = panics.Catch(func() error {
		if !s.isStarted {
			s.startResponse()
			s.streamer.WriteEvent(s.frames, llamada.Event{Kind: llamada.EventStart, Model: s.model})
		} else if s.frames.Len() == 0 && !s.isFinished && time.Since(s.lastFlush) >= heartbeatInterval {
			s.streamer.WriteHeartbeat(s.frames)
		}
		if s.frames.Len() > 0 {
			s.flush()
		}
		return nil
	})
	if s.panicError != nil {
		s.w = nil
	}
}

func (s *sseWriter) flush() {
	if _, err := s.frames.WriteTo(s.w); err != nil || http.NewResponseController(s.w).Flush() != nil {
		s.w = nil
	}
	s.lastFlush = time.Now()
	s.timer.Reset(heartbeatInterval)
}

// close stops the timer, which must not outlive the handler, and re-raises a panic that the timer recovered.
func (s *sseWriter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer.Stop()
	if s.w != nil {
		_, _ = s.frames.WriteTo(s.w) // flushed when the handler returns; fails only if the client disconnected
	}
	s.w = nil
	s.frames.Reset()
	if s.frames.Cap() <= 2*maxBufferedBytes {
		framesPool.Put(s.frames)
	}
	if s.panicError != nil {
		panic(s.panicError)
	}
}
