package gateway

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/llamada/llamada/agent"
)

func TestToolPanicIsLoggedWithoutValue(t *testing.T) {
	var log strings.Builder
	g := &Gateway{Log: slog.New(slog.NewTextHandler(&log, nil))}
	tool := agent.Tool{Run: func(context.Context, agent.Call) (agent.Result, error) { panic("QUINCE") }}
	g.logPanics(&tool)
	_, err := tool.Run(t.Context(), agent.Call{})
	g.logPanic(errors.New("QUINCE"))
	if err == nil || err.Error() != "the tool crashed" || !strings.Contains(log.String(), "a server tool panicked") ||
		strings.Contains(log.String(), "QUINCE") {
		t.Errorf("got the error %v and the log %s, expected a generic error and a log without the panic value", err, &log)
	}
}
