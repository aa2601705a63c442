package jsonvalue

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// WireOptions sort map keys, and pass raw values through unchanged, including duplicate keys and escapes.
// They replace invalid UTF-8, and escape U+2028 and U+2029, at which some SSE clients split lines.
var WireOptions = json.JoinOptions(
	json.Deterministic(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true),
	jsontext.AllowInvalidUTF8(true), jsontext.EscapeForJS(true))

// Write appends the JSON of value to buffer, compact and without HTML escapes. It panics if value's type has no JSON form.
func Write(buffer *bytes.Buffer, value any) {
	if err := json.MarshalWrite(buffer, value, WireOptions); err != nil {
		panic(err)
	}
}

// Marshal returns the JSON that [Write] appends.
func Marshal(value any) []byte {
	var buffer bytes.Buffer
	Write(&buffer, value)
	return buffer.Bytes()
}
