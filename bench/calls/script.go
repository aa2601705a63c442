package main

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/model/token"
)

// encodeScript returns the table that bench/gpu/shim.c reads: sorted pairs of a text's FNV-1a hash and the token that follows the
// text. Every byte of an answer has an entry, so the script holds however a side has tokenized the preceding text.
func encodeScript(tokenizer *token.Tokenizer, requests []*request) (table []byte) {
	const lookaheadBytes = 32 // more than any token has
	endOfTurn, _ := tokenizer.LookupControl("<|im_end|>")
	nextTokens := map[uint64]token.ID{}
	for _, r := range requests {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(formatTokens(tokenizer, r.tokens))) // a hash never fails
		for rest := r.scriptedAnswer; rest != ""; rest = rest[1:] {
			nextTokens[hash.Sum64()] = tokenizer.EncodeContinuation(rest[:min(len(rest), lookaheadBytes)])[0]
			_, _ = hash.Write([]byte{rest[0]})
		}
		nextTokens[hash.Sum64()] = endOfTurn
	}
	for _, hash := range slices.Sorted(maps.Keys(nextTokens)) {
		table = binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(table, hash), uint64(nextTokens[hash]))
	}
	return table
}

// checkScriptedAnswer returns an error if r has a scripted answer and actual differs from it.
func (r *request) checkScriptedAnswer(actual eval.Answer) error {
	text, calls := parseCalls(r.scriptedAnswer)
	compact := func(text string, calls []eval.Call) string {
		return strings.Join(strings.Fields(fmt.Sprint(text, calls)), "")
	}
	if r.scriptedAnswer != "" && compact(actual.Text, actual.Calls) != compact(text, calls) {
		return fmt.Errorf("%s: the answer is %.300q, expected %q", r.ID, fmt.Sprint(actual.Text, actual.Calls), r.scriptedAnswer)
	}
	return nil
}

func formatCalls(calls ...eval.Call) string {
	var texts []string
	for _, call := range calls {
		texts = append(texts, callFormat.Call.Open+call.Tool+callFormat.AfterName+call.Arguments+callFormat.Call.Close)
	}
	return callFormat.Section.Open + strings.Join(texts, callFormat.Separator) + callFormat.Section.Close
}

// formatExpectedCalls returns a correct answer to c.
func formatExpectedCalls(c eval.Case) (string, error) {
	tools, err := jsonvalue.Parse(c.Tools)
	if err != nil {
		return "", err
	}
	schemas := map[string]jsonvalue.Value{}
	for _, tool := range tools.All() {
		schemas[tool.Get("function").Get("name").Text()] = tool.Get("function").Get("parameters")
	}
	var calls []eval.Call
	for _, expected := range c.ExpectedCalls {
		calls = append(calls, eval.Call{Tool: expected.Tool, Arguments: formatExpectedValue(expected.Arguments, schemas[expected.Tool])})
	}
	return formatCalls(calls...), nil
}

// formatExpectedValue writes JSON as models do. An object's member takes its first accepted value, and is omitted if that is "".
func formatExpectedValue(value any, schema jsonvalue.Value) string {
	var parts []string
	switch value := value.(type) {
	case object:
		for _, key := range listKeysInGrammarOrder(value, schema) {
			if accepted, _ := value[key].([]any); len(accepted) > 0 && accepted[0] != "" {
				member := formatExpectedValue(accepted[0], schema.Get("properties").Get(key))
				parts = append(parts, fmt.Sprintf("%s: %s", jsonvalue.Marshal(key), member))
			}
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case []any:
		for _, item := range value {
			parts = append(parts, formatExpectedValue(item, schema.Get("items")))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	default:
		return string(jsonvalue.Marshal(value))
	}
}

// listKeysInGrammarOrder returns the keys in the only order that the peer's grammar accepts: required, optional, and then undeclared.
func listKeysInGrammarOrder(value object, schema jsonvalue.Value) []string {
	isRequired := map[string]bool{}
	for _, name := range schema.Get("required").All() {
		isRequired[name.Text()] = true
	}
	var required, optional []string
	for name := range schema.Get("properties").All() {
		if isRequired[name] {
			required = append(required, name)
		} else {
			optional = append(optional, name)
		}
	}
	declared := slices.Concat(required, optional)
	undeclared := slices.DeleteFunc(slices.Sorted(maps.Keys(value)), func(key string) bool { return slices.Contains(declared, key) })
	return slices.Concat(declared, undeclared)
}
