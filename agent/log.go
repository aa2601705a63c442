package agent

import (
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// A Record is a line of the log. A call that runs has two, and any other has one.
type Record struct {
	Time      time.Time         `json:"time"`
	Key       string            `json:"key"`
	Tool      string            `json:"tool"`
	Arguments jsonv1.RawMessage `json:"arguments"` // a JSON string, if the arguments are not valid JSON

	// Decision is "allowed" for a call that needs no approval, "approved",
	// "refused", "waiting" or "invalid".
	Decision string `json:"decision"`

	// Outcome is "started", and then "succeeded", "failed" or "duplicate"; or "not run".
	Outcome string `json:"outcome"`

	Reason  string  `json:"reason,omitzero"` // the cause of a refusal or a failure
	Result  string  `json:"result,omitzero"` // the text that the model receives
	Seconds float64 `json:"seconds"`         // the tool's execution time
}

const (
	decisionApproved = "approved"
	outcomeNotRun    = "not run"
)

// logOptions define version 1 of the log format, which records arguments verbatim, even with a duplicate key.
var logOptions = json.JoinOptions(
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true),
	jsontext.EscapeForHTML(true), jsontext.EscapeForJS(true),
)

func (e *callExecution) writeLog(ctx context.Context, outcome string) error {
	if e.Log == nil {
		return nil
	}
	record := e.record
	record.Time, record.Key, record.Tool, record.Outcome = time.Now(), e.call.Key, e.call.Tool, outcome
	record.Arguments = slices.Clone(e.call.Arguments)
	if !record.Arguments.IsValid(logOptions) {
		record.Arguments = jsonvalue.Marshal(e.part.Text)
	}
	e.logMutex.Lock()
	defer e.logMutex.Unlock()
	if e.Redact != nil {
		e.Redact(&record)
	}
	// The outcome of a cancelled call must be logged too.
	if err := e.Log(context.WithoutCancel(ctx), record); err != nil {
		return fmt.Errorf("agent: the log cannot be written: %w", err)
	}
	return nil
}

// JSONLog returns a hook for [Agent.Log] that writes each record as a line of
// JSON. If w is a regular file, each line is synced to disk before its call starts.
func JSONLog(w io.Writer) func(context.Context, Record) error {
	flush := func() error { return nil }
	if file, ok := w.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			flush = file.Sync
		}
	}
	var mu sync.Mutex
	return func(_ context.Context, record Record) error {
		line, err := json.Marshal(record, logOptions)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if _, err := w.Write(append(line, '\n')); err != nil {
			return err
		}
		return flush()
	}
}
