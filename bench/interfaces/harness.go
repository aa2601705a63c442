package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
)

const contextTokens = 1 << 21

// A model is a model directory, and the text that its family writes before and after a call's only argument.
type model struct {
	name, directory        string
	callPrefix, callSuffix string
	isJSONArgument         bool
}

var families = []model{
	{"Qwen3", "qwen3-hybrid", "<tool_call>\n" + `{"name": "save", "arguments": {"text": `, "}}\n</tool_call>", true},
	{"Qwen3.5", "qwen3.5", "<tool_call>\n<function=save>\n<parameter=text>\n", "\n</parameter>\n</function>\n</tool_call>", false},
	{"GLM", "glm-4.7", "<tool_call>save<arg_key>text</arg_key><arg_value>", "</arg_value></tool_call>", false},
	{"Gemma 4", "gemma-4", `<|tool_call>call:save{text:<|"|>`, `<|"|>}<tool_call|>`, false},
	{"Harmony", "gpt-oss", `<|channel|>commentary to=functions.save<|message|>{"text": `, "}", true},
	{"Mistral", "mistral-v13", `[TOOL_CALLS]save[ARGS]{"text": `, "}", true},
	{"Llama 3", "llama-3", `{"name": "save", "parameters": {"text": `, "}}", true},
	{
		"DeepSeek V4", "deepseek-v4",
		"\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"save\">\n<｜DSML｜parameter name=\"text\" string=\"true\">",
		"</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>", false,
	},
}

// A harness is a gateway on loopback, in front of a fake vLLM server.
type harness struct {
	model
	pipeline        *pipeline.Pipeline
	gateway, engine *httptest.Server

	frames       atomic.Pointer[[]byte] // the fake engine's response to any prompt
	responseBody bytes.Buffer
	runCount     int
}

func newHarness(m model) *harness {
	readFile := func(name string) ([]byte, error) {
		return os.ReadFile(filepath.Join(*modelsDirectory, m.directory, name))
	}
	tokenizer := must(token.Load(readFile))
	f := must(family.Load("", readFile, tokenizer))
	h := &harness{model: m}
	h.engine = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body) // a failure shows in the gateway's reply
		_, _ = w.Write(*h.frames.Load())
	}))
	pool := replica.New(context.Background(), replica.Options{URLs: []string{h.engine.URL}, StallTimeout: time.Minute, Log: slog.Default()})
	h.pipeline = &pipeline.Pipeline{
		Engine: &remote.Engine{Kind: remote.VLLM, Replicas: pool, Tokenizer: tokenizer, EndTokens: f.EndTokens()},
	}
	s := server.New(slog.Default())
	s.SetGateway(&gateway.Gateway{Models: []gateway.Model{{Model: h.pipeline, Name: "m", Context: contextTokens, Tools: true}}})
	h.gateway = httptest.NewServer(s)
	h.setEngineOutput("The fault is in dial.go.")
	return h
}

func (h *harness) close() {
	h.gateway.Close()
	h.engine.Close()
}

// setEngineOutput makes the engine respond with a call whose argument is text, in one frame per token.
func (h *harness) setEngineOutput(text string) {
	if h.isJSONArgument {
		text = quoteJSON(text)
	}
	tokenizer := h.pipeline.Tokenizer
	var frames []byte
	ids := tokenizer.Encode(slices.Concat(tokenizer.Split(h.callPrefix), []token.Piece{{Text: text}}, tokenizer.Split(h.callSuffix))...)
	for _, id := range append(ids, h.pipeline.Family.EndTokens()[0]) {
		frames = fmt.Appendf(frames, "data: {\"choices\":[{\"token_ids\":[%d]}]}\n\n", id)
	}
	h.frames.Store(new(append(frames, "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n"...)))
}

// measureRequest measures a request whose salts are replaced with a new value in each run. The response must contain expected.
func (h *harness) measureRequest(name, route, body, expected string, salts ...string) {
	measureRow(name, func() func() {
		h.runCount++
		salted := body
		for _, salt := range append(salts, turnSalt) {
			salted = strings.ReplaceAll(salted, salt, fmt.Sprintf("%08d", h.runCount))
		}
		return func() {
			response, err := http.Post(h.gateway.URL+route, "application/json", strings.NewReader(salted))
			must(0, err)
			defer response.Body.Close()
			h.responseBody.Reset()
			must(h.responseBody.ReadFrom(response.Body))
			if response.StatusCode != http.StatusOK || !bytes.Contains(h.responseBody.Bytes(), []byte(expected)) {
				log.Panicf("%s: got %s %s, expected %s", name, response.Status,
					h.responseBody.Bytes()[max(0, h.responseBody.Len()-500):], expected)
			}
		}
	})
}
