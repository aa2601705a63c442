package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// A Kind is one of JSON's types.
type Kind uint8

// The kinds of JSON value.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

// A Value is a JSON value that preserves key order and number literals.
type Value struct {
	Kind  Kind
	Key   string  // the member name, if the parent is an object
	Text  string  // a string's content, or the literal of another scalar
	Items []Value // an array's items or an object's members
}

const (
	maxDepth = 256
	// These two limits bound the cost of exact arithmetic on a number.
	maxNumberLength = 1000
	maxExponent     = 999
)

var errTooDeep = fmt.Errorf("nested more than %d levels deep", maxDepth)

// ParseValue reads one JSON value.
func ParseValue(raw []byte) (*Value, error) {
	if !utf8.Valid(raw) {
		return nil, errors.New("invalid UTF-8")
	}
	root, err := jsonvalue.Parse(raw)
	if errors.Is(err, jsonvalue.ErrTooDeep) {
		return nil, errTooDeep
	} else if err != nil {
		return nil, fmt.Errorf("the text %w", err)
	}
	var v Value
	return &v, v.decode(root, 0)
}

// Get returns an object's member, the last if there are several, or nil. The receiver may be nil.
func (v *Value) Get(key string) *Value {
	if v == nil || v.Kind != Object {
		return nil
	}
	for i := len(v.Items) - 1; i >= 0; i-- {
		if v.Items[i].Key == key {
			return &v.Items[i]
		}
	}
	return nil
}

// IsTrue reports whether v is present and is the value true.
func (v *Value) IsTrue() bool { return v != nil && v.Kind == Bool && v.Text == "true" }

// toAny converts v to the representation that the validation library takes, in which numbers are json.Number.
func (v *Value) toAny() any {
	switch v.Kind {
	case Bool:
		return v.IsTrue()
	case Number:
		return json.Number(v.Text)
	case String:
		return v.Text
	case Array:
		items := make([]any, len(v.Items))
		for i := range v.Items {
			items[i] = v.Items[i].toAny()
		}
		return items
	case Object:
		members := make(map[string]any, len(v.Items))
		for i := range v.Items {
			members[v.Items[i].Key] = v.Items[i].toAny()
		}
		return members
	default:
		return nil
	}
}

func (v *Value) decode(source jsonvalue.Value, depth int) error {
	switch raw := source.Raw(); raw[0] {
	case '"':
		v.Kind, v.Text = String, source.Text()
	case '[':
		return v.decodeItems(Array, source, depth)
	case '{':
		return v.decodeItems(Object, source, depth)
	case 'n':
		v.Kind, v.Text = Null, raw
	case 't', 'f':
		v.Kind, v.Text = Bool, raw
	default:
		v.Kind, v.Text = Number, raw
		return checkNumber(raw)
	}
	return nil
}

func (v *Value) decodeItems(kind Kind, source jsonvalue.Value, depth int) error {
	if depth == maxDepth {
		return errTooDeep
	}
	count := 0
	for range source.All() {
		count++
	}
	v.Kind, v.Items = kind, make([]Value, 0, count)
	for key, item := range source.All() {
		v.Items = append(v.Items, Value{Key: key})
		if err := v.Items[len(v.Items)-1].decode(item, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func checkNumber(text string) error {
	exponent := 0
	if e := strings.IndexAny(text, "Ee"); e >= 0 {
		exponent, _ = strconv.Atoi(text[e+1:]) // an overflow gives the largest int
	}
	if len(text) > maxNumberLength || exponent > maxExponent || exponent < -maxExponent {
		return fmt.Errorf("a number has more than %d digits, or an exponent beyond %d", maxNumberLength, maxExponent)
	}
	return nil
}

// Rat returns the exact value of a number.
func (v *Value) Rat() *big.Rat {
	if i, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
		return new(big.Rat).SetInt64(i)
	}
	x, _ := new(big.Rat).SetString(v.Text)
	return x
}
