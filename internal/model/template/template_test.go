package template_test

import (
	"encoding/json/jsontext"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var loadTinyTokenizer = sync.OnceValues(func() (*token.Tokenizer, error) {
	return token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Markers: true}))
})

func loadFromFS(files fs.FS) (*template.Template, error) {
	tokenizer, err := loadTinyTokenizer()
	if err != nil {
		return nil, err
	}
	return template.Load(func(name string) ([]byte, error) { return fs.ReadFile(files, name) }, tokenizer)
}

func loadSource(source string) (*template.Template, error) {
	return loadFromFS(fstest.MapFS{
		"chat_template.jinja":   {Data: []byte(source)},
		"tokenizer_config.json": {Data: []byte(`{"bos_token": null, "eos_token": {"content": "<|im_end|>"}, "chat_template": "unused"}`)},
	})
}

func mustLoad(tb testing.TB, source string) *template.Template {
	tb.Helper()
	tmpl, err := loadSource(source)
	if err != nil {
		tb.Fatal(err)
	}
	return tmpl
}

func loadQwenTemplate(tb testing.TB) *template.Template {
	tb.Helper()
	tmpl, err := loadFromFS(os.DirFS(tinymodel.Write(tb, tinymodel.Options{Markers: true})))
	if err != nil {
		tb.Fatal(err)
	}
	return tmpl
}

// renderPrompt returns the prompt with its control tokens enclosed in «».
func renderPrompt(tb testing.TB, tmpl *template.Template, in template.Input) string {
	tb.Helper()
	pieces, err := tmpl.Render(in)
	if err != nil {
		tb.Fatal(err)
	}
	var prompt strings.Builder
	for _, piece := range pieces {
		if piece.IsControl {
			piece.Text = "«" + piece.Text + "»"
		}
		prompt.WriteString(piece.Text)
	}
	return prompt.String()
}

func toJSONValues(texts ...string) []jsontext.Value {
	var list []jsontext.Value
	for _, text := range texts {
		list = append(list, []byte(text))
	}
	return list
}

func TestPythonSemantics(t *testing.T) {
	in := template.Input{
		Vars: toJSONValues(`{"d": {"z": 1, "B": [], "a": {"k": null}}, "s": " a,b,c\u001f"}`,
			`{"n": [1e1, -0, 0.010, 1e-7, 1E22, 18446744073709551616]}`),
		Now: time.Date(2026, 3, 5, 0, 0, 0, 0, time.UTC),
	}
	for source, expected := range map[string]string{
		`{% for k in d %}{{ k }}{% endfor %} {{ d.keys() | join }} {{ d | dictsort | map('first') | join }}`: "zBa zBa aBz",
		`{{ 'z' in d }} {{ 'y' not in d and 'a' in d.a }} {{ 1 in d.values() }}`:                             "True False True",
		`{% for x in n[6:] %}x{% else %}none{% endfor %}`:                                                    "none",
		`{% for x in n if x is float %}{% if loop.index > 2 %}{% break %}{% endif %}{{ x }};{% endfor %}`:    "10.0;0.01;",

		`{{ n }}`:                             "[10.0, 0, 0.01, 1e-07, 1e+22, 18446744073709551616]",
		`{{ d ~ ['it\'s', "\n"] ~ -1 }}`:      `{'z': 1, 'B': [], 'a': {'k': None}}["it's", '\n']-1`,
		`{{ d | tojson }}`:                    `{"z": 1, "B": [], "a": {"k": null}}`,
		`{{ d | tojson(indent=1) }}`:          "{\n \"z\": 1,\n \"B\": [],\n \"a\": {\n  \"k\": null\n }\n}",
		`{{ {'b': {'x': 1}, 'a': n[1:2]}}}`:   "{'b': {'x': 1}, 'a': [0]}",
		`{{ dict(d.a, y=1, x=2, **{'w':3})}}`: "{'k': None, 'y': 1, 'x': 2, 'w': 3}",

		`{{ d | tojson(sort_keys=true, separators=(',', ':')) }}`:                                 `{"B":[],"a":{"k":null},"z":1}`,
		`{{ ['<é🙂>' | tojson, 'é🙂' | tojson(ensure_ascii=true)] | join }}`:                        `"<é🙂>""\u00e9\ud83d\ude42"`,
		`{{ s.strip().split(',')[-1].upper() }} {{ s.split(',', 1)[0].lstrip(' ') }}`:             "C a",
		`{{ s.startswith(('x', ' a')) }} {{ ' a  b '.split() }} {{ '-'.join('ab') }}`:             "True ['a', 'b'] a-b",
		`{{ d.get('y', 2) }} {{ d.get('y') }} {{ d.a.items() | list | length }}`:                  "2 None 1",
		`{{ s is iterable }} {{ d is sequence }} {{ none is iterable }} {{ tools }}`:              "True True False None",
		`{{ 'ß'.upper() }} {{ 'a b'.title().removesuffix('B') }}{{ '<"' | e }} {{ 'z' is in d }}`: "SS A &lt;&#34; True",
		`{{ strftime_now('%d %b %Y, %B %-d') }}`:                                                  "05 Mar 2026, March 5",
		"  {% generation %}\r\nx\n  {%- endgeneration %}\n":                                       "x",
		`{# {{ a.strip() }} #}{% raw %}{{ a ~ b }}{% endraw %}{{ 'a in b ~ }} {c: d}'}}`:          "{{ a ~ b }}a in b ~ }} {c: d}",
	} {
		if actual := renderPrompt(t, mustLoad(t, source), in); actual != expected {
			t.Errorf("%s\ngot      %q\nexpected %q", source, actual, expected)
		}
	}
}

func TestRenderToolConversation(t *testing.T) {
	actual := renderPrompt(t, loadQwenTemplate(t), template.Input{
		Tools: toJSONValues(`{"name":"f","max":2.50}`),
		Vars:  toJSONValues(`{"enable_thinking": true}`, `{"enable_thinking": false}`),
		Messages: []template.Message{
			{Role: "user", Content: "Hi"},
			{Role: "assistant", Reasoning: "Hm", Calls: []template.Call{
				{Name: "f", Arguments: []byte(`{"b":2.50,"a":123456789012345678901,"c":-0}`)},
				{Name: "f", Arguments: []byte(`"{oops"`)},
			}},
			{Role: "tool", Content: "ok"},
		},
	})
	for _, expected := range []string{
		`{"name": "f", "max": 2.5}`,
		"«<|im_start|>»assistant\n«<think>»\nHm\n«</think>»\n\n«<tool_call>»\n",
		`"arguments": {"b": 2.50, "a": 123456789012345678901, "c": -0}}`,
		`"arguments": {oops}`,
		"«<tool_response>»\nok\n«</tool_response>»«<|im_end|>»\n«<|im_start|>»assistant\n«<think>»\n\n«</think>»\n\n",
	} {
		if !strings.Contains(actual, expected) {
			t.Errorf("got\n%s\nexpected it to contain %q", actual, expected)
		}
	}
}

func TestVarsCannotOverrideReservedVariables(t *testing.T) {
	tmpl := mustLoad(t, `{{ messages }} {{ tools }} {{ add_generation_prompt }} {{ bos_token }}{{ eos_token }} {{ 'a'.upper() }}`)
	in := template.Input{Vars: toJSONValues(`{"messages": 1, "tools": 1, "add_generation_prompt": 0}`,
		`{"bos_token": 1, "eos_token": 1, "_method": 1}`)}
	if actual, expected := renderPrompt(t, tmpl, in), "[] None True «<|im_end|>» A"; actual != expected || tmpl.EOS() != "<|im_end|>" {
		t.Errorf("got %q and the EOS token %q, expected %q and <|im_end|>", actual, tmpl.EOS(), expected)
	}
}

func TestNamedTemplates(t *testing.T) {
	tmpl, err := loadFromFS(fstest.MapFS{"tokenizer_config.json": {
		Data: []byte(`{"chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]}`),
	}})
	if err != nil {
		t.Fatal(err)
	}
	if actual := renderPrompt(t, tmpl, template.Input{}) +
		renderPrompt(t, tmpl, template.Input{Tools: toJSONValues(`{}`)}) + tmpl.Source(); actual != "DTT" {
		t.Errorf(`got %q, expected "DTT"`, actual)
	}
}

func TestLoadErrors(t *testing.T) {
	for expected, files := range map[string]fstest.MapFS{
		"no chat template": {},
		"not a valid JSON": {"tokenizer_config.json": {Data: []byte("{")}},
		"line 3":           {"chat_template.jinja": {Data: []byte("{{ {'a':\n1}.get('a') }}\n{% if %}")}},
	} {
		if _, err := loadFromFS(files); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error containing %q", err, expected)
		}
	}
}

func TestRaiseExceptionReturnsItsMessage(t *testing.T) {
	_, err := mustLoad(t, `{{ raise_exception('No ' + x) }}`).Render(template.Input{Vars: toJSONValues(`{"x": "<b>"}`)})
	if raised := new(template.RaisedError); !errors.As(err, &raised) || raised.Message != "No <b>" {
		t.Errorf(`got %v, expected the raised message "No <b>"`, err)
	}
}

func TestErrorsDoNotQuoteTheInput(t *testing.T) {
	for _, source := range []string{
		`{{ x + 1 }}`, `{{ x.items() }}`, `{{ x | int + x }}`, `{{ x | float + x }}`, `{{ y.z.strip(x) }}`, `{{ _dict(x) }}`,
		`{{ y | tojson }}`, `{% include '/etc/hostname' %}`, `{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`,
	} {
		_, err := mustLoad(t, source).Render(template.Input{Vars: toJSONValues(`{"x": "secret"}`)})
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, expected an error without the input", source, err)
		}
	}
}

func TestNestingDepthLimit(t *testing.T) {
	buildNestedInput := func(depth int) template.Input {
		return template.Input{Tools: toJSONValues(strings.Repeat("[", depth) + strings.Repeat("]", depth))}
	}
	tmpl := mustLoad(t, `{{ tools | tojson }}`)
	renderPrompt(t, tmpl, buildNestedInput(jsonvalue.MaxDepth))
	if _, err := tmpl.Render(buildNestedInput(jsonvalue.MaxDepth + 1)); !errors.Is(err, jsonvalue.ErrTooDeep) {
		t.Errorf("got %v, expected %v", err, jsonvalue.ErrTooDeep)
	}
}

func TestPythonJSON(t *testing.T) {
	actual, err := template.FormatPythonJSON([]byte(` {"b":[2.50,1E3,{}],"a":"\u00e9<\/\u0001\b\u007f","b2":1,"b2":true}`))
	if expected := `{"b": [2.50, 1E3, {}], "a": "é</\u0001\b` + "\x7f" + `", "b2": true}`; err != nil || actual != expected {
		t.Errorf("got %s, %v, expected %s", actual, err, expected)
	}
	if _, err := template.FormatPythonJSON([]byte(`{"a":`)); err == nil {
		t.Error("truncated JSON: got no error, expected one")
	}
}

func buildToolLoop(stepCount int) template.Input {
	tool := `{"type": "function", "function": {"name": "get_weather", "description": "Get the weather in a city.",
		"parameters": {"type": "object", "required": ["city"],
		"properties": {"city": {"type": "string", "description": "The city"}, "days": {"type": "integer", "minimum": 1}}}}}`
	return template.Input{
		Tools: slices.Repeat(toJSONValues(tool), 15),
		Messages: slices.Repeat([]template.Message{
			{Role: "user", Content: "What is the weather in Paris?"},
			{Role: "assistant", Calls: []template.Call{{Name: "get_weather", Arguments: []byte(`{"city": "Paris"}`)}}},
			{Role: "tool", Content: "Mild, with <1 mm of rain."},
		}, stepCount),
	}
}

func TestConcurrentRenders(t *testing.T) {
	tmpl := loadQwenTemplate(t)
	var group sync.WaitGroup
	for stepCount := 1; stepCount <= 8; stepCount++ {
		expected, _ := tmpl.Render(buildToolLoop(stepCount))
		group.Go(func() {
			if actual, err := tmpl.Render(buildToolLoop(stepCount)); err != nil || !slices.Equal(actual, expected) {
				t.Errorf("%d steps: got %v, %v, expected %v", stepCount, actual, err, expected)
			}
		})
	}
	group.Wait()
}

func BenchmarkRender(b *testing.B) {
	tmpl := loadQwenTemplate(b)
	if path := os.Getenv("TEMPLATE"); path != "" {
		source, err := os.ReadFile(path)
		if err != nil {
			b.Fatal(err)
		}
		tmpl = mustLoad(b, string(source))
	}
	for name, in := range map[string]template.Input{
		"1 step": buildToolLoop(1), "100 steps": buildToolLoop(100), "10000 steps": buildToolLoop(10000),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := tmpl.Render(in); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// FuzzLoad checks that rewriting terminates and does not panic on any source.
func FuzzLoad(f *testing.F) {
	f.Add(`{%- for k in {'a': dict(b=1)}.keys() if k ~ 'x' not in y -%}{{ k.strip()[1:] }}{% endfor %}{# c #}`)
	f.Fuzz(func(t *testing.T, source string) {
		if _, err := loadSource(source); err != nil && strings.Contains(err.Error(), "engine panicked") {
			t.Fatal(err)
		}
	})
}
