package schema

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A validator wraps the library's validator with memoization.
//
// The library validates a member again for each branch of a union, so a recursive union takes time exponential in
// the depth of the value. A member subschema that may recurse is therefore compiled separately and invoked through
// a custom format, which caches its result for each array and object.
type validator struct {
	root *jsonschema.Schema

	mu      sync.Mutex // a format callback has no per-validation argument, so validations run one at a time
	results map[resultKey]error
}

// maxDynamicValues bounds the JSON values of a schema with dynamic references, which the library compiles in one call.
const maxDynamicValues = 20_000

type resultKey struct {
	subschema *jsonschema.Schema
	container uintptr
}

func (v *validator) validate(value any) (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.results = map[resultKey]error{}
	defer func() {
		v.results = nil
		if cause := recover(); cause == (matchTimeoutPanic{}) {
			err = errMatchTimeout
		} else if cause != nil {
			panic(cause)
		}
	}()
	return v.root.Validate(value)
}

func (v *validator) validateMemoized(subschema *jsonschema.Schema, value any) error {
	container := reflect.ValueOf(value)
	if container.Kind() != reflect.Map && container.Kind() != reflect.Slice {
		return subschema.Validate(value)
	}
	key := resultKey{subschema, container.Pointer()}
	result, found := v.results[key]
	if !found {
		result = subschema.Validate(value)
		v.results[key] = result
	}
	return result
}

// compileSource compiles the source document, because dynamic references depend on its structure.
func (v *validator) compileSource(c *jsonschema.Compiler, document *Value) (err error) {
	if document.countValues() > maxDynamicValues {
		return fmt.Errorf("a schema with dynamic references may have at most %d JSON values", maxDynamicValues)
	}
	if err := c.AddResource(documentURI, document.toAny()); err != nil {
		return err
	}
	v.root, err = c.Compile(documentURI)
	if err != nil {
		return err
	}
	indexEqualityKeywords([]*jsonschema.Schema{v.root})
	return nil
}

// compile compiles the root and the memoized subschemas of the canonical document of s.
func (v *validator) compile(c *jsonschema.Compiler, s *Schema) (err error) {
	memoizedNodes := slices.DeleteFunc(slices.Clone(s.nodes), func(n *Node) bool { return !n.isMemoized() })
	compiled := make([]*jsonschema.Schema, len(memoizedNodes))
	for i, n := range memoizedNodes {
		c.RegisterFormat(&jsonschema.Format{Name: n.refURI(),
			Validate: func(value any) error { return v.validateMemoized(compiled[i], value) }})
	}
	document := s.buildCanonicalDocument()
	if err := c.AddResource(documentURI, document); err != nil {
		return err
	}
	for _, includeReferences := range []bool{false, true} {
		if _, err := compileBottomUp(c, document, documentURI+"#", includeReferences); err != nil {
			return err
		}
	}
	for i, n := range memoizedNodes {
		compiled[i], err = c.Compile(documentURI + n.refURI())
		if err != nil {
			return err
		}
	}
	v.root, err = c.Compile(documentURI + s.Root().refURI())
	if err != nil {
		return err
	}
	indexEqualityKeywords(append(compiled, v.root))
	return nil
}

// compileBottomUp compiles subschemas before their parents, because the library's time is quadratic in the number
// of schemas per call. A $ref compiles its whole target, so schemas with one are skipped unless includeReferences is set.
func compileBottomUp(c *jsonschema.Compiler, schema any, uri string, includeReferences bool) (isCompiled bool, err error) {
	fields, _ := schema.(map[string]any)
	isReady := includeReferences || fields["$ref"] == nil
	for path, subschema := range listSubschemas(fields) {
		isCompiled, err = compileBottomUp(c, subschema, uri+"/"+path, includeReferences)
		if err != nil {
			return false, err
		}
		isReady = isReady && isCompiled
	}
	if isReady {
		_, err = c.Compile(uri)
	}
	return isReady, err
}

// listSubschemas returns the direct subschemas in fields, keyed by URL-escaped JSON pointer.
func listSubschemas(fields map[string]any) map[string]any {
	subschemas := map[string]any{}
	for keyword, value := range fields {
		list, isList := value.([]any)
		switch entries, _ := value.(map[string]any); {
		case subschemaLayouts[keyword] == layoutByName:
			for name, schema := range entries {
				subschemas[keyword+"/"+url.PathEscape(escapePointer.Replace(name))] = schema
			}
		case subschemaLayouts[keyword] == layoutDirect && isList:
			for i, schema := range list {
				subschemas[keyword+"/"+strconv.Itoa(i)] = schema
			}
		case subschemaLayouts[keyword] == layoutDirect:
			subschemas[keyword] = value
		}
	}
	return subschemas
}

// A regexpAdapter implements jsonschema.Regexp for a Pattern.
type regexpAdapter struct{ *Pattern }

// matchTimeoutPanic aborts a validation, since jsonschema.Regexp cannot return an error.
// Returning false instead would make the value pass a not keyword.
type matchTimeoutPanic struct{}

func (m regexpAdapter) String() string { return m.Source }

func (m regexpAdapter) MatchString(text string) bool {
	found, err := m.Match(text)
	if err != nil {
		panic(matchTimeoutPanic{})
	}
	return found
}

// disabledLoader replaces the validator's default loader, which reads files.
type disabledLoader struct{}

func (disabledLoader) Load(string) (any, error) {
	return nil, errors.New("external references are not fetched")
}

func (s *Schema) newValidator() (*validator, error) {
	if err := s.checkFanOut(); err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.UseLoader(disabledLoader{})
	c.AssertFormat()
	c.RegisterFormat(&jsonschema.Format{Name: "uri-template", Validate: checkURITemplate})
	c.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) {
		p, err := ParsePattern(source)
		return regexpAdapter{p}, err
	})
	var v validator
	var err error
	if slices.ContainsFunc(s.nodes, func(n *Node) bool { return n.UnresolvedRefKeyword != "" && n.UnresolvedRefKeyword != "$ref" }) {
		err = v.compileSource(c, s.Root().Source)
	} else {
		err = v.compile(c, s)
	}
	if err == nil {
		return &v, nil
	}
	schemaErr := &Error{Reason: strings.ReplaceAll(err.Error(), documentURI, "")}
	if i := slices.IndexFunc(s.nodes, func(n *Node) bool { return n.UnresolvedRefKeyword != "" }); i >= 0 {
		schemaErr.Path = s.nodes[i].Path() + "/" + s.nodes[i].UnresolvedRefKeyword
	}
	return nil, schemaErr
}
