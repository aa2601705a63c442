package server_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// newScriptedServer serves a Qwen3-family model that generates the first of texts that the grammar allows.
func newScriptedServer(t *testing.T, texts ...string) (http.Handler, *fakeengine.Engine) {
	model, engine := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "",
		4096, func(string) []string { return texts })
	return newServer(t.Output(), model), engine
}

func formatCall(tool, arguments string) string {
	return "<tool_call>\n{\"name\": \"" + tool + "\", \"arguments\": " + arguments + "}\n</tool_call>"
}

// streamingRequests holds a streamed request of each dialect, by request line.
var streamingRequests = map[string]string{
	postChat:      `{"stream": true}`,
	postResponses: `{"stream": true}`,
	postMessages:  `{"stream": true, "max_tokens": 9}`,
	"POST /v1/models/org/m:streamGenerateContent?alt=sse": `{}`,
}

// A flushRecorder records the longest interval between two flushes.
type flushRecorder struct {
	*httptest.ResponseRecorder
	lastFlush   time.Time
	maxInterval time.Duration
}

func (s *flushRecorder) Flush() {
	s.maxInterval, s.lastFlush = max(s.maxInterval, time.Since(s.lastFlush)), time.Now()
}

func TestFaultStreamLongSilence(t *testing.T) {
	slowStream := func(yield func(llamada.Event, error) bool) {
		for event, err := range wire.NewTurn(llamada.EndCalls, wire.FirstCall) {
			yield(event, err)
			if event.Kind != llamada.EventFinish {
				time.Sleep(90 * time.Second)
			}
		}
	}
	for line, body := range streamingRequests {
		synctest.Test(t, func(t *testing.T) {
			w := &flushRecorder{ResponseRecorder: httptest.NewRecorder(), lastFlush: time.Now()}
			newServer(t.Output(), newFixedModel(slowStream)).ServeHTTP(w,
				httptest.NewRequest(http.MethodPost, "http://localhost"+strings.Fields(line)[1], strings.NewReader(body)))
			if w.maxInterval > 15*time.Second || !strings.Contains(w.Body.String(), "Far") {
				t.Errorf("%s: got a gap of %v and the body %s, expected at most 15s and the call", line, w.maxInterval, w.Body)
			}
			bodyLength := w.Body.Len()
			if time.Sleep(time.Minute); w.Body.Len() != bodyLength {
				t.Errorf("%s: got a write after the request ended, expected none", line)
			}
		})
	}
}

func TestFaultContextOverflow(t *testing.T) {
	s, _ := newScriptedServer(t, strings.Repeat("~", 500))
	postPrompt := func(tokenCount int, fields string) *httptest.ResponseRecorder {
		return sendRequest(s, postChat, `{"messages": [{"role": "user", "content": "`+strings.Repeat("~", tokenCount)+`"}], `+fields+`}`)
	}
	response := postPrompt(5000, `"stream": true`)
	expectResponse(t, response, 400, "error.code", `"context_length_exceeded"`)
	if message := response.Body.String(); !strings.Contains(message, "maximum context length is 4096 tokens") ||
		!strings.Contains(message, "take 50") {
		t.Errorf("got %s, expected the context size and the token count", message)
	}
	expectResponse(t, postPrompt(3900, `"max_tokens": 16000`), 200, "choices.0.finish_reason", `"length"`, "usage.total_tokens", "4096")
}

func TestFaultStableRendering(t *testing.T) {
	const (
		arguments     = `{"zone": "b", "amount": 2.50, "memo": {"z": 1, "a": 2}}`
		requestPrefix = `{"tools": [{"type": "function",
			"function": {"name": "pay", "parameters": {"x-z": 1, "x-a": 2, "$defs": {"m": {"type": "object"}},
			"properties": {"amount": {"type": "number"}, "memo": {"$ref": "#/$defs/m"}, "zone": {"type": "string"}}}}}],
			"reasoning_effort": "low", "messages": [{"role": "user", "content": "Pay."}`
		output = "<think>\nHm.\n</think>\n\n"
	)
	s, engine := newScriptedServer(t, output+formatCall("pay", arguments))
	var first string
	for range 200 {
		first = sendRequest(s, postChat, requestPrefix+"]}").Body.String()
	}
	message := gjson.Get(first, "choices.0.message")
	requestSuffix := `, {"role": "tool", "content": "paid", "tool_call_id": ` + message.Get("tool_calls.0.id").Raw + "}]}"
	for _, dropped := range []string{`"reasoning":"Hm.",`, `"reasoning_content":"Hm.",`} {
		expectResponse(t, sendRequest(s, postChat, requestPrefix+", "+strings.Replace(message.Raw, dropped, "", 1)+requestSuffix), 200)
	}
	prompts := engine.TakePrompts()
	for i, prompt := range prompts {
		if i < 200 && prompt != prompts[0] || i >= 200 && !strings.HasPrefix(prompt, prompts[0]+output+formatCall("pay", arguments)) {
			t.Fatalf("prompt %d is %q, expected it to equal or extend %q", i, prompt, prompts[0])
		}
	}
}

func TestTextOnlyModelRejectsOrOmitsImages(t *testing.T) {
	const (
		question       = `{"role": "user", "content": "Well?"}`
		image          = `[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]`
		imageMessage   = `{"role": "user", "content": ` + image + `}`
		toolCallPrefix = question + `, {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look"}}]},
			{"role": "tool", "tool_call_id": "a", "content": `
	)
	s, engine := newScriptedServer(t, "No.")
	expectResponse(t, sendRequest(s, postChat, `{"messages": [`+question+", "+imageMessage+`]}`),
		400, "error.param", strconv.Quote("messages[1].content"))
	for _, messages := range []string{imageMessage + ", " + question, toolCallPrefix + image + "}",
		toolCallPrefix + `"attached"}, ` + imageMessage} {
		expectResponse(t, sendRequest(s, postChat, `{"messages": [`+messages+`]}`), 200)
		if prompt := engine.TakePrompts()[0]; !strings.Contains(prompt, "[image omitted") || strings.Contains(prompt, "AAAA") {
			t.Errorf("got the prompt %q, expected a placeholder for the image", prompt)
		}
	}
}
