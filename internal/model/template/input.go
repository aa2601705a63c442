package template

import (
	"encoding/json/jsontext"
	"fmt"
	"time"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/ttlcache"
)

// An Input holds the arguments of a template. Every string in it is untrusted client text.
type Input struct {
	Messages []Message

	// Tools holds the tool declarations. Their numbers render as they would after a round trip through Python's json module.
	Tools []jsontext.Value

	// Vars holds JSON objects of extra template variables. A later object overrides an earlier one. They cannot override messages,
	// tools, add_generation_prompt or a special token.
	Vars []jsontext.Value

	Now time.Time // for strftime_now

	// CacheScope isolates different callers' entries in the tool cache.
	CacheScope string
}

// A Message is one turn. Empty fields other than Role and Content are undefined in the template.
type Message struct {
	Role      string
	Name      string
	Content   string
	Reasoning string // reasoning_content, which some templates read as thinking
	CallID    string // tool_call_id
	Calls     []Call
}

// A Call is a tool call in the conversation history.
type Call struct {
	ID, Name string

	// Arguments is a JSON object, or a JSON string if the client's arguments were malformed. Numbers keep their original text, so
	// that a replayed turn equals the model's output and hits the prefix cache.
	Arguments jsontext.Value
}

func (t *Template) buildVariables(in Input) (map[string]value.Value, error) {
	variables := map[string]value.Value{"documents": value.None()}
	variableConverter := t.newConverter(parsePythonNumber)
	for _, raw := range in.Vars {
		if len(raw) == 0 {
			continue
		}
		parsed, err := variableConverter.parse(raw)
		if err != nil {
			return nil, fmt.Errorf("template variables: %w", err)
		}
		object, ok := parsed.AsMap()
		if !ok && !parsed.IsNone() {
			return nil, fmt.Errorf("template variables: got a value of type %s, expected a JSON object", parsed.Kind())
		}
		for name, variable := range object {
			if !isSpecialToken[name] {
				variables[name] = variable
			}
		}
	}
	for name, tokenString := range t.specialTokens {
		variables[name] = value.FromString(tokenString)
	}

	argumentConverter := t.newConverter(parseVerbatimNumber)
	argumentConverter.budget = &jsonvalue.Budget{}
	messages, err := convertList("message", in.Messages, func(m Message) (value.Value, error) {
		return t.convertMessage(m, argumentConverter)
	})
	if err != nil {
		return nil, err
	}
	tools := value.None()
	if len(in.Tools) > 0 {
		tools, err = convertList("tool", in.Tools, func(raw jsontext.Value) (value.Value, error) {
			return t.convertTool(in.CacheScope, raw)
		})
		if err != nil {
			return nil, err
		}
	}
	variables["messages"], variables["tools"], variables["add_generation_prompt"] = messages, tools, value.True()
	return variables, nil
}

// isSpecialToken holds the variable names that are reserved even if the model has no such token.
var isSpecialToken = map[string]bool{
	"bos_token": true, "eos_token": true, "unk_token": true, "sep_token": true,
	"pad_token": true, "cls_token": true, "mask_token": true,
}

func convertList[T any](itemName string, items []T, convertItem func(T) (value.Value, error)) (value.Value, error) {
	list := make([]value.Value, len(items))
	for i, item := range items {
		converted, err := convertItem(item)
		if err != nil {
			return value.Undefined(), fmt.Errorf("%s %d: %w", itemName, i, err)
		}
		list[i] = converted
	}
	return value.FromSlice(list), nil
}

// The factors estimate the memory of a tool's parsed values and of its rendered text, as multiples of the size of its JSON.
const (
	parsedSizeFactor   = 16
	renderedSizeFactor = 4
	maxToolCacheBytes  = 128 << 20
)

// convertTool parses declaration, and caches it with its rendered text for later requests in the same scope.
func (t *Template) convertTool(scope string, declaration jsontext.Value) (value.Value, error) {
	key := ttlcache.Key{Scope: scope}.WithBytes(declaration)
	if tool, ok := t.toolCache.Get(key); ok {
		return tool, nil
	}
	tool, err := t.newConverter(parsePythonNumber).parse(declaration)
	if object, ok := tool.Raw().(*dict); ok && err == nil {
		object.renderCache = &renderCache{maxBytes: renderedSizeFactor * len(declaration)}
		t.toolCache.Put(key, tool, (parsedSizeFactor+renderedSizeFactor)*len(declaration), maxToolCacheBytes)
	}
	return tool, err
}

func (t *Template) convertMessage(m Message, argumentConverter jsonConverter) (value.Value, error) {
	d := &dict{}
	switch m.Role {
	case "system", "developer", "user", "assistant", "tool":
		// Standard roles are not client text, and templates build markers from them.
		d.set("role", value.FromString(m.Role))
	default:
		d.set("role", t.convertText(m.Role))
	}
	d.set("content", t.convertText(m.Content))
	t.setOptional(d, "name", m.Name)
	t.setOptional(d, "reasoning_content", m.Reasoning)
	t.setOptional(d, "thinking", m.Reasoning)
	t.setOptional(d, "tool_call_id", m.CallID)
	if len(m.Calls) > 0 {
		calls, err := convertList("call", m.Calls, func(c Call) (value.Value, error) { return t.convertCall(c, argumentConverter) })
		if err != nil {
			return calls, err
		}
		d.set("tool_calls", calls)
	}
	return value.FromObject(d), nil
}

func (t *Template) convertCall(c Call, converter jsonConverter) (value.Value, error) {
	arguments, err := converter.parse(c.Arguments)
	if err != nil {
		return arguments, err
	}
	function := &dict{}
	function.set("name", t.convertText(c.Name))
	function.set("arguments", arguments)
	d := &dict{}
	t.setOptional(d, "id", c.ID)
	d.set("type", value.FromString("function"))
	d.set("function", value.FromObject(function))
	return value.FromObject(d), nil
}

func (t *Template) newConverter(parseNumber func(string) value.Value) jsonConverter {
	return jsonConverter{convertKey: t.sanitizer.sanitizeKey, convertString: t.sanitizer.sanitize, parseNumber: parseNumber}
}

func (t *Template) convertText(clientText string) value.Value {
	return value.FromString(t.sanitizer.sanitize(clientText))
}

func (t *Template) setOptional(d *dict, key, clientText string) {
	if clientText != "" {
		d.set(key, t.convertText(clientText))
	}
}
