package api

import (
	"bytes"
	"crypto/rand"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// WithDeltaTemplate speeds up a streamer whose delta events within one part differ only in their text. It encodes one
// delta with a placeholder, and uses the result as a template for the others.
func WithDeltaTemplate(s Streamer) Streamer { return &templateStreamer{Streamer: s} }

type templateStreamer struct {
	Streamer
	segments [][]byte // the encoded delta, split at the placeholders
	text     string   // a field, so that encoding it by pointer does not allocate
}

var (
	placeholder       = rand.Text()
	quotedPlaceholder = jsonvalue.Marshal(placeholder)
)

func (s *templateStreamer) WriteEvent(out *Frames, event llamada.Event) {
	s.text = event.Part.Text
	if event.Kind != llamada.EventDelta || s.text == "" {
		s.segments = nil
		s.Streamer.WriteEvent(out, event)
		return
	}
	if s.segments == nil {
		var sample Frames
		event.Part.Text = placeholder
		s.Streamer.WriteEvent(&sample, event)
		s.segments = bytes.Split(sample.Bytes(), quotedPlaceholder)
	}
	for i, segment := range s.segments {
		if i > 0 {
			out.WriteJSON(&s.text)
		}
		out.Write(segment)
	}
}
