package check

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/responses"
	"github.com/llamada/llamada/internal/base/textfile"
)

// maxFileSize is far above the size of any model's context.
const maxFileSize = 64 << 20

// A Definition is one tool in a file.
type Definition struct {
	llamada.Tool
	Line        int
	Strict      bool   // whether the tool requests strict mode
	FormatError string // the reason why the definition has no known format

	TakesText bool   // whether it is an OpenAI custom tool
	BuiltIn   string // the type of a vendor-defined tool
}

// Read finds the tools in a JSON file. They may be in the format of OpenAI's Chat
// Completions or Responses, Anthropic, Gemini or MCP: alone, in an array, one per
// line, or inside a whole request or a response to MCP's tools/list.
func Read(r io.Reader) ([]Definition, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %d MB", maxFileSize>>20)
	}
	text, err = textfile.Decode(text)
	if err != nil {
		return nil, err
	}
	f := finder{text: text, line: 1}
	decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		raw, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, addPosition(text, err)
		}
		value := gjson.ParseBytes(raw)
		value.Index = int(decoder.InputOffset()) - len(raw)
		f.collectDefinitions(value, "", 0)
	}
	if len(f.definitions) == 0 {
		return nil, errors.New(`no tools found; give a tool, a list of tools, or a request with "tools"`)
	}
	return f.definitions, nil
}

// addPosition adds the line and column in text to a decoder's syntax error.
func addPosition(text []byte, err error) error {
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		text, err = text[:min(int(syntaxErr.ByteOffset)+1, len(text))], syntaxErr.Err
	}
	column := utf8.RuneCount(text[bytes.LastIndexByte(text, '\n')+1:])
	return fmt.Errorf("not JSON at line %d, column %d: %w", 1+bytes.Count(text, []byte("\n")), column, err)
}

// A finder collects definitions in source order. It uses gjson for the offsets of values, and because the key paths vary by format.
type finder struct {
	text         []byte
	offset, line int // of the last definition
	definitions  []Definition
}

var (
	// containerKeys are the keys under which the formats keep tools.
	containerKeys = []string{"tools", "functions", "functionDeclarations", "function_declarations", "result", "config"}
	// requestKeys identify a request object, which is not a tool even if it has no tools.
	requestKeys = []string{"model", "messages", "input", "contents", "jsonrpc", "mcpServers"}
	schemaKeys  = []string{"parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"}
)

// maxContainerDepth exceeds the nesting depth at which any format puts a tool.
const maxContainerDepth = 8

func (f *finder) collectDefinitions(value gjson.Result, namespace string, depth int) {
	hasKey := func(key string) bool { return value.Get(key).Exists() }
	switch {
	case depth < maxContainerDepth && (value.IsArray() || slices.ContainsFunc(containerKeys, hasKey)):
		if value.IsObject() && value.Get("type").Str == "namespace" {
			namespace = value.Get("name").Str
		}
		value.ForEach(func(key, member gjson.Result) bool {
			if value.IsArray() || slices.Contains(containerKeys, key.Str) && member.Type != gjson.Null {
				f.collectDefinitions(member, namespace, depth+1)
			}
			return true
		})
	case depth > 0 || !slices.ContainsFunc(requestKeys, hasKey):
		f.line += bytes.Count(f.text[f.offset:value.Index], []byte("\n"))
		f.offset = value.Index
		d := parseDefinition(value)
		d.Line, d.Name = f.line, responses.QualifyName(namespace, d.Name)
		f.definitions = append(f.definitions, d)
	}
}

func parseDefinition(tool gjson.Result) (d Definition) {
	function, kind := tool, tool.Get("type").Str
	if inner := tool.Get("function"); inner.IsObject() {
		function, d.Declaration = inner, jsontext.Value(tool.Raw)
	}
	fields := function.Map()
	d.Name, d.Description, d.Strict = fields["name"].Str, fields["description"].Str, fields["strict"].Bool()
	d.Deferred = tool.Get("defer_loading").Bool() || fields["defer_loading"].Bool()
	for _, key := range schemaKeys {
		switch schema := fields[key]; {
		case schema.Type == gjson.Null:
		case d.Parameters == nil:
			d.Parameters = jsontext.Value(schema.Raw)
		case d.Declaration == nil: // Chat Completions ignores other fields
			d.FormatError = "it has two schemas; keep one"
		}
	}
	switch {
	case d.Declaration != nil && d.Parameters != nil && fields["parameters"].Type == gjson.Null:
		d.FormatError = `in this form the schema goes under "parameters"`
	case kind == "custom" && fields["input_schema"].Exists(): // Anthropic's type for a function tool
	case kind == "custom" && d.Parameters == nil:
		d.TakesText = true
		if err := responses.ApplyCustomDeclaration(&d.Tool, []byte(tool.Raw)); err != nil {
			d.FormatError = err.Error()
		}
	case kind != "" && kind != "function" && d.Declaration == nil && (d.Parameters == nil || kind == "tool_search"):
		d.BuiltIn = kind
	case kind != "" && kind != "function":
		d.FormatError = fmt.Sprintf(`the type is %q, where a tool with a schema has "function"`, kind)
	case len(fields) == 1 && function.Get("@values.0").IsObject() && d.Parameters == nil: // as in {"googleSearch": {}}
		d.BuiltIn = function.Get("@keys.0").Str
	case fields["name"].Type != gjson.String:
		d.FormatError = `not a function tool: it needs a "name" that is a string`
	case fields["description"].Type != gjson.String && fields["description"].Type != gjson.Null:
		d.FormatError = "the description must be a string"
	}
	if gjson.GetBytes(d.Parameters, "@ugly").Raw == "{}" {
		d.Parameters = nil // both mean that the tool takes no arguments
	}
	return d
}
