package server_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/serve/server"
)

func TestServerKeyIsRequired(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn)))
	s.Key = "secret"
	for _, line := range []string{postChat, "GET /v1/models"} {
		expectResponse(t, sendRequest(s, line, "{}"), 401, "error.code", `"invalid_api_key"`)
		expectResponse(t, sendRequest(s, line, "{}", "Authorization", "Bearer secre"), 401)
		expectResponse(t, sendRequest(s, line, "{}", "Authorization", "bearer secret", "Host", "example.com"), 200)
	}
	expectResponse(t, sendRequest(s, postMessages, "{}", "X-Api-Key", "other"), 401, "error.type", `"authentication_error"`)
	expectResponse(t, sendRequest(s, postGemini, "{}"), 401, "error.status", `"UNAUTHENTICATED"`)
	expectResponse(t, sendRequest(s, "GET /healthz", ""), 200)
	expectResponse(t, sendRequest(s, "POST /v1/accounts", ""), 404)
}

func TestLogOmitsQuotedTextAndClientAddress(t *testing.T) {
	var out bytes.Buffer
	log := server.NewLog(&out, false)
	log.Error("failed", "cause", errors.New(`malformed HTTP response "a \" QUINCE" and then "QUINCE`))
	log.Error("failed", "cause", `bad header "QUINCE"`)
	server.NewConnectionLog(log).Print("http: TLS handshake error from 192.0.2.7:1234: QUINCE")
	server.NewConnectionLog(log).Print("http: Accept error: too many open files")
	actual := out.String()
	if strings.Contains(actual, "QUINCE") || strings.Contains(actual, "192.0.2.7") ||
		!strings.Contains(actual, "and then") || !strings.Contains(actual, "open files") {
		t.Errorf("got the log %s, expected the messages without quoted text or addresses", actual)
	}
}
