// Package toolset compiles the tools and the output format of a request, and validates a model's calls and JSON
// answers against them. The engine path and the hosted path both use it.
package toolset

import (
	"cmp"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/family"
)

// The default schemas of a tool and of a JSON answer.
const (
	noArgumentsSchema = `{"type": "object", "additionalProperties": false}`
	anyObjectSchema   = `{"type": "object"}`
)

// A Set holds the compiled schemas of one request.
type Set struct {
	Callable []family.CallableTool // the tools that the tool choice allows
	Answer   *grammar.Tree         // nil for free text

	// Schemas holds each distinct schema, callable or not, and SizeBytes is their total size.
	Schemas   map[*Schema]bool
	SizeBytes int

	stepCount    int
	isSingleCall bool
	toolSchemas  map[string]*Schema // of Callable, by name
	answerSchema *Schema
}

// Compile returns the schemas of a request that passed [CheckTools]. Every call must have the same target.
func (c *Compiler) Compile(request *llamada.Request, target Target) (*Set, error) {
	choice := request.Choice
	set := &Set{
		Callable:     make([]family.CallableTool, 0, len(request.Tools)),
		Schemas:      map[*Schema]bool{},
		isSingleCall: choice.Single,
		toolSchemas:  map[string]*Schema{},
	}
	isAllowed := map[string]bool{}
	for _, name := range choice.Allowed {
		isAllowed[name] = true
	}
	for i, tool := range request.Tools {
		key := cacheKey{scope: request.CacheScope, source: cmp.Or(string(tool.Parameters), noArgumentsSchema), lark: tool.Lark}
		compiled, err := c.addSchema(set, key, target)
		if err != nil {
			return nil, llamada.InvalidAt(llamada.ToolPath(i, "function.parameters"),
				"the schema of the tool %q cannot be used: %v", tool.Name, err)
		}
		if choice.Mode != llamada.ChoiceNone && (choice.Allowed == nil || isAllowed[tool.Name]) {
			set.toolSchemas[tool.Name] = compiled
			callable := family.CallableTool{Name: tool.Name, Description: tool.Description, Arguments: compiled.grammar}
			set.Callable = append(set.Callable, callable)
		}
	}
	if request.JSON != nil {
		key := cacheKey{scope: request.CacheScope, source: cmp.Or(string(request.JSON.Schema), anyObjectSchema), isAnswer: true}
		compiled, err := c.addSchema(set, key, target)
		if err != nil {
			return nil, llamada.Invalid("response_format.json_schema.schema", "the schema cannot be used: %v", err)
		}
		set.answerSchema, set.Answer = compiled, compiled.grammar
	}
	return set, nil
}

// addSchema adds a schema and its cost to set. A cached schema counts too, so that whether a request is accepted
// does not depend on earlier requests.
func (c *Compiler) addSchema(set *Set, key cacheKey, target Target) (*Schema, error) {
	compiled, err := c.getSchema(key, target)
	if err != nil || set.Schemas[compiled] {
		return compiled, err
	}
	set.Schemas[compiled] = true
	set.stepCount += compiled.stepCount
	set.SizeBytes += compiled.SizeBytes
	return compiled, CheckCost(set.stepCount, set.SizeBytes)
}

// IsEnforced reports whether every value of part that the target's constrained decoding can generate is valid.
func (s *Set) IsEnforced(part llamada.Part) bool {
	compiled := s.findSchema(part)
	return compiled == nil || compiled.isEnforced()
}

// findSchema returns nil for reasoning, free text, and a call to a tool that is not callable.
func (s *Set) findSchema(part llamada.Part) *Schema {
	switch part.Kind {
	case llamada.PartCall:
		return s.toolSchemas[part.Tool]
	case llamada.PartText:
		return s.answerSchema
	default:
		return nil
	}
}
