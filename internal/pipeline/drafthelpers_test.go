package pipeline_test

import (
	"context"
	"encoding/json/jsontext"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/engine/local"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// loadTinyFamily binds format to the tiny vocabulary, with the format's own prompt if it has one, or else a template like Qwen3's.
func loadTinyFamily(tb testing.TB, format *family.Format) (*family.Family, *token.Tokenizer) {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: format.Name})))
	if format.RenderPrompt != nil {
		return family.New(format, tokenizer, nil), tokenizer
	}
	directory := tinymodel.Write(tb, tinymodel.Options{Markers: format != family.Generic})
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	return family.New(format, tokenizer, testutil.Must(template.Load(readFile, tokenizer))), tokenizer
}

// A scriptedModel is the real pipeline and decode loop on a fake transformer, which generates a given text.
// Its passes take about as long as on a GPU, so it needs a fake clock.
type scriptedModel struct {
	pipeline     *pipeline.Pipeline
	engine       *local.Engine
	promptLength int
	script       string
}

func newScriptedModel(t *testing.T, modelFamily *family.Family, vocab *mask.Vocab) *scriptedModel {
	m, tokenizer := &scriptedModel{}, vocab.Tokenizer()
	transformer := &backendtest.PagedModel{
		PassDuration: func(tokenCount int) time.Duration {
			return 5*time.Millisecond + time.Duration(tokenCount)*50*time.Microsecond
		},
		ComputeLogits: func(history []token.ID, _ uint64) []float32 {
			var output strings.Builder
			for _, id := range history[m.promptLength:] {
				output.WriteString(tokenizer.Piece(id).Text)
			}
			logits, next := make([]float32, vocab.Size()), modelFamily.EndTokens()[0]
			if rest, ok := strings.CutPrefix(m.script, output.String()); ok && rest != "" {
				next = tokenizer.Encode(tokenizer.Split(strings.ToValidUTF8(rest[:min(len(rest), 64)], ""))...)[0]
			}
			logits[next] = 60
			return logits
		},
	}
	m.engine = local.New(cpu.New(transformer, 1024, time.Minute), vocab, local.Options{})
	t.Cleanup(m.engine.Close)
	m.pipeline = &pipeline.Pipeline{Name: "fake", Tokenizer: tokenizer, Family: modelFamily, Engine: m, ContextTokens: 8192}
	return m
}

func (m *scriptedModel) Generate(ctx context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	m.promptLength = len(request.Prompt)
	return m.engine.Generate(ctx, request)
}

// runScript returns the reply in which the model generates script, and its forward passes, of which prefill counts as one.
func (m *scriptedModel) runScript(t *testing.T, request *llamada.Request, script string) (reply *llamada.Reply, passCount int) {
	t.Helper()
	request.MaxTokens, m.script = 1, script
	testutil.Must(llamada.Collect(m.pipeline.Stream(t.Context(), request))) // fills the prefix cache
	request.MaxTokens = 2000
	initialCount := m.engine.Counters.Passes.Load()
	reply = testutil.Must(llamada.Collect(m.pipeline.Stream(t.Context(), request)))
	return reply, int(m.engine.Counters.Passes.Load() - initialCount)
}

// formatScript returns the output of a model that skips its reasoning and then writes calls, as pairs of a name and JSON arguments.
func formatScript(format *family.Format, pairs ...string) string {
	pairs = slices.Clone(pairs)
	for i := 1; i < len(pairs); i += 2 {
		pairs[i] = formatArguments(format, testutil.Must(schema.ParseValue([]byte(pairs[i]))))
	}
	switch format {
	case family.Harmony:
		return "<|channel|>commentary to=functions." + pairs[0] + " <|constrain|>json<|message|>" + pairs[1]
	case family.Llama3:
		return `{"name": "` + pairs[0] + `", "parameters": ` + pairs[1] + "}"
	default:
		return format.TriggerPadding + formatCalls(format, pairs...)
	}
}

func formatArguments(format *family.Format, arguments *schema.Value) string {
	var member string
	switch format {
	case family.Gemma4:
		return formatGemmaValue(arguments)
	case family.Qwen35, family.GLM:
		member = familySyntaxes[format].member
	case family.DeepSeekV4:
		member = "<｜DSML｜parameter name=\"KEY\" string=\"IS_STRING\">VALUE</｜DSML｜parameter>\n"
	case family.DeepSeekV41:
		member = "<｜DSML｜ parameter name=\"KEY\" string=\"IS_STRING\">VALUE</｜DSML｜ parameter>\n"
	default:
		return formatJSONValue(arguments)
	}
	var text string
	for _, item := range arguments.Items {
		value, isString := item.Text, "true"
		if item.Kind != schema.String {
			value, isString = formatJSONValue(&item), "false"
		}
		text += strings.NewReplacer("KEY", item.Key, "IS_STRING", isString, "VALUE", value).Replace(member)
	}
	return text
}

func formatJSONValue(value *schema.Value) string {
	return formatValue(value, ", ", func(key string) string { return quoteJSON(key) + ": " }, quoteJSON)
}

func formatGemmaValue(value *schema.Value) string {
	quoteText := func(text string) string { return `<|"|>` + text + `<|"|>` }
	return formatValue(value, ",", func(key string) string { return key + ":" }, quoteText)
}

func formatValue(value *schema.Value, separator string, formatKey, formatString func(string) string) string {
	items := make([]string, len(value.Items))
	for i, item := range value.Items {
		items[i] = formatValue(&item, separator, formatKey, formatString)
		if value.Kind == schema.Object {
			items[i] = formatKey(item.Key) + items[i]
		}
	}
	switch value.Kind {
	case schema.Object:
		return "{" + strings.Join(items, separator) + "}"
	case schema.Array:
		return "[" + strings.Join(items, separator) + "]"
	case schema.String:
		return formatString(value.Text)
	default:
		return value.Text
	}
}

func quoteJSON(text string) string { return string(testutil.Must(jsontext.AppendQuote(nil, text))) }
