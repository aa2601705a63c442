package check_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/cli/check"
)

func readDefinitions(t *testing.T, text string) []check.Definition {
	t.Helper()
	definitions, err := check.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return definitions
}

// formatFindings lists the errors and warnings for text, each as "level rule path".
func formatFindings(t *testing.T, text string) string {
	t.Helper()
	report, _ := check.Lint(t.Context(), readDefinitions(t, text))
	var found []string
	for _, f := range report.Findings {
		if f.Level != check.Note {
			found = append(found, strings.TrimSpace(fmt.Sprint(f.Level, " ", f.Rule, " ", f.Path)))
		}
	}
	return strings.Join(found, "; ")
}

func formatTool(parameters string) string {
	return `{"name": "f", "description": "Does it.", "parameters": ` + parameters + `}`
}

func formatPropertySchema(schema string) string {
	return `{"type": "object", "properties": {"p": ` + schema + `}}`
}

func TestEveryFormatGivesTheSameTool(t *testing.T) {
	const parameters = `{"type": "object", "properties": {"tools": {"type": "string"}}}`
	formatMembers := func(key string) string { return `"name": "f", "description": "Does it.", "` + key + `": ` + parameters }
	chatDefinition := `{"type": "function", "function": {` + formatMembers("parameters") + `}}`
	for _, text := range []string{
		chatDefinition, `[` + chatDefinition + `]`,
		`{"model": "m", "messages": [], "tools": [` + chatDefinition + `], "functions": null}`,
		`{"model": "m", "functions": [{` + formatMembers("parameters") + `}]}`,
		`{"type": "function", ` + formatMembers("parameters") + `}`,
		`{` + formatMembers("input_schema") + `}`,
		`{"type": "custom", ` + formatMembers("input_schema") + `}`,
		`{"contents": [], "tools": [{"functionDeclarations": [{` + formatMembers("parametersJsonSchema") + `}]}]}`,
		`{"config": {"tools": [{"function_declarations": [{` + formatMembers("parameters") + `}]}]}}`,
		`{"jsonrpc": "2.0", "id": 1, "result": {"tools": [{` + formatMembers("inputSchema") + `}]}}`,
	} {
		actual := readDefinitions(t, text)
		actual[0].Declaration = nil
		expected := []check.Definition{{Line: 1, Tool: llamada.Tool{Name: "f", Description: "Does it.", Parameters: []byte(parameters)}}}
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s gave %+v, expected %+v", text, actual, expected)
		}
	}
}

func TestEncodingsAndLines(t *testing.T) {
	const text = "\n {\"tools\": [\n{\"name\": \"é\"},\n\n {\"functionDeclarations\": [\n{\"name\": \"b\"}]}]}\n{\"name\": \"c\"}"
	utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, variant := range []string{text, "\uFEFF" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16Text} {
		actual := ""
		for _, d := range readDefinitions(t, variant) {
			actual += fmt.Sprint(d.Name, d.Line)
		}
		if actual != "é3b6c7" {
			t.Errorf("%q gave %s, expected é3b6c7", variant, actual)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                 "no tools found",
		`{"model": "m", "messages": []}`:   "no tools found",
		`{"tools": []}`:                    "no tools found",
		"{\"name\": \"a\"}\n[\n  {},\n  ]": "line 4, column 3",
		"{\"name\":\n":                     "unexpected EOF",
	} {
		if _, err := check.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected an error with %q", text, err, expected)
		}
	}
}

func TestFindings(t *testing.T) {
	formatCustomTool := func(format string) string {
		return `{"type": "custom", "name": "f", "description": "x", "format": ` + format + `}`
	}
	for _, test := range []struct{ text, expected string }{
		{formatTool(formatPropertySchema(`{"type": "string", "description": "The city."}`)), ""},
		{formatTool(`null`), ""},
		{formatTool(`{"type": "OBJECT", "properties": {"p": {"type": "ARRAY", "minItems": "1", "nullable": true, "description": "Ids."}}}`),
			""},

		{`{"name": "get weather", "description": "x"}`, "error name"},
		{`[` + formatTool(`{}`) + `,` + formatTool(`{}`) + `]`, "error duplicate"},
		{`[{"type": "web_search"}, {"googleSearch": {}}, 7, {"name": "f", "description": 1}]`, "error form; error form"},
		{`{"type": "func", "name": "f", "parameters": {}}`, "error form"},
		{`[{"type": "namespace", "name": "a", "tools": [` + formatTool(`{}`) + `]}, ` +
			`{"type": "namespace", "name": "b", "tools": [` + formatTool(`{}`) + `]}]`, ""},
		{formatCustomTool(`{"type": "text"}`), ""},
		{formatCustomTool(`{"type": "grammar", "syntax": "lark", "definition": "start: \"a\""}`), ""},
		{formatCustomTool(`{"type": "grammar", "syntax": "lark", "definition": "start: gone"}`), "error schema"},
		{formatCustomTool(`{"type": "grammar", "syntax": "regex", "definition": "["}`), "error schema /properties/input/pattern"},
		{formatCustomTool(`{"type": "grammar", "syntax": "gbnf", "definition": "a"}`), "error form"},
		{`{"name": "f", "parameters": {}, "parametersJsonSchema": {}}`, "error form"},
		{formatTool(formatPropertySchema(`{"type": "str"}`)), "error schema /properties/p/type"},
		{formatTool(formatPropertySchema(`{"$ref": "#/$defs/none"}`)), "error schema /properties/p/$ref"},
		{formatTool(`{"type": "string"}`), "error schema /type"},

		{`{"name": "f", "description": " "}`, "warning description"},
		{formatTool(formatPropertySchema(`{"type": "string"}`)), "warning description /properties"},
		{formatTool(`{"properties": {"p": {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}}, ` +
			`"$defs": {"a": {"description": "An a."}}}`), ""},
		{formatTool(`{"city": {"type": "string"}}`), "warning stray-property"},
		{formatTool(`{"properties": {}, "required": ["city"]}`), "warning stray-property /required"},
		{
			formatTool(formatPropertySchema(`{"type": "string", "pattern": "^(.)\\1$", "description": "A pair."}`)),
			"warning checked-afterwards /properties/p/pattern",
		},
	} {
		if actual := formatFindings(t, test.text); actual != test.expected {
			t.Errorf("%s\ngot %s\nexpected %s", test.text, actual, test.expected)
		}
	}
}

func TestTooManyTools(t *testing.T) {
	text := ""
	for i := 1; i <= 21; i++ {
		text += fmt.Sprintf(`{"name": "f%d", "description": "x"} {"name": "g%[1]d", "description": "x", "defer_loading": true}`, i)
		if actual := formatFindings(t, text); (actual == "warning too-many-tools") != (i == 21) {
			t.Errorf("%d tools: got %q, expected a warning only at 21", i, actual)
		}
	}
}

func TestOptionsInFreeText(t *testing.T) {
	for description, expected := range map[string]string{
		"One of: low, medium, high":                       `"low", "medium", "high"`,
		"The unit, either celsius or fahrenheit.":         `"celsius", "fahrenheit"`,
		"Sort by 'due date' (default) or 'owner' first":   `"due date", "owner"`,
		"Valid values are GET, PUT and POST. Optional.":   `"GET", "PUT", "POST"`,
		"Seat class (economy, business, first)":           `"economy", "business", "first"`,
		"Output format: json or csv":                      `"json", "csv"`,
		"asc|desc":                                        `"asc", "desc"`,
		"The city and state, e.g. 'Austin' or 'Boston'":   "",
		"The name or id of the user.":                     "",
		"A colour (red, green, blue, etc.)":               "",
		"A date in 'YYYY-MM-DD' or 'DD.MM.YYYY' format.":  "",
		"Text to search for in titles, bodies and tags.":  "",
		"The message, which can be long and have links.":  "",
		"Where to look, by street name, city or postcode": "",
	} {
		report, _ := check.Lint(t.Context(), readDefinitions(t,
			formatTool(formatPropertySchema(`{"type": "string", "description": "`+description+`"}`))))
		actual := ""
		if i := slices.IndexFunc(report.Findings, func(f check.Finding) bool { return f.Rule == "enum" }); i >= 0 {
			_, actual, _ = strings.Cut(report.Findings[i].Message, "options ")
			actual, _, _ = strings.Cut(actual, ", but")
		}
		if actual != expected {
			t.Errorf("%s: got %s, expected %s", description, actual, expected)
		}
	}
	for schema, isFreeText := range map[string]bool{
		`"type": "array", "items": {"type": "string"}`:         true,
		`"anyOf": [{"type": "string"}, {"type": "null"}]`:      true,
		`"type": "string", "enum": ["a", "b"]`:                 false,
		`"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]`:    false,
		`"type": "string", "pattern": "^[ab]$"`:                false,
		`"type": "array", "items": {"$ref": "#/properties/p"}`: false,
	} {
		actual := formatFindings(t, formatTool(formatPropertySchema(`{"description": "One of a, b", `+schema+`}`)))
		if (actual != "") != isFreeText {
			t.Errorf("%s: got %q, expected a finding: %t", schema, actual, isFreeText)
		}
	}
}

func TestStrictRules(t *testing.T) {
	formatObject := func(p string) string {
		return `{"type": "object", "properties": {"p": ` + p + `}, "required": ["p"], "additionalProperties": false}`
	}
	formatNested := func(levels int) string {
		text := `{"type": "string"}`
		for range levels {
			text = formatObject(`{"type": "array", "items": ` + text + `}`)
		}
		return text
	}
	formatEnum := func(values, width int) string {
		list := make([]string, values)
		for i := range list {
			list[i] = fmt.Sprintf(`"%0*d"`, width, i)
		}
		return formatObject(`{"enum": [` + strings.Join(list, ",") + `]}`)
	}
	for parameters, expected := range map[string]string{
		formatObject(`{"anyOf": [{"$ref": "#"}, {"type": "null"}]}`): "",
		formatObject(`{"type": ["object", "null"]}`):                 `an object needs "additionalProperties": false`,
		formatObject(`{"allOf": [{"type": "string"}]}`):              "allOf is not allowed",
		`{"anyOf": [` + formatNested(1) + `]}`:                       `the root must have "type": "object" and no anyOf`,

		`{"type": "object", "properties": {"p": {}}, "additionalProperties": false}`: `required must also list "p"`,

		formatNested(10):     "",
		formatNested(11):     "10 levels of nested objects, not 11",
		formatEnum(1000, 4):  "",
		formatEnum(1001, 4):  "1000 enum values, not 1001",
		formatEnum(251, 60):  "15000 characters, not 15060",
		formatEnum(200, 600): "120000 characters in names and values, not 120001",
	} {
		for strict, level := range map[bool]check.Level{true: check.Warning, false: check.Note} {
			report, accepted := check.Lint(t.Context(),
				readDefinitions(t, fmt.Sprintf(`{"name": "f", "strict": %t, "parameters": %s}`, strict, parameters)))
			actual := slices.DeleteFunc(report.Findings, func(f check.Finding) bool { return f.Rule != "openai-strict" })
			isExpected := len(actual) == 0 && expected == "" || len(actual) == 1 && expected != "" &&
				actual[0].Level == level && strings.Contains(actual[0].Message, expected)
			if !isExpected || len(accepted) != 1 {
				t.Errorf("%.200s: got %v, expected %q", parameters, actual, expected)
			}
		}
	}
}

func TestReport(t *testing.T) {
	report, accepted := check.Lint(t.Context(), readDefinitions(t, `[{"name": "a", "description": "Short."},
		{"name": "b", "description": "A longer one."},
		{"name": "c\u001b", "type": "bash", "parameters": {}}]`))
	var err error
	report.Cost, err = check.Measure(accepted, 3, func(r *llamada.Request) (int, error) {
		tokens := 5 + 100*min(len(r.Tools), 1)
		for _, tool := range r.Tools {
			tokens += len(tool.Description)
		}
		return tokens, nil
	})
	var out strings.Builder
	if err != nil || report.Print(&out, "tools.json") != nil {
		t.Fatal(err)
	}
	expected := `tools.json:3: error: c�: the type is "bash", where a tool with a schema has "function" [form]
3 tools: 1 error, 0 warnings, 0 notes.
The definitions add 119 prompt tokens to each step, and 357 to a loop of 3 steps.
      13  b
       6  a
     100  the model's instructions for tools
`
	if out.String() != expected {
		t.Errorf("got\n%s\nexpected\n%s", out.String(), expected)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(`{"tools": [` + formatTool(formatPropertySchema(`{"type": "string", "description": "a or b"}`)) + "]}\n[{}]")
	f.Fuzz(func(t *testing.T, text string) {
		definitions, err := check.Read(strings.NewReader(text))
		if err != nil {
			return
		}
		if report, accepted := check.Lint(t.Context(), definitions); report.Errors > 0 && len(accepted) == len(definitions) {
			t.Errorf("%d errors, with %d of %d tools accepted; expected a rejected tool", report.Errors, len(accepted), len(definitions))
		}
	})
}
