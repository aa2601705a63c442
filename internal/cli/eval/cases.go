// Package eval scores a Chat Completions endpoint on cases with known correct
// tool calls: [Load] them, [Endpoint.Run] each, and [Summarize] the results.
package eval

import (
	"bytes"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/llamada/llamada/internal/base/textfile"
)

// A Case is a conversation and the calls that the model is expected to make next.
type Case struct {
	ID            string
	Category      string
	Messages      jsontext.Value // in the format of Chat Completions
	Tools         jsontext.Value // in the format of Chat Completions
	ExpectedCalls []ExpectedCall // empty when no call is expected

	parameters map[string]jsontext.Value // each tool's schema, by name
}

// An ExpectedCall lists the accepted values of each argument. An empty string
// among them means that the argument is optional.
type ExpectedCall struct {
	Tool      string
	Arguments map[string]any
}

// inputOptions accept JSON as other programs write it: keys in any case, duplicate keys and invalid UTF-8.
var inputOptions = json.JoinOptions(json.MatchCaseInsensitiveNames(true),
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Load reads cases, which are JSON objects, either concatenated or in an array.
func Load(r io.Reader) ([]Case, error) {
	text, err := io.ReadAll(r)
	if err == nil {
		text, err = textfile.Decode(text)
	}
	if err != nil {
		return nil, err
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(text), inputOptions)
	if decoder.PeekKind() == '[' {
		_, _ = decoder.ReadToken() // PeekKind has found the token
	}
	var cases []Case
	for {
		start := len(text) - len(bytes.TrimLeft(text[decoder.InputOffset():], ", \t\r\n"))
		if start == len(text) || text[start] == ']' {
			break
		}
		c, err := readCase(decoder)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:start], []byte("\n")), err)
		}
		c.ID = cmp.Or(c.ID, fmt.Sprint("case ", len(cases)+1))
		cases = append(cases, c)
	}
	if rest := bytes.TrimSpace(text[decoder.InputOffset():]); len(rest) > 0 && string(rest) != "]" {
		lineNumber := 1 + bytes.Count(text[:decoder.InputOffset()], []byte("\n"))
		return nil, fmt.Errorf("line %d: a bracket ends the cases, but more follows", lineNumber)
	}
	if len(cases) == 0 {
		return nil, errors.New("there are no cases; each line should hold one as a JSON object")
	}
	return cases, nil
}

func readCase(decoder *jsontext.Decoder) (Case, error) {
	var record struct {
		ID, Category, Messages, Tools jsontext.Value
		GroundTruth                   jsontext.Value `json:"ground_truth"`
	}
	if err := json.UnmarshalDecode(decoder, &record, inputOptions); err != nil {
		return Case{}, fmt.Errorf("expected one case as a JSON object: %w", err)
	}
	formatLabel := func(raw jsontext.Value) string { return strings.TrimSpace(formatScalar(raw)) } // some exports use numbers
	c := Case{ID: formatLabel(record.ID), Category: cmp.Or(formatLabel(record.Category), "other"),
		Messages: record.Messages, Tools: record.Tools}

	var messages []map[string]any
	if json.Unmarshal(c.Messages, &messages, inputOptions) != nil || len(messages) == 0 {
		return Case{}, errors.New(`"messages" must be a list of chat messages`)
	}
	if err := c.readTools(); err != nil {
		return Case{}, err
	}
	err := c.readGroundTruth(record.GroundTruth)
	return c, err
}

// formatScalar returns the content of a JSON string, "" for null, and the source text of any other value.
func formatScalar(raw jsontext.Value) string {
	var text string
	if json.Unmarshal(raw, &text, inputOptions) != nil {
		return string(raw)
	}
	return text
}

func (c *Case) readTools() error {
	var tools []struct {
		Function struct {
			Name       string
			Parameters jsontext.Value
		}
	}
	formatErr := errors.New(`"tools" must be a list of {"type": "function", "function": {"name": ...}}`)
	if json.Unmarshal(c.Tools, &tools, inputOptions) != nil || len(tools) == 0 {
		return formatErr
	}
	c.parameters = map[string]jsontext.Value{}
	for _, tool := range tools {
		name, parameters := tool.Function.Name, tool.Function.Parameters
		if name == "" {
			return formatErr
		}
		if len(parameters) == 0 || string(parameters) == "null" {
			parameters = jsontext.Value(`{}`)
		}
		c.parameters[name] = parameters
	}
	return nil
}

func (c *Case) readGroundTruth(raw jsontext.Value) error {
	var calls []map[string]map[string]any
	if decodeExact(raw, &calls, inputOptions) != nil || calls == nil {
		return errors.New(`"ground_truth" must be a list of {tool: {argument: [accepted values]}}, or [] for no call`)
	}
	for _, call := range calls {
		if len(call) != 1 {
			return errors.New(`each call in "ground_truth" must name one tool`)
		}
		for tool, arguments := range call {
			if c.parameters[tool] == nil {
				return fmt.Errorf(`"ground_truth" calls %q, which is not in "tools"`, tool)
			}
			if err := checkAccepted(arguments); err != nil {
				return err
			}
			c.ExpectedCalls = append(c.ExpectedCalls, ExpectedCall{Tool: tool, Arguments: arguments})
		}
	}
	return nil
}

// checkAccepted returns an error for an object whose member is not a list of accepted values, since no call could match it.
func checkAccepted(value any) error {
	children, _ := value.([]any)
	if object, ok := value.(map[string]any); ok {
		for name, accepted := range object {
			if _, ok := accepted.([]any); !ok {
				return fmt.Errorf(`"ground_truth" must give a list of accepted values for %q`, name)
			}
			children = append(children, accepted)
		}
	}
	for _, item := range children {
		if err := checkAccepted(item); err != nil {
			return err
		}
	}
	return nil
}

// numberUnmarshaler decodes a number into an interface as its source text, since 5.0 does not count as an integer here.
var numberUnmarshaler = json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, target *any) error {
	if decoder.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	raw, err := decoder.ReadValue()
	*target = jsonv1.Number(raw)
	return err
})

// decodeExact unmarshals raw with exact numbers.
func decodeExact(raw []byte, target any, options json.Options) error {
	return json.Unmarshal(raw, target, json.WithUnmarshalers(numberUnmarshaler), options)
}

// SampleEvenly returns at most maxCount cases at even intervals, so that a file sorted by
// category is sampled in all of them.
func SampleEvenly(cases []Case, maxCount int) []Case {
	sample := make([]Case, min(maxCount, len(cases)))
	for i := range sample {
		sample[i] = cases[i*len(cases)/len(sample)]
	}
	return sample
}
