//go:build e2e

package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
)

// A referenceTemplate is a chat template with the prompt that transformers renders for each conversation, or nil where it fails.
type referenceTemplate struct {
	Name    string `json:"name"`
	Source  string `json:"source"`
	Prompts []*struct {
		Text string     `json:"text"`
		IDs  []token.ID `json:"ids"`
	} `json:"prompts"`
}

func TestPromptsMatchTransformers(t *testing.T) {
	if testing.Short() {
		t.Skip("this test takes almost a minute")
	}
	conversations, err := os.ReadFile("testdata/conversations.json")
	requireNoError(t, err)
	for _, c := range []struct{ name, vocabulary, templates string }{
		{"smollm2", "smollm2", ""},
		{"qwen3", "qwen3", ""},
		{"qwen2.5", "qwen2_5", ""},
		{"qwen", "qwen3", `qwen.*`},
		{"llama3", "llama3_1", `llama3.*`},
		{"others", "smollm2", `(?!qwen|llama3).*`},
	} {
		t.Run(c.name, func(t *testing.T) {
			directory := installVocabulary(t, c.vocabulary)
			tokenizer := parseTokenizer(t, filepath.Join(directory, "tokenizer.json"))
			var references []referenceTemplate
			input := map[string]any{"directory": installTemplates(t), "templates": c.templates,
				"conversations": jsontext.Value(conversations)}
			runReferenceScript(t, "templates.py", directory, input, &references)
			comparedCount := 0
			for _, reference := range references {
				comparedCount += comparePrompts(t, directory, tokenizer, reference, gjson.ParseBytes(conversations).Array())
				if reference.Source != "" {
					checkControlTokens(t, directory, reference, gjson.ParseBytes(conversations).Array())
				}
			}
			if comparedCount == 0 {
				t.Error("transformers rendered nothing")
			}
			t.Logf("compared %d prompts of %d templates", comparedCount, len(references))
		})
	}
}

// loadTemplate loads the chat template in directory. A non-empty source overrides it.
func loadTemplate(directory, source string, tokenizer *token.Tokenizer) (*template.Template, error) {
	return template.Load(func(name string) ([]byte, error) {
		if name == "chat_template.jinja" && source != "" {
			return []byte(source), nil
		}
		return os.ReadFile(filepath.Join(directory, name))
	}, tokenizer)
}

func comparePrompts(t *testing.T, directory string, tokenizer *token.Tokenizer, reference referenceTemplate,
	conversations []gjson.Result) (comparedCount int) {
	t.Helper()
	tmpl, err := loadTemplate(directory, reference.Source, tokenizer)
	if err != nil {
		t.Errorf("%s: %v", reference.Name, err)
		return 0
	}
	for i, expected := range reference.Prompts {
		name := reference.Name + ", " + conversations[i].Get("name").Str
		pieces, err := tmpl.Render(newTemplateInput(conversations[i]))
		actual, _ := joinPieces(pieces)
		switch {
		case expected == nil && err == nil:
			t.Errorf("%s: rendering succeeded, expected an error as in transformers", name)
		case expected == nil:
			continue
		case err != nil:
			t.Errorf("%s: %v", name, err)
		case actual != expected.Text:
			prefixLength := 0
			for prefixLength < min(len(actual), len(expected.Text)) && actual[prefixLength] == expected.Text[prefixLength] {
				prefixLength++
			}
			start := max(prefixLength-30, 0)
			t.Errorf("%s:\n     got %.100q\nexpected %.100q", name, actual[start:], expected.Text[start:])
		case !slices.Equal(tokenizer.Encode(pieces...), expected.IDs):
			t.Errorf("%s: the text matches, but the token IDs differ", name)
		}
		comparedCount++
	}
	return comparedCount
}

func joinPieces(pieces []token.Piece) (text string, controls []string) {
	for _, piece := range pieces {
		text += piece.Text
		if piece.IsControl {
			controls = append(controls, piece.Text)
		}
	}
	return text, controls
}

var markerPattern = regexp.MustCompile(`<[|｜/]?[\w▁"]+[|｜]?>|\[/?[A-Z_]+\]`)

// checkControlTokens builds a vocabulary in which every marker-like string of the template is a control token, because most models'
// vocabularies are unavailable. The prompts must not change, and markers inside message content must remain plain text.
func checkControlTokens(t *testing.T, directory string, reference referenceTemplate, conversations []gjson.Result) {
	t.Helper()
	markers := slices.Compact(slices.Sorted(slices.Values(markerPattern.FindAllString(reference.Source, -1))))
	addedTokens := []map[string]any{}
	for id, marker := range markers {
		addedTokens = append(addedTokens, map[string]any{"id": id, "content": marker, "special": true})
	}
	addedJSON, _ := json.Marshal(addedTokens)
	tokenizer, err := token.Parse(fmt.Appendf(nil,
		`{"added_tokens": %s, "pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {}, "merges": []}}`, addedJSON))
	requireNoError(t, err)
	tmpl, err := loadTemplate(directory, reference.Source, tokenizer)
	requireNoError(t, err)
	render := func(conversation gjson.Result, suffix string) (string, []string) {
		input := newTemplateInput(conversation)
		for i := range input.Messages {
			if input.Messages[i].Content != "" {
				input.Messages[i].Content += suffix
			}
		}
		pieces, _ := tmpl.Render(input) // an error is reported as a text mismatch
		return joinPieces(pieces)
	}
	for i, expected := range reference.Prompts {
		if expected == nil {
			continue
		}
		text, controls := render(conversations[i], "")
		_, withMarkers := render(conversations[i], strings.Join(markers, ""))
		if text != expected.Text || !slices.Equal(controls, withMarkers) {
			t.Errorf("%s, %s: control tokens change the prompt", reference.Name, conversations[i].Get("name").Str)
		}
	}
}

func newTemplateInput(conversation gjson.Result) template.Input {
	input := template.Input{Vars: []jsontext.Value{[]byte(conversation.Get("vars").Raw)}, Now: time.Now()}
	for _, tool := range conversation.Get("tools").Array() {
		input.Tools = append(input.Tools, []byte(tool.Raw))
	}
	for _, m := range conversation.Get("messages").Array() {
		message := template.Message{
			Role: m.Get("role").Str, Content: m.Get("content").Str,
			Reasoning: m.Get("reasoning_content").Str, CallID: m.Get("tool_call_id").Str,
		}
		for _, call := range m.Get("tool_calls").Array() {
			message.Calls = append(message.Calls, template.Call{
				ID: call.Get("id").Str, Name: call.Get("function.name").Str, Arguments: []byte(call.Get("function.arguments").Raw),
			})
		}
		input.Messages = append(input.Messages, message)
	}
	return input
}
