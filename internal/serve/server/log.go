package server

import (
	"bytes"
	"io"
	"log"
	"log/slog"
	"regexp"
)

// quotedStringPattern also matches a string whose closing quote was truncated.
var quotedStringPattern = regexp.MustCompile(`(?s)"(\\.|[^"\\])*"?`)

// NewLog returns the server's logger. This module's errors quote no request, but a library's may quote
// an engine's response, so quoted strings are redacted from errors. It also disables
// the standard logger, to which libraries write such text.
func NewLog(w io.Writer, asJSON bool) *slog.Logger {
	log.SetOutput(io.Discard)
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if _, isError := attr.Value.Any().(error); isError || attr.Key == "cause" {
			return slog.String(attr.Key, quotedStringPattern.ReplaceAllString(attr.Value.String(), "[...]"))
		}
		return attr
	}}
	if asJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// NewConnectionLog returns the log for an [http.Server]. It keeps only accept errors,
// because the other lines contain the client's address.
func NewConnectionLog(logger *slog.Logger) *log.Logger {
	return log.New(acceptErrorWriter{logger}, "", 0)
}

type acceptErrorWriter struct{ log *slog.Logger }

func (a acceptErrorWriter) Write(line []byte) (int, error) {
	if cause, ok := bytes.CutPrefix(line, []byte("http: Accept error: ")); ok {
		a.log.Warn("a connection could not be accepted", "cause", string(bytes.TrimSpace(cause)))
	}
	return len(line), nil
}
