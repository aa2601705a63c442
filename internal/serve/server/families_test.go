package server_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// strictTemplate accepts only a leading system message, and only call ids of nine characters.
const strictTemplate = `{{ tools | tojson if tools }}{% for m in messages %}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('late system message') }}{% endif %}
{%- if m.tool_call_id and m.tool_call_id | length != 9 %}{{ raise_exception('wrong id') }}{% endif -%}
<|im_start|>{{ m.role }} {{ m.tool_call_id }} {{ m.reasoning_content }}{{ m.content }}
{{- m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endfor %}`

func newFamilyServer(t *testing.T, name string, texts *[]string) (http.Handler, *fakeengine.Engine) {
	directory := tinymodel.Write(t, tinymodel.Options{Family: name})
	if err := os.WriteFile(filepath.Join(directory, "chat_template.jinja"), []byte(strictTemplate), 0o600); err != nil {
		t.Fatal(err)
	}
	model, engine := fakeengine.NewModel(t, directory, name, 4096, func(string) []string { return *texts })
	return newServer(t.Output(), model), engine
}

func forEachFamily(t *testing.T, test func(t *testing.T, name string)) {
	var names []string
	for _, format := range family.Formats {
		names = append(names, format.Name)
	}
	for _, name := range slices.Compact(names) {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// formatCallVariants returns a call with one string argument in the syntax of every family.
func formatCallVariants(tool, key, value string) []string {
	object := `{"` + key + `": ` + strconv.Quote(value) + "}"
	variants := []string{
		"<|channel|>commentary to=functions." + tool + "<|message|>" + object,
		`{"name": "` + tool + `", "parameters": ` + object + "}",
	}
	for _, f := range family.Formats {
		for _, arguments := range []string{
			object, "{" + key + `:<|"|>` + value + `<|"|>}`,
			"<parameter=" + key + ">\n" + value + "\n</parameter>\n",
			"<arg_key>" + key + "</arg_key><arg_value>" + value + "</arg_value>",
			`<｜DSML｜parameter name="` + key + `" string="true">` + value + "</｜DSML｜parameter>\n",
			`<｜DSML｜ parameter name="` + key + `" string="true">` + value + "</｜DSML｜ parameter>\n",
		} {
			variants = append(variants, f.Section.Open+f.Call.Open+tool+f.AfterName+arguments+f.Call.Close+f.Section.Close)
		}
	}
	return variants
}

func TestFaultMixedToolTypes(t *testing.T) {
	const request = `{"input": "Which crates are in aisle 4?", "tool_choice": "required", "tools": [{"type": "web_search"},
		{"type": "function", "name": "count_stock", "parameters": {"properties": {"sku": {"type": "string"}}}},
		{"type": "custom", "name": "apply_diff", "format": {"type": "text"}},
		{"type": "custom", "name": "dial", "format": {"type": "grammar", "syntax": "regex", "definition": "a|\\d+"}},
		{"type": "custom", "name": "nest",
			"format": {"type": "grammar", "syntax": "lark", "definition": "start: \"(\" start \")\" | /\"\\n/"}},
		{"type": "namespace", "name": "depot",
			"tools": [{"type": "function", "name": "list_aisle", "parameters": {"properties": {"aisle": {"type": "string"}}}}]}]`
	forEachFamily(t, func(t *testing.T, name string) {
		var texts []string
		s, engine := newFamilyServer(t, name, &texts)
		for expected, candidates := range map[string][]string{
			`["function_call","count_stock","{\"sku\": \"A\"}"]`:          formatCallVariants("count_stock", "sku", "A"),
			`["function_call","depot","list_aisle","{\"aisle\": \"4\"}"]`: formatCallVariants("depot__list_aisle", "aisle", "4"),
			`["custom_tool_call","apply_diff","-\"a\"\n+\\b"]`:            formatCallVariants("apply_diff", "input", "-\"a\"\n+\\b"),
			`["custom_tool_call","dial","12"]`: append(formatCallVariants("dial", "input", "a1"),
				formatCallVariants("dial", "input", "12")...),
			`["custom_tool_call","nest","((\"\n))"]`: append(formatCallVariants("nest", "input", "((\"\n)"),
				formatCallVariants("nest", "input", "((\"\n))")...),
		} {
			texts = candidates
			expectResponse(t, sendRequest(s, postResponses, request+"}"), 200, "output.0.[type,namespace,name,arguments,input]", expected)
		}
		prompt := engine.TakePrompts()[0]
		if strings.Count(prompt, "web_search") != 1 || !strings.Contains(prompt, "unavailable: web_search") ||
			!strings.Contains(prompt, "depot__list_aisle") {
			t.Errorf("got the prompt %q, expected the namespaced tool and web_search only as unavailable", prompt)
		}

		// A long argument is streamed incrementally.
		texts = formatCallVariants("apply_diff", "input", strings.Repeat("~", 300))
		deltas := gjson.Get(wire.ParseEvents(t, sendRequest(s, postResponses, request+`, "stream": true}`).Body.String()), "#.delta|#")
		if deltas.Int() < 100 {
			t.Errorf("got %s deltas, expected at least 100", deltas.Raw)
		}
	})
}

func TestFaultSystemMidConversation(t *testing.T) {
	const requestPrefix = `{"max_tokens": 64, "system": [{"type": "text", "text": "You plan ferry trips."}], "messages": [
		{"role": "user", "content": "Find me a crossing."}, {"role": "assistant", "content": "Which day?"},
			{"role": "user", "content": "Friday."}`
	forEachFamily(t, func(t *testing.T, name string) {
		s, engine := newFamilyServer(t, name, &[]string{"No.", "<|channel|>final<|message|>No."})
		expectResponse(t, sendRequest(s, postMessages, requestPrefix+"]}"), 200)
		expectResponse(t, sendRequest(s, postMessages,
			requestPrefix+`, {"role": "system", "content": "Night sailings are cancelled."}]}`), 200)
		prompts := engine.TakePrompts()
		before, _, _ := strings.Cut(prompts[0], "Friday.")
		if rest, ok := strings.CutPrefix(prompts[1], before+"Friday."); !ok || !strings.Contains(rest, "Night sailings") {
			t.Errorf("got the prompts %q, expected the second to extend the first", prompts)
		}
	})
}

func TestPrefillAndStopSequence(t *testing.T) {
	const requestPrefix = `{"max_tokens": 64, "stop_sequences": ["?", "!"], "thinking": {"type": "adaptive"},
		"messages": [{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "It is"}]`
	forEachFamily(t, func(t *testing.T, name string) {
		s, engine := newFamilyServer(t, name, &[]string{" high! Very."})
		expectResponse(t, sendRequest(s, postMessages, requestPrefix+"}"),
			200, "content", `[{"text":" high","type":"text"}]`, "[stop_reason,stop_sequence]", `["stop_sequence","!"]`)
		if prompt := engine.TakePrompts()[0]; !strings.HasSuffix(prompt, map[string]string{"harmony": "final<|message|>"}[name]+"It is") {
			t.Errorf("got the prompt %q, expected it to end with the prefill", prompt)
		}
		expectResponse(t, sendRequest(s, postMessages, requestPrefix+`, "output_format": {"schema": {}}}`), 400)
	})
}

const parallelCallsRequest = `{"tools": [{"type": "function",
	"function": {"name": "tide_table", "parameters": {"properties": {"port": {"type": "string"}}}}}],
	"tool_choice": "required", "messages": [{"role": "user", "content": "Tides in Vigo and Brest?"},
	{"role": "assistant", "tool_calls": [
		{"id": "call_batch_north_0000000001", "function": {"name": "tide_table", "arguments": "{\"port\":\"Vigo\"}"}},
		{"id": "call_batch_south_0000000001", "function": {"name": "tide_table", "arguments": "{\"port\":\"Brest\"}"}}]},
	{"role": "tool", "tool_call_id": "call_batch_south_0000000001", "content": "07:10"},
	{"role": "tool", "tool_call_id": "call_batch_north_0000000001", "content": "06:25"}]}`

// The call ids in a prompt do not depend on the client's, and the ids in replies are unique.
func TestFaultIDRoundTrip(t *testing.T) {
	s, engine := newFamilyServer(t, "mistral", new(formatCallVariants("tide_table", "port", "Faro")))
	ids := map[string]bool{}
	for _, prefix := range []string{"call_batch", "call_batch", "functions.tide_table:"} {
		ids[gjson.Get(sendRequest(s, postChat, strings.ReplaceAll(parallelCallsRequest, "call_batch", prefix)).Body.String(),
			"choices.0.message.tool_calls.0.id").Str] = true
	}
	prompts := slices.Compact(engine.TakePrompts())
	pattern := regexp.MustCompile(`"id": "(\w{9})".*Vigo.*"id": "(\w{9})".*Brest.*tool (\w{9}) 06:25.*tool (\w{9}) 07:10`)
	match := pattern.FindStringSubmatch(prompts[0])
	if len(ids) != 3 || len(prompts) != 1 || match == nil || match[1] == match[2] || !slices.Equal(match[1:3], match[3:]) {
		t.Errorf("got the ids %v and the prompts %q, expected 3 ids and one prompt with matching call and result ids", ids, prompts)
	}
}
