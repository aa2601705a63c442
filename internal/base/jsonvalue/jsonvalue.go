// Package jsonvalue parses untrusted JSON. A single pass records the offsets of each value,
// so that no later step scans it again, and enforces the limits before the caller
// allocates anything from the input.
package jsonvalue

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
)

// The limits of Parse. Templates and converters copy and indent a value once for each enclosing
// level, so the weight of a value is depth * (length + depth).
const (
	MaxDepth  = 512
	MaxValues = 1_000_000
	MaxWeight = 256_000_000
)

// Parse's errors. Each is the predicate of a sentence whose subject names the input.
var (
	ErrSyntax        = errors.New("is not valid JSON")
	ErrTooDeep       = fmt.Errorf("is nested past the limit of %d levels", MaxDepth)
	ErrTooManyValues = fmt.Errorf("holds more than the limit of %d JSON values", MaxValues)
	ErrTooComplex    = fmt.Errorf("nests too much too deeply: its size times its depth is past the limit of %d", MaxWeight)
)

// A Value is a JSON value, followed by its descendants in preorder. Nil means that the value is absent.
type Value []entry

type entry struct {
	key, raw string
	size     int // the entry count of this value and its descendants
}

// Parse reads one JSON value.
func Parse(data []byte) (Value, error) { return new(Budget).Parse(data) }

// A Budget applies the limits to the sum of several inputs. Its zero value is ready.
type Budget struct{ valueCount, weight int }

// Parse reads one JSON value.
func (b *Budget) Parse(data []byte) (Value, error) {
	text := string(data)
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	type container struct{ entryIndex, start int }
	v, openContainers := make(Value, 0, min(len(text)/12+1, 256)), make([]container, 0, 16)
	key, isKey := "", false
	for end := 0; len(v) == 0 || len(openContainers) > 0; {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, newSyntaxError(err)
		}
		start := end
		for text[start] <= ' ' || text[start] == ',' || text[start] == ':' {
			start++
		}
		end = int(decoder.InputOffset())
		switch kind := token.Kind(); {
		case kind == '}', kind == ']':
			last := openContainers[len(openContainers)-1]
			v[last.entryIndex].raw, v[last.entryIndex].size = text[last.start:end], len(v)-last.entryIndex
			openContainers = openContainers[:len(openContainers)-1]
			b.weight += end - last.start
		case isKey:
			key, isKey = unquoteString(text[start:end]), false
			continue
		default:
			if kind == '{' || kind == '[' {
				openContainers = append(openContainers, container{len(v), start})
			}
			b.valueCount, b.weight = b.valueCount+1, b.weight+len(openContainers)*len(openContainers)
			if len(v) == cap(v) {
				v = append(make(Value, 0, 2*len(v)), v...) // append's growth factor is smaller, and would copy five times as much
			}
			v, key = append(v, entry{key, text[start:end], 1}), ""
		}
		switch {
		case len(openContainers) > MaxDepth:
			return nil, ErrTooDeep
		case b.valueCount > MaxValues:
			return nil, ErrTooManyValues
		case b.weight > MaxWeight:
			return nil, ErrTooComplex
		}
		isKey = len(openContainers) > 0 && text[openContainers[len(openContainers)-1].start] == '{'
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w: more follows its end", ErrSyntax)
	}
	return v, nil
}

func newSyntaxError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%w: %w (at byte %d)", ErrSyntax, syntax.Err, syntax.ByteOffset+1)
	}
	return ErrSyntax
}

func unquoteString(raw string) string {
	if strings.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(raw)), raw) // a lone surrogate becomes U+FFFD
	return string(text)
}

// Raw returns the value's source text.
func (v Value) Raw() string {
	if v == nil {
		return ""
	}
	return v[0].raw
}

// Text returns the content of a value that is a string.
func (v Value) Text() string { return unquoteString(v[0].raw) }

// All yields an object's members, or an array's items with empty keys.
func (v Value) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for index := 1; index < len(v) && yield(v[index].key, v[index:index+v[index].size]); {
			index += v[index].size
		}
	}
}

// Get returns an object's last non-null member with the key name, or nil.
func (v Value) Get(name string) (found Value) {
	for key, member := range v.All() {
		if key == name && member.Raw() != "null" {
			found = member
		}
	}
	return found
}
