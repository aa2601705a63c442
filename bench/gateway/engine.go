package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/llamada/llamada/internal/model/token"
)

const chatRoute = "/v1/chat/completions"

// newFakeEngine returns a fake engine that responds immediately, and the SSE frame count of a response. It serves vLLM's
// completions to llamada and Chat to the peers, with the same frame count, and flushes each frame separately.
func newFakeEngine(modelDirectory string) (http.Handler, int, error) {
	tokenizer, err := token.Load(func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(modelDirectory, name)) })
	if err != nil {
		return nil, 0, err
	}
	callText := "<tool_call>\n{\"name\": \"" + calledTool + "\", \"arguments\": " + arguments + "}\n</tool_call><|im_end|>"
	ids := tokenizer.Encode(tokenizer.Split(callText)...)
	var completion, chat []string
	for i, id := range ids {
		text, choice, delta := tokenizer.Piece(id).Text, `"finish_reason":null`, ""
		switch fragmentCount := len(ids) - 2; i {
		case 0:
			delta = `{"role":"assistant","tool_calls":[{"index":0,"id":"call_1","type":"function",` +
				`"function":{"name":"` + calledTool + `","arguments":""}}]},` + choice
		case len(ids) - 1:
			choice, delta = `"finish_reason":"stop"`, `{},"finish_reason":"tool_calls"`
		default:
			fragment := arguments[(i-1)*len(arguments)/fragmentCount : i*len(arguments)/fragmentCount]
			delta = `{"tool_calls":[{"index":0,"function":{"arguments":` + quoteJSON(fragment) + `}}]},` + choice
		}
		completion = append(completion, fmt.Sprintf(
			`[{"index":0,"text":%s,"logprobs":null,%s,"stop_reason":null,"token_ids":[%d]}],"usage":null`, quoteJSON(text), choice, id))
		chat = append(chat, `[{"index":0,"logprobs":null,"delta":`+delta+`}]`)
	}
	usage := fmt.Sprintf(`[],"usage":{"prompt_tokens":600,"completion_tokens":%d,"total_tokens":%d}`, len(ids), 600+len(ids))

	routes := http.NewServeMux()
	routes.Handle("POST /v1/completions", newStream("text_completion", append(completion, usage)))
	routes.Handle("POST "+chatRoute, newStream("chat.completion.chunk", append(chat, usage)))
	return routes, len(ids) + 2, nil
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text, jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true)) // a string always encodes
	return string(quoted)
}

// An sseStream holds the SSE frames of one response.
type sseStream [][]byte

func newStream(object string, choices []string) (s sseStream) {
	for _, choicesJSON := range choices {
		s = append(s, fmt.Appendf(nil,
			`data: {"id":"cmpl-8f3a1c9e","object":%q,"created":1790000000,"model":%q,"choices":%s}`+"\n\n", object, modelName, choicesJSON))
	}
	return append(s, []byte("data: [DONE]\n\n"))
}

func (s sseStream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // the load generator detects a failed response
	w.Header().Set("Content-Type", "text/event-stream")
	for _, frame := range s {
		_, _ = w.Write(frame)
		w.(http.Flusher).Flush()
	}
}
