package server_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/pricing"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
)

// A reasoningEchoModel replies with new reasoning, and with the reasoning in the request's history as its text.
type reasoningEchoModel struct{}

func (reasoningEchoModel) Stream(_ context.Context, request *llamada.Request) llamada.Stream {
	text := "History: "
	for _, message := range request.Messages {
		text += message.Text(llamada.PartReasoning)
	}
	return apitest.NewTurn(llamada.EndTurn, apitest.ReasoningPart, llamada.Part{Kind: llamada.PartText, Text: text})
}

func TestSealedReasoningOpensOnAnotherGateway(t *testing.T) {
	// send starts a server, with billing if databaseSource is set, and returns the output of its reply to input.
	send := func(serverKey, databaseSource, input string) gjson.Result {
		log := slog.New(slog.NewTextHandler(t.Output(), nil))
		s, clientKey := server.New(log), serverKey
		s.Key = serverKey
		if databaseSource != "" {
			options := billing.Options{Prices: map[string]pricing.Rule{"m": {Input: &pricing.Dollars{}, Output: &pricing.Dollars{}}}}
			s.Billing = testutil.Must(billing.New(t.Context(), dbtest.Open(t, databaseSource), options, log))
			clientKey = testutil.Must(s.Billing.Accounts.Create(t.Context())).Secret
		}
		s.SetGateway(&gateway.Gateway{Models: []gateway.Model{{Name: "m", Model: reasoningEchoModel{}}}})
		body := `{"model": "m", "include": ["reasoning.encrypted_content"], "input": ` + input + `}`
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://127.0.0.1/v1/responses", strings.NewReader(body))
		r.Header.Set("X-Api-Key", clientKey)
		r.Header.Set("Content-Type", "application/json")
		s.ServeHTTP(w, r)
		if w.Code != 200 {
			t.Fatalf("got %d %s, expected 200", w.Code, w.Body)
		}
		return gjson.Get(w.Body.String(), "output")
	}
	source := dbtest.CreateSource(t)
	for name, test := range map[string]struct {
		serverKeys, databaseSources [2]string
		expected                    string
	}{
		"no key":           {expected: apitest.ReasoningPart.Text},
		"same key":         {serverKeys: [2]string{"a", "a"}, expected: apitest.ReasoningPart.Text},
		"another key":      {serverKeys: [2]string{"a", "b"}},
		"same database":    {databaseSources: [2]string{source, source}, expected: apitest.ReasoningPart.Text},
		"another database": {databaseSources: [2]string{source, dbtest.CreateSource(t)}},
	} {
		sealed := send(test.serverKeys[0], test.databaseSources[0], `"Hi"`).Get("0.encrypted_content").Raw
		output := send(test.serverKeys[1], test.databaseSources[1], `[{"role": "user", "content": "Hi"},
			{"type": "reasoning", "summary": [], "encrypted_content": `+sealed+`}, {"role": "assistant", "content": "Hello"},
			{"role": "user", "content": "Again"}]`)
		if actual, expected := output.Get("1.content.0.text").Str, "History: "+test.expected; actual != expected {
			t.Errorf("%s: got %q, expected %q", name, actual, expected)
		}
	}
}
