package family

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

func isAcceptedByGrammar(f *Family, rules Rules, output string) bool {
	matcher := mask.NewVocab(f.tokenizer, f.EndTokens()).NewMatcher(f.BuildGrammar(rules))
	ids := append(f.tokenizer.Encode(f.tokenizer.Split(output)...), f.EndTokens()[0])
	return !slices.ContainsFunc(ids, func(id token.ID) bool { return matcher.Accept(id) != nil })
}

// formatQwenCall returns a Qwen3.5 call with the alternating keys and values in pairs.
func formatQwenCall(name string, pairs ...string) string {
	output := "<tool_call>\n<function=" + name + ">\n"
	for pair := range slices.Chunk(pairs, 2) {
		output += "<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n"
	}
	return output + "</function>\n</tool_call>"
}

// formatGemmaCall returns a Gemma 4 call, with each ' in call replaced by the quote marker.
func formatGemmaCall(call string) string {
	return "<|tool_call>call:" + strings.ReplaceAll(call, "'", `<|"|>`) + "<tool_call|>"
}

func TestCodecsAndLayouts(t *testing.T) {
	const (
		dsmlPing   = "\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"ping\">\n\n</｜DSML｜ invoke>\n</｜DSML｜ calls>"
		analysis   = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
		llamaPing  = `{"name": "ping", "parameters": {}}`
		llamaOther = `{"name": "Ana", "age": 3}`
	)
	parts := func(parts ...llamada.Part) []llamada.Part { return parts }
	ping := callPart("ping", "{}")
	for name, c := range map[string]struct {
		format     *Format
		stage      Stage
		json       bool
		output     string
		isRejected bool // by the grammar; the parser still parses it
		expected   []llamada.Part
		err        error
	}{
		"Python literals": {
			format: Qwen35, output: formatQwenCall("unions", "a", "None", "b", "None", "c", "True", "d e", "False"),
			expected: parts(callPart("unions", `{"a": null, "b": "None", "c": true, "d e": false}`)),
		},
		"a union value that violates the non-string types is a string": {
			format: Qwen35, output: formatQwenCall("unions", "b", "7", "f:g", `["x"]`, "c", `"q"`, "a", "nullable"),
			expected: parts(callPart("unions", `{"b": "7", "f:g": "[\"x\"]", "c": "\"q\"", "a": "nullable"}`)),
		},
		"a union value that satisfies a non-string type has that type": {
			format: Qwen35, output: formatQwenCall("unions", "b", "5", "f:g", "[1, 2]", "c", `{"k": 1.0}`),
			expected: parts(callPart("unions", `{"b": 5, "f:g": [1, 2], "c": {"k": 1.0}}`)),
		},
		"only the whole delimiter ends a value": {
			format: Qwen35, output: formatQwenCall("save", "text", "a\n</parameter> b"),
			expected: parts(callPart("save", `{"text": "a\n</parameter> b"}`)),
		},
		"additional keys": {
			format: Qwen35, output: formatQwenCall("open", "z", "1", "a", "1"), expected: parts(callPart("open", `{"z": 1, "a": "1"}`)),
		},
		"a missing key": {
			format: Qwen35, output: formatQwenCall("save", "n", "1"), isRejected: true, expected: parts(callPart("save", `{"n": 1}`)),
		},
		"a wrong type": {
			format: Qwen35, output: formatQwenCall("save", "text", "", "n", `1, "x": 2`), isRejected: true,
			expected: parts(callPart("save", `{"text": "", "n": "1, \"x\": 2"}`)),
		},
		"a duplicate key": {
			format: Qwen35, output: formatQwenCall("save", "text", "a", "text", "b"), isRejected: true,
			expected: parts(callPart("save", `{"text": "a", "text": "b"}`)),
		},
		"a call that ends the reasoning": {
			format: Qwen35, stage: InReasoning, output: "Hm.\n\n" + formatQwenCall("ping"), expected: parts(reasoningPart("Hm."), ping),
		},
		"a call drafted in the reasoning": {
			format: Qwen35, stage: InReasoning, output: "Try " + formatQwenCall("ping") + " No.\n</think>\n\nHi",
			expected: parts(reasoningPart("Try "+formatQwenCall("ping")+" No."), textPart("Hi")),
		},
		"a marker quoted in the reasoning": {
			format: Qwen35, stage: InReasoning, output: "Use <tool_call> tags.\n" + formatQwenCall("ping"), isRejected: true,
			expected: parts(reasoningPart("Use <tool_call> tags."), ping),
		},
		"GLM without arguments": {
			format: GLM, output: "<tool_call>ping</tool_call><tool_call>tree</tool_call>", expected: parts(ping, callPart("tree", "{}")),
		},
		"GLM keeps white space": {
			format: GLM, output: "<tool_call>save\n<arg_key>text</arg_key>\n<arg_value> a\n</arg_value>\n</tool_call>", isRejected: true,
			expected: parts(callPart("save", `{"text": " a\n"}`)),
		},
		"DeepSeek's empty line": {format: DeepSeekV41, json: true, output: dsmlPing, expected: parts(ping)},
		"DeepSeek without its block": {
			format: DeepSeekV4, output: "<｜DSML｜invoke name=\"ping\">\n</｜DSML｜invoke>", isRejected: true, err: ErrMalformed,
		},
		"Gemma's keys": {
			format: Gemma4, output: formatGemmaCall(`unions{d e:true,'f:g':[1,-2],b:'{}',c:{k:[null,{}],j:'a"}'}}`),
			expected: parts(callPart("unions", `{"d e": true, "f:g": [1, -2], "b": "{}", "c": {"k": [null, {}], "j": "a\"}"}}`)),
		},
		"Gemma's bounds": {
			format: Gemma4, output: formatGemmaCall(`bounds{code:'ab',pair:['x',true,null,null],short:'a'}`), isRejected: true,
			expected: parts(callPart("bounds", `{"code": "ab", "pair": ["x", true, null, null], "short": "a"}`)),
		},
		"Harmony's preamble": {
			format: Harmony, expected: parts(reasoningPart("Hm."), textPart("Wait."), ping),
			output: analysis + "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant" +
				"<|channel|>analysis to=functions.ping code<|message|>{}",
		},
		"Harmony's JSON": {
			format: Harmony, json: true, output: analysis + "<|channel|>final <|constrain|>json<|message|>{}",
			expected: parts(reasoningPart("Hm."), textPart("{}")),
		},
		"Harmony without a header": {format: Harmony, output: "Hi", isRejected: true, expected: parts(textPart("Hi"))},
		"Harmony's built-in tools": {
			format: Harmony, output: "<|channel|>analysis to=browser.search<|message|>{}", isRejected: true, err: ErrMalformed,
		},
		"Llama's indented call": {
			format: Llama3, output: "<|python_tag|>{\n    \"name\": \"ping\",\n    \"arguments\": {}\n}", expected: parts(ping),
		},
		"Llama's JSON as text":  {format: Llama3, output: llamaOther, expected: parts(textPart(llamaOther))},
		"Llama's call in text":  {format: Llama3, output: "Send " + llamaPing, expected: parts(textPart("Send " + llamaPing))},
		"Llama's call for JSON": {format: Llama3, json: true, output: llamaPing, expected: parts(ping)},
		"Llama's invalid call": {
			format: Llama3, output: `{"name": "save", "parameters": {}}`, isRejected: true, expected: parts(callPart("save", "{}")),
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newTinyFamily(c.format, "")
			rules := f.newRules(c.stage)
			if c.json {
				rules.JSON = testutil.Must(grammar.JSON(testutil.Must(schema.Parse([]byte(`{"type": "object"}`)))))
			}
			if isAcceptedByGrammar(f, rules, c.output) == c.isRejected {
				t.Errorf("the grammar accepts the output: got %t, expected %t", c.isRejected, !c.isRejected)
			}
			for _, pieces := range listChunkings(f.tokenizer.Split(c.output)) {
				actual, err := parseOutput(t, f, rules, pieces, io.EOF)
				if !reflect.DeepEqual(actual, c.expected) || !errors.Is(err, c.err) {
					t.Fatalf("from %+v\ngot      %+v, %v\nexpected %+v, %v", pieces, actual, err, c.expected, c.err)
				}
			}
		})
	}
}

func TestCloserInsideJSONIsData(t *testing.T) {
	f := newPlainTextFamily(GLM)
	output := `<tool_call>unions<arg_key>c</arg_key><arg_value>["</arg_value>"]</arg_value></tool_call>`
	actual, err := parseOutput(t, f, f.newRules(AtAnswer), f.tokenizer.Split(output), io.EOF)
	if expected := []llamada.Part{callPart("unions", `{"c": ["</arg_value>"]}`)}; err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v, expected %+v", actual, err, expected)
	}
}

func TestUnionStringIsStreamed(t *testing.T) {
	f := newTinyFamily(Qwen35, "")
	pieces := f.tokenizer.Split("<tool_call>\n<function=unions>\n<parameter=a>\nnull and void")
	actual, err := parseOutput(t, f, f.newRules(AtAnswer), pieces, errTruncated)
	expected := []llamada.Part{markIncomplete(callPart("unions", `{"a": "null and void`))}
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v, expected %+v", actual, err, expected)
	}
}

func TestUnenforcedKeywordsAreReported(t *testing.T) {
	for source, keyword := range map[string]string{
		`{"properties": {"a": {"type": "string", "minLength": 1, "maxLength": 200}}}`:                "",
		`{"properties": {"a": {"type": "string", "maxLength": 5000}}}`:                               "maxLength",
		`{"properties": {"a": {"type": "object"}}}`:                                                  schema.UniqueKeys,
		`{"properties": {"a": {"const": 1}, "b": {"const": 1}}, "minProperties": 1}`:                 "minProperties",
		`{"properties": {"a": {"type": "array", "items": {"type": "string"}, "uniqueItems": true}}}`: "uniqueItems",
	} {
		actual := strings.Join(listUnenforcedKeywords(newTinyFamily(Gemma4, "").newCallable("f", source)), ",")
		if actual != keyword {
			t.Errorf("%s: got the unenforced keywords %q, expected %q", source, actual, keyword)
		}
	}
	unrepresentable := testutil.Must(schema.Parse([]byte(`{"properties": {"a": {"const": "</arg_value>"}}}`)))
	_, err := newTinyFamily(GLM, "").BuildArgumentGrammar(unrepresentable)
	if err == nil || !strings.Contains(err.Error(), "</arg_value>") {
		t.Errorf("got %v, expected an error that quotes the unrepresentable value", err)
	}
}
