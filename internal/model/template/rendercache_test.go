package template_test

import (
	"testing"

	"github.com/llamada/llamada/internal/model/template"
)

func TestToolRenderCacheIsKeyedByFormat(t *testing.T) {
	tmpl := mustLoad(t, `{%- macro format_function_declaration(data) %} {{ data.name | upper }} {% endmacro -%}
		{%- for tool in tools -%}
		{{- format_function_declaration(tool) | trim if by_macro else tool | tojson(indent=width) }}{%- endfor -%}`)
	for range 2 {
		for vars, expected := range map[string]string{
			`{"by_macro": true}`: "AB",
			`{"width": null}`:    `{"name": "a"}{"name": "b"}`,
			`{"width": 0}`:       "{\n\"name\": \"a\"\n}{\n\"name\": \"b\"\n}",
			`{"width": 1}`:       "{\n \"name\": \"a\"\n}{\n \"name\": \"b\"\n}",
		} {
			in := template.Input{Tools: toJSONValues(`{"name":"a"}`, `{"name":"b"}`), Vars: toJSONValues(vars)}
			if first, second := renderPrompt(t, tmpl, in), renderPrompt(t, tmpl, in); first != expected || second != expected {
				t.Errorf("%s: got %q and %q, expected %q", vars, first, second, expected)
			}
		}
	}
}

func TestToolRenderCacheIsKeyedByVariables(t *testing.T) {
	tmpl := mustLoad(t, `{%- macro format_function_declaration(data) %}{{ data.name }}{{ mark }}{% endmacro -%}
		{%- for tool in tools -%}{{- format_function_declaration(tool) }}{%- endfor -%}`)
	for _, mark := range []string{"!", "?", "?", "!"} {
		in := template.Input{Tools: toJSONValues(`{"name":"a"}`), Vars: toJSONValues(`{"mark": "` + mark + `"}`)}
		if actual := renderPrompt(t, tmpl, in); actual != "a"+mark {
			t.Errorf("got %q, expected %q", actual, "a"+mark)
		}
	}
}
