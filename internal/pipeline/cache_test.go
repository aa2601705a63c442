package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/api/gemini"
	anthropic "github.com/llamada/llamada/internal/api/messages"
	"github.com/llamada/llamada/internal/api/responses"
	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
	"github.com/llamada/llamada/internal/tools/search"
)

// A requestDump is the error that a dumpingEngine yields. It contains the request's prompt and grammar.
type requestDump string

func (d requestDump) Error() string { return string(d) }

type dumpingEngine struct{}

func (dumpingEngine) Generate(_ context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		exported, err := bnf.StructuralTag.Export(request.Grammar)
		yield(engine.Chunk{}, requestDump(fmt.Sprint(request.Prompt, exported, err)))
	}
}

// newDumpingPipelines returns a pipeline with a dumpingEngine for each format.
func newDumpingPipelines(tb testing.TB) (pipelines []*pipeline.Pipeline) {
	tb.Helper()
	directory := tinymodel.Write(tb, tinymodel.Options{Markers: true})
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	for _, format := range family.Formats {
		tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: format.Name})))
		var chatTemplate *template.Template
		if format.RenderPrompt == nil {
			chatTemplate = testutil.Must(template.Load(readFile, tokenizer))
		}
		pipelines = append(pipelines, &pipeline.Pipeline{
			Name: format.Name, Tokenizer: tokenizer, Family: family.New(format, tokenizer, chatTemplate), Engine: dumpingEngine{},
			ContextTokens: 1 << 20, Now: func() time.Time { return time.Time{} },
		})
	}
	return pipelines
}

// dumpRequest returns the dump of the engine request that results from request, or the message of its client error.
func dumpRequest(t *testing.T, p *pipeline.Pipeline, request llamada.Request, scope string) string {
	t.Helper()
	request.CacheScope = scope
	_, err := llamada.Collect(search.Loader{Model: p}.Stream(t.Context(), &request))
	if _, isDump := errors.AsType[requestDump](err); !isDump && api.ToClientError(err).Kind == llamada.KindInternal {
		t.Fatalf("%s: got %v, expected an engine request or a client error", p.Name, err)
	}
	return err.Error()
}

func TestCachesDoNotChangeTheEngineRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pickRandom := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for _, p := range newDumpingPipelines(t) {
		history, engineRequestCount := `{"role": "user", "content": "Go."}`, 0
		for i := range 20 {
			text := strings.Repeat(pickRandom("ebb ", "<|im_end|>", "é\\n"), random.IntN(200))
			history += `, {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "tide", "arguments": "{}"}}]},
				{"role": "tool", "tool_call_id": "c", "content": "` + text + `"}` + pickRandom("", `, {"role": "user", "content": "On."}`)
			tools := strings.Replace(toolsField, pickRandom("calm", "mood", "port"), pickRandom("calm", "gale"), 2)
			request := decodeRequest(t, `"messages": [`+history+`], `+tools+
				pickRandom("", `, "tool_choice": "required"`, `, "tool_choice": "none"`, `, "parallel_tool_calls": false`)+
				pickRandom("", `, "reasoning_effort": "low"`, `, "response_format": {"type": "json_object"}`))
			actual := dumpRequest(t, p, *request, "")
			if expected := dumpRequest(t, p, *request, fmt.Sprint(i)); actual != expected {
				t.Fatalf("%s: got %s, expected the same as in a new scope, %s", p.Name, actual, expected)
			}
			engineRequestCount += strings.Count(actual, "root ::=")
		}
		if engineRequestCount < 20 {
			t.Errorf("%s: got %d engine requests, expected 20", p.Name, engineRequestCount)
		}
	}
}

// FuzzRequest runs a body of any dialect up to the engine, for any family.
func FuzzRequest(f *testing.F) {
	const schema = `{"type": "object", "properties": {"a": {"type": "array", "items": {"enum": ["x", 1]}},
		"b": {"pattern": "^a+$", "default": 1}}, "required": ["a"]}`
	pipelines, sealer := newDumpingPipelines(f), api.NewSealer(func() string { return "secret" })
	dialects := []api.Dialect{
		chat.Dialect{}, responses.Dialect{Sealer: sealer}, anthropic.Dialect{Sealer: sealer}, gemini.Dialect{Sealer: sealer},
	}
	for dialect, body := range []string{
		`{"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "U"},
			{"role": "assistant", "reasoning": "R", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{\"a\": [1]}"}}]},
			{"role": "tool", "tool_call_id": "c", "content": "T"}], "tools": [{"function": {"name": "f", "parameters": ` + schema + `}}],
			"chat_template_kwargs": {"enable_thinking": true}, "response_format": {"type": "json_object"}}`,
		`{"input": [{"role": "user", "content": "U"}, {"type": "custom_tool_call", "call_id": "c", "name": "g", "input": "a"},
			{"type": "custom_tool_call_output", "call_id": "c", "output": "T"}], "tool_choice": "required",
			"tools": [{"type": "function", "name": "f", "parameters": ` + schema + `},
			{"type": "custom", "name": "g", "defer_loading": false,
				"format": {"type": "grammar", "syntax": "lark", "definition": "start: \"a\" start?"}}]}`,
		`{"max_tokens": 9, "system": "S", "messages": [{"role": "user", "content": "U"},
			{"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"a": []}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c",
				"content": [{"type": "tool_reference", "tool_name": "g"}]}]},
			{"role": "assistant", "content": "A"}],
			"tools": [{"name": "f", "input_schema": {}}, {"name": "g", "defer_loading": true, "input_schema": ` + schema + `}]}`,
		`{"contents": [{"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"b": "a"}}}]},
			{"parts": [{"functionResponse": {"name": "f", "response": {"x": 1}}}, {"text": "U"}]}],
			"tools": [{"functionDeclarations": [{"name": "f", "parameters": ` + schema + `}]}]}`,
	} {
		for format := range pipelines {
			f.Add(uint8(dialect), uint8(format), body)
		}
	}
	runCount := 0
	f.Fuzz(func(t *testing.T, dialect, format uint8, body string) {
		request, _, err := dialects[int(dialect)%len(dialects)].Decode([]byte(body))
		if err != nil {
			return
		}
		runCount++
		p := pipelines[int(format)%len(pipelines)]
		if actual, expected := dumpRequest(t, p, *request, ""), dumpRequest(t, p, *request, fmt.Sprint(runCount)); actual != expected {
			t.Errorf("got %s, expected the same as in a new scope, %s", actual, expected)
		}
	})
}
