package schema

import (
	"errors"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// A Mismatch describes why a value fails validation.
type Mismatch struct {
	Keyword string
	Detail  string // quotes the value and the schema, so Error omits it
}

func (m *Mismatch) Error() string {
	if m.Keyword == UniqueKeys {
		return "the value has an object with a duplicate key"
	}
	return "the value does not satisfy its schema's " + m.Keyword
}

// Check returns an *Error if values cannot be validated against the schema.
func (s *Schema) Check() error {
	// Parse has checked every other keyword, so most validators are built lazily, on the tool's first call.
	if slices.ContainsFunc(s.nodes, func(n *Node) bool { return n.UnresolvedRefKeyword != "" }) {
		_, err := s.getValidator()
		return err
	}
	return s.checkFanOut()
}

// Validate checks a JSON text against the schema, with formats asserted. An object with a duplicate key is never valid.
func (s *Schema) Validate(instance []byte) error {
	v, err := s.getValidator()
	if err != nil {
		return err
	}
	value, err := ParseValue(instance)
	if err != nil {
		return err
	}
	if duplicate := findDuplicateKey(value, nil); duplicate != nil {
		return duplicate
	}
	var validationErr *jsonschema.ValidationError
	if err := v.validate(value.toAny()); !errors.As(err, &validationErr) {
		return err
	}
	return newMismatch(validationErr, nil)
}

// newMismatch reports the first keyword that failed. The locations in validationErr are relative to baseLocation.
func newMismatch(validationErr *jsonschema.ValidationError, baseLocation []string) *Mismatch {
	for len(validationErr.Causes) > 0 && len(validationErr.ErrorKind.KeywordPath()) == 0 || len(validationErr.Causes) == 1 {
		validationErr = validationErr.Causes[0]
	}
	location := slices.Concat(baseLocation, validationErr.InstanceLocation)
	var nestedErr *jsonschema.ValidationError
	if format, ok := validationErr.ErrorKind.(*kind.Format); ok && errors.As(format.Err, &nestedErr) {
		return newMismatch(nestedErr, location)
	}
	keyword := "rules"
	if path := validationErr.ErrorKind.KeywordPath(); len(path) > 0 {
		keyword = path[0]
	}
	leaf := jsonschema.ValidationError{InstanceLocation: location, ErrorKind: validationErr.ErrorKind}
	return &Mismatch{Keyword: keyword, Detail: leaf.Error()}
}
