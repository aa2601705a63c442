package gateway_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/messages"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// A searchingModel immediately calls the search tool once, with itself as the arguments.
type searchingModel string

func (s searchingModel) Stream(_ context.Context, request *llamada.Request) llamada.Stream {
	if len(request.Messages) > 1 {
		return apitest.NewTurn(llamada.EndTurn, apitest.TextPart)
	}
	return apitest.NewTurn(llamada.EndCalls, llamada.Part{Kind: llamada.PartCall, Tool: "search", Text: string(s)})
}

// BenchmarkTenThousandDeferredTools measures the gateway's overhead for a request with a tool search.
func BenchmarkTenThousandDeferredTools(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	zipf := rand.NewZipf(random, 1.1, 2, 20_000)
	generateWords := func(wordCount int) (text string) {
		for range wordCount {
			text += fmt.Sprintf(" word%d", zipf.Uint64())
		}
		return text
	}
	var tools strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&tools, `, {"name": "tool_%d", "description": %q, "defer_loading": true, `+
			`"input_schema": {"type": "object", "properties": {`+
			`"first": {"type": "string", "description": %q}, "second": {"type": "integer", "description": %q}}, `+
			`"required": ["first"]}}`, i, generateWords(20), generateWords(10), generateWords(10))
	}
	body := func(kind string) []byte {
		return []byte(`{"max_tokens": 999, "messages": [{"role": "user", "content": "Go."}], ` +
			`"tools": [{"type": "tool_search_tool_` + kind + `", "name": "search"}` + tools.String() + "]}")
	}
	b.Run("reading the body", func(b *testing.B) {
		body := body("bm25")
		b.SetBytes(int64(len(body)))
		for b.Loop() {
			text, _ := api.DecodeBodyText(body)
			if _, _, err := (messages.Dialect{}).Decode(text); err != nil {
				b.Fatal(err)
			}
		}
	})
	for kind, search := range map[string]searchingModel{"bm25": `{"query": "word1 word2 word30 word400"}`,
		"regex": `{"pattern": "weather|get_.*_data|word19999"}`} {
		request, _, _ := messages.Dialect{}.Decode(body(kind))
		runRequest := func(b *testing.B, g *gateway.Gateway) {
			if reply, err := llamada.Collect(g.Stream(b.Context(), request)); err != nil || reply.Message.Parts[1].Failed {
				b.Fatal(reply, err)
			}
		}
		newGateway := func() *gateway.Gateway { return &gateway.Gateway{Models: []gateway.Model{{Model: search}}} }
		b.Run(kind+" first", func(b *testing.B) {
			for b.Loop() {
				runRequest(b, newGateway())
			}
		})
		b.Run(kind+" indexed", func(b *testing.B) {
			g := newGateway()
			runRequest(b, g)
			for b.Loop() {
				runRequest(b, g)
			}
		})
	}
}
