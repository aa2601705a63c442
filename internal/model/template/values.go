package template

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// A dict is a map that preserves insertion order.
type dict struct {
	keys        []string
	values      []value.Value
	keyIndexes  map[string]int // each key's index plus one; nil below minIndexedKeys keys
	renderCache *renderCache   // set only for a cached tool
}

const minIndexedKeys = 12

func (d *dict) findKey(key string) int {
	if d.keyIndexes == nil {
		return slices.Index(d.keys, key)
	}
	return d.keyIndexes[key] - 1
}

func (d *dict) set(key string, v value.Value) {
	if index := d.findKey(key); index >= 0 {
		d.values[index] = v
		return
	}
	if d.keys == nil {
		d.keys, d.values = make([]string, 0, 4), make([]value.Value, 0, 4)
	}
	d.keys, d.values = append(d.keys, key), append(d.values, v)
	if len(d.keys) == minIndexedKeys {
		d.keyIndexes = map[string]int{}
	}
	for index := len(d.keyIndexes); d.keyIndexes != nil && index < len(d.keys); index++ {
		d.keyIndexes[d.keys[index]] = index + 1
	}
}

// GetAttr and the following methods implement minijinja's object interfaces.
func (d *dict) GetAttr(key string) value.Value {
	if index := d.findKey(key); index >= 0 {
		return d.values[index]
	}
	return value.Undefined()
}

func (d *dict) Map() map[string]value.Value {
	entries := make(map[string]value.Value, len(d.keys))
	for index, key := range d.keys {
		entries[key] = d.values[index]
	}
	return entries
}

func (d *dict) Keys() []string               { return d.keys }
func (d *dict) ObjectLen() int               { return len(d.keys) }
func (d *dict) ObjectRepr() value.ObjectRepr { return value.ObjectReprMap }
func (d *dict) String() string               { return formatRepr(value.FromObject(d)) }

// A numberLiteral is the text of a number that neither int64 nor float64 formatting reproduces.
type numberLiteral string

func (numberLiteral) GetAttr(string) value.Value { return value.Undefined() }
func (l numberLiteral) String() string           { return string(l) }

func (l numberLiteral) ObjectIsTrue() bool {
	f, _ := strconv.ParseFloat(string(l), 64)
	return f != 0
}

// parsePythonNumber parses a JSON number as Python's json module does.
func parsePythonNumber(text string) value.Value {
	if strings.ContainsAny(text, ".eE") {
		f, _ := strconv.ParseFloat(text, 64) // an out-of-range value becomes infinite, as in Python
		return value.FromFloat(f)
	}
	if i, err := strconv.ParseInt(text, 10, 64); err == nil {
		return value.FromInt(i)
	}
	return value.FromObject(numberLiteral(text))
}

// parseVerbatimNumber parses a JSON number to a value that renders as the original text.
func parseVerbatimNumber(text string) value.Value {
	if number := parsePythonNumber(text); formatStr(number) == text {
		return number
	}
	return value.FromObject(numberLiteral(text))
}

// formatFloat implements Python's repr of a float: the shortest digits that round-trip, with Python's exponent thresholds.
func formatFloat(f float64) string {
	switch magnitude := math.Abs(f); {
	case math.IsInf(f, 0) || math.IsNaN(f):
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(f)), "+")
	case magnitude >= 1e16 || magnitude < 1e-4 && magnitude != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', -1, 64) + ".0"
	default:
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
}

// A jsonConverter converts JSON to template values.
type jsonConverter struct {
	convertKey, convertString func(string) string
	parseNumber               func(text string) value.Value
	budget                    *jsonvalue.Budget // set if several documents share the size limits
}

func (c jsonConverter) parse(raw jsontext.Value) (value.Value, error) {
	root, err := cmp.Or(c.budget, &jsonvalue.Budget{}).Parse(raw)
	if err != nil {
		return value.Undefined(), fmt.Errorf("its JSON, counted with the preceding values, %w", err)
	}
	return c.convert(root), nil
}

func (c jsonConverter) convert(node jsonvalue.Value) value.Value {
	switch raw := node.Raw(); raw[0] {
	case 'n':
		return value.None()
	case 't', 'f':
		return value.FromBool(raw == "true")
	case '"':
		return value.FromString(c.convertString(node.Text()))
	case '{':
		object := &dict{}
		for key, member := range node.All() {
			object.set(c.convertKey(key), c.convert(member))
		}
		return value.FromObject(object)
	case '[':
		list := []value.Value{}
		for _, item := range node.All() {
			list = append(list, c.convert(item))
		}
		return value.FromSlice(list)
	default:
		return c.parseNumber(raw)
	}
}
