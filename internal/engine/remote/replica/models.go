package replica

import (
	"bytes"
	"context"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
)

// MaxLogitBiasEntries is vLLM's limit. Its API accepts more, and its engine process then exits.
const MaxLogitBiasEntries = 1024

// HostedModel is a [llamada.Model] whose replicas are Chat endpoints.
type HostedModel struct {
	Pool      *Pool
	NewClient func(url string) llamada.Model
}

// Stream implements [llamada.Model].
func (m HostedModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	if entryCount := len(request.Sampling.LogitBias); entryCount > MaxLogitBiasEntries { // the endpoint may run vLLM
		return llamada.Fail(llamada.Invalid("logit_bias", "has %d entries, and at most %d are allowed", entryCount, MaxLogitBiasEntries))
	}
	byteCount := 0
	visitTexts(request, func(text string) { byteCount += len(text) })
	routing := Request{Account: request.Account, PromptTokens: byteCount / meter.BytesPerToken, AffinityKey: func() []byte {
		key := bytes.NewBuffer(make([]byte, 0, byteCount))
		visitTexts(request, func(text string) { key.WriteString(text) })
		return key.Bytes()
	}}
	return Stream(ctx, m.Pool, routing, func(ctx context.Context, attempt *Attempt) llamada.Stream {
		return m.NewClient(attempt.URL()).Stream(ctx, request)
	})
}

// visitTexts calls visit with the cache scope, then with the prompt's texts in order.
func visitTexts(request *llamada.Request, visit func(string)) {
	visit(request.CacheScope)
	for _, tool := range request.Tools {
		visit(tool.Name + tool.Description + string(tool.Parameters))
	}
	for _, message := range request.Messages {
		for _, part := range message.Parts {
			visit(part.Text)
		}
	}
}
