package billing_test

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/tools/builtin"
)

const searchPrice = money.Dollar / 100

// A searchingEngine generates a word and a search call. Given the result, it ends the turn, or fails with failure.
type searchingEngine struct {
	*scriptedEngine
	failure error
}

func (e searchingEngine) Generate(_ context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	text := "Well.\n<tool_call>\n" + `{"name": "web_search", "arguments": {"query": "tides"}}` + "\n</tool_call>"
	var failure error
	if strings.Contains(e.decodePrompt(request), "Faro") {
		text, failure = "~", e.failure
	}
	return func(yield func(engine.Chunk, error) bool) {
		yield(engine.Chunk{Tokens: e.tokenizer.Encode(e.tokenizer.Split(text)...), FinishReason: engine.FinishEndOfTurn}, failure)
	}
}

func newSearchFixture(t *testing.T, failure error) *fixture {
	f := newFixture(t, "1", "1", "2")
	searx := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"results": [{"url": "https://example.com/", "title": "Faro"}]}`)
	}))
	t.Cleanup(searx.Close)
	var config builtin.Config
	f.requireNoError(toml.Unmarshal([]byte("[web_search]\nurl = '"+searx.URL+"'\nprice = '"+searchPrice.String()+"'"), &config))
	var err error
	f.gateway.Tools, err = builtin.New(t.Context(), config, nil)
	f.requireNoError(err)
	f.pipeline.Engine = searchingEngine{f.engine, failure}
	return f
}

// buildSearchRequests returns a request with the search tool in each dialect that has one, streamed and not.
func buildSearchRequests() (requests [][2]string) {
	for _, request := range buildDialectRequests("When is the tide?", 900) {
		for path, tool := range map[string]string{
			"/v1/messages":  `{"type": "web_search_20250305", "name": "web_search"}`,
			"/v1/responses": `{"type": "web_search"}`,
			"/v1beta/":      `{"googleSearch": {}}`,
		} {
			if strings.Contains(request[0], path) {
				requests = append(requests, [2]string{request[0], `{"tools": [` + tool + `], ` + request[1][1:]})
			}
		}
	}
	return requests
}

func TestToolStepsAndFeesAreOneCharge(t *testing.T) {
	for name, failure := range map[string]error{"a complete reply": nil, "a full queue after the search": engine.ErrBusy} {
		f := newSearchFixture(t, failure)
		for _, request := range buildSearchRequests() {
			c := f.createClient("1")
			r := c.send(request[0], request[1])
			input, output := r.findLastInt("input_tokens")+r.findLastInt("promptTokenCount"),
				r.findLastInt("output_tokens")+r.findLastInt("candidatesTokenCount")
			expected := searchPrice + money.Amount(input*1000+output*2000)
			if r.findLastField("cost") != expected.String() || output == 0 || strings.Contains(r.body, "~") != (failure == nil) {
				t.Errorf("%s, %s: got %s, expected cost %v", name, request[0], r.body[max(0, len(r.body)-600):], expected)
			}
			c.expectLedger(1, money.Dollar-expected)
		}
	}
}

func TestToolCannotChangeChargeAfterRequestEnds(t *testing.T) {
	c := newFixture(t, "1", "1", "2").createClient("1")
	for _, isCharged := range []bool{true, false} {
		var toolCtx context.Context
		refund := func() {}
		model := modelFunc(func(ctx context.Context, request *llamada.Request) llamada.Stream {
			toolCtx = ctx
			if !isCharged {
				return llamada.Fail(llamada.Invalid("tools", "is rejected"))
			}
			var err error
			refund, err = meter.AddFee(ctx, searchPrice)
			c.requireNoError(err)
			// The open part's close event is yielded between the settlement and the finish event.
			return newFailingModel(llamada.Invalid("tools", "is rejected"), llamada.Event{Kind: llamada.EventStart},
				llamada.Event{Kind: llamada.EventOpen}).Stream(ctx, request)
		})
		for event, err := range c.streamCharged(t.Context(), model, nil) {
			if (err == nil) != isCharged {
				t.Errorf("got error %v, expected charged to be %t", err, isCharged)
			}
			if event.Kind == llamada.EventClose {
				refund()
			}
			if cost := money.Amount(event.Usage.Cost); event.Kind == llamada.EventFinish && cost != searchPrice+12_000 {
				t.Errorf("got cost %v, expected %v", cost, searchPrice+12_000)
			}
		}
		if _, err := meter.AddFee(toolCtx, searchPrice); err == nil {
			t.Error("got no error for a fee after the request ended, expected one")
		}
		c.expectLedger(1, money.Dollar-searchPrice-12_000)
	}
}
