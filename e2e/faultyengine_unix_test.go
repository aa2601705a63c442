//go:build e2e && unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// canary is a string that tests put in prompts and outputs, and then search for in logs, metrics and files.
const canary = "QUINCE-4417"

// A faultyEngine is a fake server for fault injection. Its events have the fields of the Chat API and of every remote engine. A prompt
// selects the fault with "fault:NAME". Outputs and errors contain the canary wherever possible.
type faultyEngine struct {
	*httptest.Server
	tokenizer                 *token.Tokenizer
	requestCount, activeCount atomic.Int32
	resume                    chan struct{} // each value resumes one "hang" or "noResponse" request; closing the channel resumes all
}

// faultyModels are the names of the models on a faultyEngine.
var faultyModels = []string{"hosted", "raw", "llama", "sglang"}

func startFaultyEngine(t *testing.T) *faultyEngine {
	e := &faultyEngine{tokenizer: testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Markers: true}))),
		resume: make(chan struct{})}
	e.Server = httptest.NewServer(e)
	t.Cleanup(e.Close)
	return e
}

func (e *faultyEngine) formatModelConfig(t *testing.T, extraConfig string) string {
	commonOptions, source := fmt.Sprintf("urls = [%q]\n%s%s", e.URL, flatPrice, extraConfig),
		tinymodel.Write(t, tinymodel.Options{Markers: true})
	text := "[[model]]\nname = 'hosted'\nengine = 'openai'\n" + commonOptions
	for i, kind := range []string{"vllm", "llama-server", "sglang"} {
		text += fmt.Sprintf("[[model]]\nname = %q\nengine = %q\ncontext = 4096\nsource = %q\n%s",
			faultyModels[1+i], kind, source, commonOptions)
	}
	return text
}

var (
	completionRoute = regexp.MustCompile(`/(completions?|generate)$`)
	faultPattern    = regexp.MustCompile(`fault:(\w+)|$`)
)

func (e *faultyEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		_, _ = io.WriteString(w, `{"data": [{"id": "raw", "owned_by": "vllm", "max_model_len": 4096}]}`)
		return
	}
	if !completionRoute.MatchString(r.URL.Path) {
		http.NotFound(w, r)
		return
	}
	e.requestCount.Add(1)
	e.activeCount.Add(1)
	defer e.activeCount.Add(-1)
	body, _ := io.ReadAll(r.Body)
	ids := gjson.GetBytes(body, "[prompt,input_ids].0").Array()
	for _, id := range ids {
		body = append(body, e.tokenizer.Piece(token.ID(id.Int())).Text...)
	}
	reply := faultyReply{faultyEngine: e, w: w, r: r, isTokenRequest: len(ids) > 0}
	if fault := string(faultPattern.FindSubmatch(body)[1]); !reply.writeFailure(fault) {
		reply.writeStream(fault)
	}
}

type faultyReply struct {
	*faultyEngine
	w              http.ResponseWriter
	r              *http.Request
	isTokenRequest bool // the prompt is a list of token IDs
}

const canaryErrorBody = `{"error": {"code": 500, "message": "cannot take ` + canary + `"}}`

// writeFailure injects fault if it replaces the whole stream, and reports whether it did.
func (f faultyReply) writeFailure(fault string) bool {
	text, isMalformed := map[string]string{
		"notHTTP":  canary + "\r\n\r\n",
		"header":   "HTTP/1.1 200 OK\r\n" + canary + "\r\n\r\n",
		"trailing": "HTTP/1.1 500 " + canary + "\r\nContent-Length: 0\r\n\r\n" + canary,
	}[fault]
	status, isStatusFault := strings.CutPrefix(fault, "status")
	if isStatusFault {
		f.w.WriteHeader(int(gjson.Parse(status).Int()))
		_, _ = io.WriteString(f.w, canaryErrorBody)
	} else if !isMalformed {
		return false
	} else if conn, _, err := http.NewResponseController(f.w).Hijack(); err == nil {
		_, _ = io.WriteString(conn, text)
		time.Sleep(50 * time.Millisecond)
		_ = conn.Close()
	}
	return true
}

func (f faultyReply) writeStream(fault string) {
	if fault == "noResponse" {
		f.waitForResume()
	}
	text := strings.Repeat(canary+" ", 4)
	f.writeEvent(f.formatTextEvent(text))
	switch fault {
	case "garbage":
		f.writeEvent(canary)
	case "errorEvent":
		f.writeEvent(canaryErrorBody)
	case "truncate":
		return
	case "abort":
		panic(http.ErrAbortHandler)
	case "hang":
		f.waitForResume()
	case "endlessLine":
		f.writeUntilDisconnect(strings.Repeat(text, 1000))
	case "keepAlive":
		f.writeUntilDisconnect(strings.Repeat(": still here\n\ndata: {}\n\n", 100))
	case "endless":
		f.writeUntilDisconnect("data: " + f.formatTextEvent(strings.Repeat(text, 20)) + "\n\n")
	case "wrongTypes":
		f.writeEvent(`{"choices": [{"delta": {"content": {"a": 1}}, "token_ids": {"a": 1}}], "tokens": {"a": 1}, "output_ids": {"a": 1}}`)
	case "highID":
		f.writeEvent(formatTokenEvent("", "[1000000]"))
	case "negativeID":
		f.writeEvent(formatTokenEvent("", "[-1]"))
	case "textID":
		f.writeEvent(formatTokenEvent("", `["a"]`))
	case "highCount", "negativeCount":
		f.writeEvent(strings.ReplaceAll(
			`{"usage": {"prompt_tokens": N, "completion_tokens": N}, "tokens_predicted": N, "meta_info": {"completion_tokens": N}}`,
			"N", map[string]string{"highCount": "2000000", "negativeCount": "-5"}[fault]))
	case "call":
		if f.isTokenRequest {
			f.writeEvent(f.formatTextEvent("<tool_call>\n" + canary + "\n</tool_call>"))
		}
		f.writeEvent(`{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{` + canary + `"}}]}}]}`)
	}
	f.writeEvent(`{"choices": [{"finish_reason": "stop"}], "stop_type": "eos", "meta_info": {"finish_reason": {"type": "stop"}}}`)
	f.writeEvent("[DONE]")
}

func (f faultyReply) formatTextEvent(text string) string {
	return formatTokenEvent(text, strings.ReplaceAll(fmt.Sprint(f.tokenizer.Encode(f.tokenizer.Split(text)...)), " ", ","))
}

func formatTokenEvent(text, ids string) string {
	const format = `{"choices": [{"delta": {"content": %q}, "token_ids": %s}], "content": %[1]q, "tokens": %[2]s, "output_ids": %[2]s}`
	return fmt.Sprintf(format, text, ids)
}

func (f faultyReply) writeEvent(data string) {
	_, _ = fmt.Fprintf(f.w, "data: %s\n\n", data)
	_ = http.NewResponseController(f.w).Flush()
}

func (f faultyReply) waitForResume() {
	select {
	case <-f.r.Context().Done():
	case <-f.resume:
	}
}

// writeUntilDisconnect writes text repeatedly until the gateway closes the connection.
func (f faultyReply) writeUntilDisconnect(text string) {
	for err := error(nil); err == nil; {
		_, err = io.WriteString(f.w, text)
	}
}
