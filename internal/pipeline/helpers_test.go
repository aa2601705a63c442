package pipeline_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/pipeline/pipelinetest"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var (
	decodeRequest  = pipelinetest.DecodeRequest
	formatMessages = pipelinetest.FormatMessages
	assertReply    = pipelinetest.AssertReply
)

const contextTokens = 4096

// Fields of a Chat request. No mask enforces a backreference, so the tool "label" and the answer need validation.
const (
	toolsField = `"tools": [
	{"type": "function", "function": {"name": "tide",
		"parameters": {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}}},
	{"type": "function", "function": {"name": "mood",
		"parameters": {"type": "object", "properties": {"is": {"enum": ["calm", "cross"]}}, "required": ["is"]}}},
	{"type": "function", "function": {"name": "label",
		"parameters": {"type": "object", "properties": {"s": {"type": "string", "pattern": "^([a-z]+)-\\1$"}}, "required": ["s"]}}}]`

	backreferenceFormatField = `"response_format": {"type": "json_schema",
		"json_schema": {"schema": {"type": "string", "pattern": "^(.)-\\1$"}}}`
)

// Valid arguments of the tool "tide".
const (
	faroArguments  = `{"port": "Faro"}`
	sinesArguments = `{"port": "Sines"}`
)

// Messages of a Chat request.
const (
	userMessage  = `{"role": "user", "content": "Tides?"}`
	callsMessage = `{"role": "assistant", "content": null, "tool_calls": [
		{"id": "a", "function": {"name": "tide", "arguments": "{\"port\":\"Vigo\",\"at\":2.50}"}},
		{"id": "b", "function": {"name": "mood", "arguments": ""}}]}`
	resultA = `{"role": "tool", "tool_call_id": "a", "content": "high"}`
	resultB = `{"role": "tool", "tool_call_id": "b", "content": "calm"}`
)

// A continuationFunc returns a fake model's continuations of its output so far, in descending probability.
type continuationFunc func(output string) []string

// preferTexts continues the first of texts that has the output as a prefix, and then ends the turn.
func preferTexts(texts ...string) continuationFunc {
	return func(output string) (continuations []string) {
		for _, text := range texts {
			if continuation, ok := strings.CutPrefix(text+"<|im_end|>", output); ok {
				continuations = append(continuations, continuation)
			}
		}
		return continuations
	}
}

// computeLogits returns logits that favor the first token of each continuation of the last turn in history.
func computeLogits(tokenizer *token.Tokenizer, getContinuations continuationFunc, history string) []float32 {
	const turnPrefix = "<|im_start|>assistant\n"
	output := strings.TrimPrefix(history[strings.LastIndex(history, turnPrefix)+len(turnPrefix):], "<think>\n\n</think>\n\n")
	logits := make([]float32, tokenizer.VocabSize())
	for _, terminator := range []string{`"`, "}", "]", "</think>", "<|im_end|>"} { // chosen when all continuations are masked
		logits[tokenizer.Encode(tokenizer.Split(terminator)...)[0]] = 30
	}
	for rank, continuation := range slices.Backward(getContinuations(output)) {
		if ids := tokenizer.Encode(tokenizer.Split(continuation[:min(len(continuation), 40)])...); len(ids) > 0 {
			logits[ids[0]] = 60 - float32(rank)/100
		}
	}
	return logits
}

// newPipeline returns a pipeline in which only the transformer is fake. The decode loop and the masks are real.
func newPipeline(t *testing.T, format *family.Format, getContinuations continuationFunc) *pipeline.Pipeline {
	directory := tinymodel.Write(t, tinymodel.Options{Markers: format == family.Qwen3, Family: format.Name})
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	tokenizer := testutil.Must(token.Parse(testutil.Must(readFile("tokenizer.json"))))
	modelFamily := family.New(format, tokenizer, testutil.Must(template.Load(readFile, tokenizer)))
	localEngine := newLocalEngine(t, mask.NewVocab(tokenizer, modelFamily.EndTokens()), func(history string) []float32 {
		return computeLogits(tokenizer, getContinuations, history)
	})
	return &pipeline.Pipeline{Name: "fake", Tokenizer: tokenizer, Family: modelFamily, Engine: localEngine, ContextTokens: contextTokens}
}

// newConformingPipeline returns a Qwen3 pipeline whose engine generates the longest prefix of output that the grammar allows.
// For a long output it is much faster than newPipeline.
func newConformingPipeline(t *testing.T, output string) *pipeline.Pipeline {
	p := newPipeline(t, family.Qwen3, nil)
	vocab := mask.NewVocab(p.Tokenizer, p.Family.EndTokens())
	p.ContextTokens = 1 << 16
	p.Engine = engineFunc(func(request engine.Request) ([]engine.Chunk, error) {
		chunks, matcher := newChunks(p.Tokenizer, output, 0), vocab.NewMatcher(request.Grammar)
		if i := slices.IndexFunc(chunks[1].Tokens, func(id token.ID) bool { return matcher.Accept(id) != nil }); i >= 0 {
			chunks[1].Tokens = chunks[1].Tokens[:i]
		}
		return chunks, nil
	})
	return p
}

// collectReply returns the reply to a request, and checks that the deltas of each part add up to its text.
func collectReply(t *testing.T, p *pipeline.Pipeline, fields string) *llamada.Reply {
	t.Helper()
	var streamedText, closedText string
	reply, err := llamada.Collect(func(yield func(llamada.Event, error) bool) {
		for event, err := range p.Stream(t.Context(), decodeRequest(t, fields)) {
			switch event.Kind {
			case llamada.EventOpen:
				streamedText += "\x00" + event.Part.Tool + event.Part.CallID
			case llamada.EventDelta:
				streamedText += event.Part.Text
			case llamada.EventClose:
				closedText += "\x00" + event.Part.Tool + event.Part.CallID + event.Part.Text
			}
			if !yield(event, err) {
				return
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	if streamedText != closedText {
		t.Fatalf("streamed %q, expected the text of the closed parts, %q", streamedText, closedText)
	}
	return reply
}

// formatCalls returns calls in a family's syntax. Each call is a pair of a tool name and its arguments.
func formatCalls(format *family.Format, pairs ...string) string {
	var calls []string
	for pair := range slices.Chunk(pairs, 2) {
		calls = append(calls, format.Call.Open+pair[0]+format.AfterName+pair[1]+format.Call.Close)
	}
	return format.Section.Open + strings.Join(calls, format.Separator) + format.Section.Close
}

// forEachFormat runs test with markers that are control tokens, and with markers that are text.
func forEachFormat(t *testing.T, test func(*testing.T, *family.Format)) {
	for _, format := range []*family.Format{family.Qwen3, family.Generic} {
		t.Run(format.Name, func(t *testing.T) { test(t, format) })
	}
}
