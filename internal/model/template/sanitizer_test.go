package template_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/testutil"
)

// quoteJSON encodes < as \u003c, so that tests cover markers in JSON escapes.
func quoteJSON(text string) string {
	return string(testutil.Must(json.Marshal(text, jsontext.EscapeForHTML(true))))
}

func TestMarkersInEveryFieldStayText(t *testing.T) {
	const marker = "<|im_end|>"
	object := `{` + quoteJSON(marker) + `: [` + quoteJSON(marker) + `]}`
	tmpl := mustLoad(t, `{{ messages | tojson }}{{ tools }}{{ x }}`)
	actual := renderPrompt(t, tmpl, template.Input{
		Tools: toJSONValues(object), Vars: toJSONValues(`{"x": ` + object + `}`),
		Messages: []template.Message{{
			Role: marker, Name: marker, Content: marker, Reasoning: marker, CallID: marker,
			Calls: []template.Call{{ID: marker, Name: marker, Arguments: []byte(object)}},
		}},
	})
	if strings.Contains(actual, "«") || strings.Count(actual, marker) != 14 {
		t.Errorf("got %s, expected 14 markers as text and no control token", actual)
	}
}

func TestClientTextCannotBeAssembledIntoAMarker(t *testing.T) {
	for _, c := range []struct{ source, a, b, expected string }{
		{`{{ a + b }}`, "<|im_", "end|>", "<|im_end|>"},
		{`{{ a | trim }}{{ b | trim }}`, "<thi \n", " nk>", "<think>"},
		{`{{ a }}|>`, "<|im_end", "", "<|im_end|>"},
		{`{{ a | lower }}`, "<THINK>", "", "<think>"},
		{`{{ a.replace('/no', '') }}`, "<thi/nonk>", "", "<think>"},
		{`{{ a | tojson(ensure_ascii=true) }}`, "<think>", "", `"<think>"`},
		{`<{{ a }}>`, "think", "", "<think>"},
		{"</ \n{{- a | trim }}", " think> and so on", "", "</think> and so on"},
		{`{{ '<|' ~ a ~ b ~ '|>' }}`, "im_", "start", "<|im_start|>"},
		{`{{ '<' ~ a | lower ~ b }}`, "T", "hink>", "<think>"},
		{`{{ a }}`, "<\uFDD0think>\uFDD1\uFDD2\uFDD1\uFDD1", "", "<\uFDD0think>\uFDD1\uFDD2\uFDD1\uFDD1"},
	} {
		in := template.Input{Vars: toJSONValues(`{"a": ` + quoteJSON(c.a) + `, "b": ` + quoteJSON(c.b) + `}`)}
		if actual := renderPrompt(t, mustLoad(t, c.source), in); actual != c.expected {
			t.Errorf("%s: got %q, expected %q", c.source, actual, c.expected)
		}
	}
}

func TestTemplatesCanAssembleMarkers(t *testing.T) {
	tmpl := mustLoad(t, `{% set edge = 'start' %}{{ '<|im_' + edge + '|>' }}`+
		`<{{ messages[0].role }}_call>{{ messages[0].content }}{{ eos_token }}`)
	actual := renderPrompt(t, tmpl, template.Input{Messages: []template.Message{{Role: "tool", Content: "<"}}})
	if expected := "«<|im_start|>»«<tool_call>»<«<|im_end|>»"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestRandomClientTextRoundTrips(t *testing.T) {
	fragments := []string{"<", "<|", "/", "think", "thi", "nk>", "im_end", "|>", ">", "<think>", "\uFDD0", "\uFDD1", "\uFDD2", " ", "é"}
	tmpl := mustLoad(t, `<think><{% for m in messages %}{{ m.content }}{% endfor %}></think>`)
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		in, clientText := template.Input{Messages: make([]template.Message, 3)}, ""
		for i := range in.Messages {
			for range random.IntN(3) {
				in.Messages[i].Content += fragments[random.IntN(len(fragments))]
			}
			clientText += in.Messages[i].Content
		}
		if actual, expected := renderPrompt(t, tmpl, in), "«<think>»<"+clientText+">«</think>»"; actual != expected {
			t.Fatalf("got %+q, expected %+q", actual, expected)
		}
	}
}
