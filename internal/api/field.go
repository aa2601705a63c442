package api

import (
	"encoding/json/jsontext"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/textfile"
)

// DecodeBodyText returns a body as UTF-8. A body saved by an editor may begin with a byte-order mark, and may be UTF-16.
func DecodeBodyText(body []byte) ([]byte, error) {
	text, err := textfile.ToUTF8(body)
	if err != nil {
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: "The request's body is not valid UTF-8."}
	}
	return text, nil
}

// A Field is a JSON value in a request body, with its path. An absent or null field, which clients use interchangeably,
// reads as the zero value. So does a field of the wrong type, but the first such error is recorded for Err.
type Field struct {
	value jsonvalue.Value
	err   *error

	parent *Field
	key    string // empty for an array element
	index  int
}

// Parse parses a body, which must be a JSON object, and returns its root.
func Parse(body []byte) (*Field, error) {
	value, err := jsonvalue.Parse(body)
	if err != nil {
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: "The request's body " + err.Error() + "."}
	}
	root := &Field{value: value, err: new(error)}
	if !root.IsObject() {
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: "The request's body must be a JSON object."}
	}
	return root, nil
}

// Err returns the first error that was recorded for any field of the body.
func (f *Field) Err() error { return *f.err }

// Fail records an error for the field, unless the body already has one.
func (f *Field) Fail(format string, args ...any) {
	if *f.err == nil {
		*f.err = llamada.Invalid(f.Path(), format, args...)
	}
}

// Path formats the field's path, as in messages[2].content.
func (f *Field) Path() string {
	switch {
	case f.parent == nil:
		return ""
	case f.key == "":
		return fmt.Sprintf("%s[%d]", f.parent.Path(), f.index)
	default:
		return strings.TrimPrefix(f.parent.Path()+"."+f.key, ".")
	}
}

// IsPresent reports whether the field is neither absent nor null.
func (f *Field) IsPresent() bool { return f.value.Raw() != "" && f.value.Raw() != "null" }

// IsString reports whether the field is a string.
func (f *Field) IsString() bool { return strings.HasPrefix(f.value.Raw(), `"`) }

// IsArray reports whether the field is an array.
func (f *Field) IsArray() bool { return strings.HasPrefix(f.value.Raw(), "[") }

// IsObject reports whether the field is an object.
func (f *Field) IsObject() bool { return strings.HasPrefix(f.value.Raw(), "{") }

// Require returns the field, and records an error if it is absent.
func (f *Field) Require() *Field {
	if !f.IsPresent() {
		f.Fail("is required")
	}
	return f
}

// checkType returns isExpectedType, and records an error if the field is present with another type.
func (f *Field) checkType(isExpectedType bool, expected string) bool {
	if !isExpectedType && f.IsPresent() {
		actual, ok := map[byte]string{'"': "a string", '[': "an array", '{': "an object"}[f.value.Raw()[0]]
		if !ok {
			actual = f.value.Raw()[:min(len(f.value.Raw()), 32)]
		}
		f.Fail("must be %s, not %s", expected, actual)
	}
	return isExpectedType
}

// Get returns an object's member under the first of names that is present.
func (f *Field) Get(names ...string) *Field {
	member := f.findMember(names) // a separate function, so that Get inlines and most members stay on the stack
	return &member
}

func (f *Field) findMember(names []string) Field {
	if f.checkType(f.IsObject(), "an object") {
		for _, name := range names {
			if value := f.value.Get(name); value != nil {
				return Field{value: value, err: f.err, parent: f, key: name}
			}
		}
	}
	return Field{err: f.err, parent: f, key: names[0]}
}

// Members yields an object's members in order, and stops once the body has an error.
func (f *Field) Members() iter.Seq2[string, *Field] {
	return func(yield func(string, *Field) bool) {
		if !f.checkType(f.IsObject(), "an object") {
			return
		}
		for key, value := range f.value.All() {
			if f.Err() != nil || !yield(key, &Field{value: value, err: f.err, parent: f, key: key}) {
				return
			}
		}
	}
}

// Items yields an array's elements, and stops once the body has an error.
func (f *Field) Items() iter.Seq[*Field] {
	return func(yield func(*Field) bool) {
		if !f.checkType(f.IsArray(), "an array") {
			return
		}
		index := 0
		for _, value := range f.value.All() {
			if f.Err() != nil || !yield(&Field{value: value, err: f.err, parent: f, index: index}) {
				return
			}
			index++
		}
	}
}

// Raw returns the field's JSON text, or nil if it is absent.
func (f *Field) Raw() jsontext.Value {
	if !f.IsPresent() {
		return nil
	}
	return jsontext.Value(f.value.Raw())
}

// EqualsJSON reports whether the field's JSON text equals compact, ignoring white space.
func (f *Field) EqualsJSON(compact string) bool {
	for _, c := range []byte(f.value.Raw()) {
		if c > ' ' {
			if compact == "" || compact[0] != c {
				return false
			}
			compact = compact[1:]
		}
	}
	return compact == ""
}

// Text reads a string.
func (f *Field) Text() string {
	if !f.checkType(f.IsString(), "a string") {
		return ""
	}
	return f.value.Text()
}

// Texts reads an array of strings.
func (f *Field) Texts() (texts []string) {
	for item := range f.Items() {
		texts = append(texts, item.Text())
	}
	return texts
}

// ReadEnum reads a string that must be one of allowed.
func (f *Field) ReadEnum(allowed ...string) string {
	value := f.Text()
	if f.IsPresent() && !slices.Contains(allowed, value) {
		f.Fail("must be one of %s, not %.100q", strings.Join(allowed, ", "), value)
	}
	return value
}

// Bool reads true or false.
func (f *Field) Bool() bool {
	return f.checkType(f.value.Raw() == "true" || f.value.Raw() == "false", "true or false") && f.value.Raw() == "true"
}

// Float reads a number.
func (f *Field) Float() float64 {
	if !f.IsPresent() {
		return 0
	}
	number, err := strconv.ParseFloat(f.value.Raw(), 64)
	if !f.checkType(err == nil, "a number") {
		return 0
	}
	return number
}

// Int64 reads an integer, which may be written as 40.0.
func (f *Field) Int64() int64 {
	if !f.IsPresent() {
		return 0
	}
	if number, err := strconv.ParseInt(f.value.Raw(), 10, 64); err == nil {
		return number
	}
	number, err := strconv.ParseFloat(f.value.Raw(), 64)
	if !f.checkType(err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53, "an integer") {
		return 0
	}
	return int64(number)
}

// Int reads an integer, clamped to the int32 range.
func (f *Field) Int() int { return int(max(math.MinInt32, min(f.Int64(), math.MaxInt32))) }

// ReadOptional returns nil if the field is absent, and otherwise a pointer to the result of read.
func ReadOptional[T any](f *Field, readValue func(*Field) T) *T {
	if !f.IsPresent() {
		return nil
	}
	return new(readValue(f))
}
