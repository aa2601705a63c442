package remote_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// newPipeline returns a pipeline with one replica for each handler, and its log.
func newPipeline(t *testing.T, kind *remote.Kind, handlers ...http.HandlerFunc) (*pipeline.Pipeline, *bytes.Buffer) {
	dir := tinymodel.Write(t, tinymodel.Options{Markers: true})
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, name)) }
	modelFamily := testutil.Must(family.Load("", readFile, tokenizer))
	e, log := newEngine(t, kind, handlers...)
	return &pipeline.Pipeline{Name: "m", Tokenizer: tokenizer, Family: modelFamily, Engine: e, ContextTokens: 4096}, log
}

const (
	secretText    = "QUINCE"
	tideArguments = `{"port": "Ñuble 🌊"}`
)

func newToolRequest() *llamada.Request {
	return &llamada.Request{
		Account: "a", CacheScope: "a",
		Messages: []llamada.Message{{Role: llamada.RoleUser, Parts: []llamada.Part{{Kind: llamada.PartText, Text: secretText}}}},
		Tools: []llamada.Tool{
			{Name: "tide", Parameters: []byte(`{"properties": {"port": {"type": "string"}}, "required": ["port"]}`)},
			{Name: "note", Parameters: []byte(`{"properties": {"text": {"type": "string", "minLength": 300}}}`)},
		},
	}
}

func formatCall(tool, arguments string) string {
	return "<tool_call>\n{\"name\": \"" + tool + `", "arguments": ` + arguments + "}\n</tool_call>"
}

// getErrorKind returns "" if err is not a [llamada.Error].
func getErrorKind(err error) llamada.ErrorKind {
	if apiErr, ok := errors.AsType[*llamada.Error](err); ok {
		return apiErr.Kind
	}
	return ""
}

func TestEveryKindGivesTheSameReply(t *testing.T) {
	for i, server := range []struct {
		kind        *remote.Kind
		writeStream streamWriter
	}{
		{remote.LlamaServer, writeLlamaServerStream},
		{remote.LlamaServer, newLlamaServerWriter(3)},
		{remote.VLLM, writeVLLMStream},
		{remote.SGLang, newSGLangWriter(true)},
		{remote.SGLang, newSGLangWriter(false)},
	} {
		for _, lastMarker := range []string{endMarker, "<|im_start|>"} { // only the server ends a turn at the second
			output := "東京\n" + formatCall("tide", tideArguments) + lastMarker
			p, _ := newPipeline(t, server.kind, newOutputHandler(server.writeStream, output))
			reply, err := llamada.Collect(p.Stream(t.Context(), newToolRequest()))
			if err != nil {
				t.Fatalf("server %d: got %v, expected no error", i, err)
			}
			promptLength := len(testutil.Must(p.Prepare(newToolRequest())).Tokens)
			expectedUsage := llamada.Usage{
				Input: promptLength - cachedTokenCount, CachedInput: cachedTokenCount, Output: len(encodeText(output)),
			}
			calls := reply.Message.Calls()
			if len(calls) != 1 || calls[0].Text != tideArguments || reply.Message.Text(llamada.PartText) != "東京" ||
				reply.Ending != llamada.EndCalls || reply.Usage != expectedUsage {
				t.Errorf("server %d: got %+v, expected %q with the usage %+v", i, reply, output, expectedUsage)
			}
		}
	}
}

func TestOutputThatViolatesTheGrammarIsRejected(t *testing.T) {
	requiredRequest, jsonRequest, larkRequest := newToolRequest(), newToolRequest(), newToolRequest()
	requiredRequest.Choice.Mode = llamada.ChoiceRequired
	jsonRequest.JSON = &llamada.JSONOutput{}
	larkRequest.Tools = []llamada.Tool{
		{Name: "add", Parameters: []byte(`{"properties": {"input": {"type": "string"}}}`), Lark: `start: "1" "+1"*`},
	}
	for output, request := range map[string]*llamada.Request{
		formatCall("tide", `{"port": 3}`):                    newToolRequest(),
		formatCall("tide", `{}`):                             newToolRequest(),
		formatCall("tide", `{"port": "a",}`):                 newToolRequest(),
		formatCall("rm", `{}`):                               newToolRequest(),
		formatCall("note", `{"text": "short"}`):              newToolRequest(),
		"<tool_call>\n{\"name\": \"tide\", \"arguments\": {": newToolRequest(),
		formatCall("add", `{"input": "1+2"}`):                larkRequest,
		"No.":                                                requiredRequest,
		"Not JSON.":                                          jsonRequest,
		"":                                                   jsonRequest,
	} {
		p, _ := newPipeline(t, remote.LlamaServer, newOutputHandler(writeLlamaServerStream, output+endMarker))
		var lastErr error
		for event, err := range p.Stream(t.Context(), request) {
			lastErr = err
			if event.Kind == llamada.EventClose && event.Part.Kind == llamada.PartCall && !event.Part.Incomplete {
				t.Errorf("%q: got the call %+v, expected none", output, event.Part)
			}
		}
		if lastErr == nil {
			t.Errorf("%q: got no error, expected one", output)
		}
	}
}

func TestSingleCallLimitIsEnforced(t *testing.T) {
	request := newToolRequest()
	request.Choice.Single = true
	output := formatCall("tide", tideArguments) + "\n" + formatCall("tide", `{"port": "b"}`) + endMarker
	p, _ := newPipeline(t, remote.VLLM, newOutputHandler(writeVLLMStream, output))
	if reply := testutil.Must(llamada.Collect(p.Stream(t.Context(), request))); len(reply.Message.Calls()) != 1 {
		t.Errorf("got %+v, expected 1 call", reply)
	}
}

func TestViolationOfUnenforcedKeywordIsResampled(t *testing.T) {
	validArguments := `{"text": "` + strings.Repeat("a", 300) + `"}`
	outputs := []string{
		formatCall("note", `{"text": "short"}`),
		strings.TrimPrefix(formatCall("note", validArguments), "<tool_call>\n{\"name\": \""),
	}
	p, _ := newPipeline(t, remote.VLLM, func(w http.ResponseWriter, _ *http.Request) {
		output := outputs[0]
		outputs = outputs[1:]
		writeVLLMStream(w, encodeText(output+endMarker))
	})
	calls := testutil.Must(llamada.Collect(p.Stream(t.Context(), newToolRequest()))).Message.Calls()
	if len(calls) != 1 || calls[0].Text != validArguments {
		t.Errorf("got %+v, expected 1 call with %s", calls, validArguments)
	}
}

func TestReplicaFailsOverOnlyBeforeTheFirstToken(t *testing.T) {
	writeError := func(w http.ResponseWriter, _ *http.Request) {
		writeEvent(w, object{"error": object{"code": 500, "message": "cannot run " + secretText}})
	}
	writeStatus := func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, secretText, http.StatusInternalServerError)
	}
	crash := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	writeInvalidJSON := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "data: "+secretText+"\n\n") }
	progressEvent, tokenEvent := object{"prompt_progress": object{}}, object{"content": "a", "tokens": encodeText("a")}
	for name, test := range map[string]struct {
		firstEvent   object
		fail         http.HandlerFunc
		expectedKind llamada.ErrorKind
	}{
		"error status":            {nil, writeStatus, ""},
		"error as first event":    {nil, writeError, ""},
		"crash during prefill":    {progressEvent, crash, ""},
		"error after a token":     {tokenEvent, writeError, llamada.KindEngine},
		"crash after a token":     {tokenEvent, crash, llamada.KindEngine},
		"truncated after a token": {tokenEvent, func(http.ResponseWriter, *http.Request) {}, llamada.KindEngine},
		"invalid JSON":            {tokenEvent, writeInvalidJSON, llamada.KindEngine},
		"stall":                   {tokenEvent, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, llamada.KindEngine},
	} {
		p, log := newPipeline(t, remote.LlamaServer, func(w http.ResponseWriter, r *http.Request) {
			if test.firstEvent != nil {
				writeEvent(w, test.firstEvent)
			}
			test.fail(w, r)
		}, newOutputHandler(writeLlamaServerStream, "Fine."+endMarker))
		_, err := llamada.Collect(p.Stream(t.Context(), newToolRequest()))
		if getErrorKind(err) != test.expectedKind || test.expectedKind == "" && err != nil {
			t.Errorf("%s: got %#v, expected the error kind %q", name, err, test.expectedKind)
		}
		if text := fmt.Sprint(log, err); strings.Contains(text, secretText) || !strings.Contains(text, "a replica failed") {
			t.Errorf("%s: the log and the error are %s, expected a replica failure without %s", name, text, secretText)
		}
	}
}

func TestTokenLimitInsideCharacterEndsWithLength(t *testing.T) {
	p, _ := newPipeline(t, remote.LlamaServer, func(w http.ResponseWriter, _ *http.Request) {
		writeEvent(w, object{"content": "a", "tokens": encodeText("a")})
		writeEvent(w, object{"error": object{"code": 500, "message": "Failed to parse input at pos 0: a"}})
	})
	if reply, err := llamada.Collect(p.Stream(t.Context(), newToolRequest())); err != nil || reply.Ending != llamada.EndLength {
		t.Errorf("got %+v, %v, expected the ending %s", reply, err, llamada.EndLength)
	}
}
