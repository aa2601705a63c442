package family

import (
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/testutil"
)

// The field cases are outputs that other servers have parsed incorrectly.
func TestFieldCases(t *testing.T) {
	data := testutil.Must(os.ReadFile("../../../testdata/field-cases.jsonl"))
	fieldCases := gjson.GetBytes(data, `..#(id%"parse-*")#`).Array()
	if len(fieldCases) == 0 {
		t.Fatal(`got no case whose id starts with "parse-", expected at least one`)
	}
	for _, fieldCase := range fieldCases {
		t.Run(fieldCase.Get("id").Str, func(t *testing.T) {
			format := Formats[slices.IndexFunc(Formats, func(f *Format) bool { return f.Name == fieldCase.Get("input.family").Str })]
			checkFieldCase(t, newTinyFamily(format, ""), fieldCase.Get("input"), fieldCase.Get("expect"))
			checkFieldCase(t, newPlainTextFamily(format), fieldCase.Get("input"), fieldCase.Get("expect"))
		})
	}
}

func checkFieldCase(t *testing.T, f *Family, input, expectation gjson.Result) {
	rules := Rules{Stage: BeforeReasoning, HasTools: true, MaxCalls: 4}
	if input.Get("prompt_opens_reasoning").Bool() {
		rules.Stage = InReasoning
	}
	for _, tool := range input.Get("tools.#.function").Array() {
		rules.CallableTools = append(rules.CallableTools, f.newCallable(tool.Get("name").Str, tool.Get("parameters").Raw))
	}
	for _, output := range append(input.Get("model_outputs").Array(), input.Get("model_output").Array()...) {
		end, expected := io.EOF, []llamada.Part(nil)
		if input.Get("engine_finish").Str == "length" {
			_, partialArguments, _ := strings.Cut(output.Str, f.AfterName)
			end, expected = errTruncated, append(expected, markIncomplete(callPart(rules.CallableTools[0].Name, partialArguments)))
		}
		if content := expectation.Get("content").Str; content != "" {
			expected = append(expected, textPart(content))
		}
		for _, expectedCall := range expectation.Get("calls").Array() {
			expected = append(expected, callPart(expectedCall.Get("name").Str, expectedCall.Get("arguments").Raw))
		}
		for _, pieces := range listChunkings(f.tokenizer.Split(output.Str)) {
			parts, err := parseOutput(t, f, rules, pieces, end)
			actualReasoning := llamada.Message{Parts: parts}.Text(llamada.PartReasoning)
			if expectedReasoning := expectation.Get("reasoning"); expectedReasoning.Exists() && actualReasoning != expectedReasoning.Str {
				t.Fatalf("got the reasoning %q, expected %q", actualReasoning, expectedReasoning.Str)
			}
			parts = slices.DeleteFunc(parts, func(part llamada.Part) bool { return part.Kind == llamada.PartReasoning })
			if err != nil || !reflect.DeepEqual(normalizeSpacing(parts), normalizeSpacing(expected)) {
				t.Fatalf("from %+v\ngot      %+v, %v\nexpected %+v", pieces, parts, err, expected)
			}
		}
	}
}

// normalizeSpacing reformats the arguments of complete calls with uniform whitespace.
func normalizeSpacing(parts []llamada.Part) []llamada.Part {
	for i, part := range parts {
		if part.Kind == llamada.PartCall && !part.Incomplete {
			parts[i].Text = testutil.Must(template.FormatPythonJSON([]byte(part.Text)))
		}
	}
	return parts
}
