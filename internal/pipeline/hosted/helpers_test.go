package hosted_test

import (
	"context"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/pipeline/hosted"
	"github.com/llamada/llamada/internal/pipeline/pipelinetest"
)

var (
	decodeRequest  = pipelinetest.DecodeRequest
	formatMessages = pipelinetest.FormatMessages
	assertReply    = pipelinetest.AssertReply
)

// Fields and messages of a Chat request.
const (
	toolsField = `"tools": [
		{"function": {"name": "tide", "parameters": {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}}},
		{"function": {"name": "mood", "parameters": {"type": "object"}}}]`

	userMessage  = `{"role": "user", "content": "Tides?"}`
	callsMessage = `{"role": "assistant", "content": null, "tool_calls": [
		{"id": "a", "function": {"name": "tide", "arguments": "{\"port\":\"Vigo\"}"}},
		{"id": "b", "function": {"name": "mood", "arguments": ""}}]}`
	resultA = `{"role": "tool", "tool_call_id": "a", "content": "high"}`
	resultB = `{"role": "tool", "tool_call_id": "b", "content": "calm"}`

	imageContent = `[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]`
	imageMessage = `{"role": "user", "content": ` + imageContent + `}`
)

var (
	validCall   = newCall("tide", `{"port":"a"}`)
	invalidCall = newCall("tide", `{"port":1}`)
)

func newCall(tool, arguments string) llamada.Part {
	return llamada.Part{Kind: llamada.PartCall, Tool: tool, Text: arguments}
}

func newText(text string) llamada.Part { return llamada.Part{Kind: llamada.PartText, Text: text} }

func newModel(host llamada.Model) llamada.Model {
	return &hosted.Model{Name: "ours", Host: host}
}

// A fakeHost answers each request with the next of turns, and then repeats the last.
type fakeHost struct {
	turns    [][]llamada.Part
	requests []llamada.Request

	// getErrorBody, if set, returns the body of a 400 response, or "" to accept the request.
	getErrorBody func(*llamada.Request) string
}

func newFakeHost(turns ...[]llamada.Part) *fakeHost { return &fakeHost{turns: turns} }

func (h *fakeHost) Stream(_ context.Context, request *llamada.Request) llamada.Stream {
	h.requests = append(h.requests, *request)
	if h.getErrorBody != nil && h.getErrorBody(request) != "" {
		return llamada.Fail(chat.DecodeError(400, []byte(h.getErrorBody(request))))
	}
	return apitest.NewTurn(llamada.EndTurn, h.turns[min(len(h.requests), len(h.turns))-1]...)
}

func collectReply(ctx context.Context, host llamada.Model, request *llamada.Request) (*llamada.Reply, error) {
	return llamada.Collect(newModel(host).Stream(ctx, request))
}
