package api

import (
	"encoding/json/jsontext"
)

// CompactJSON normalizes valid JSON for a prompt: it removes white space and unnecessary escapes, and keeps duplicate
// keys. Python escapes all non-ASCII characters, which reduces a model's accuracy and multiplies the token count.
func CompactJSON(value jsontext.Value) string {
	// On an error, as for empty input, the result is the unchanged input.
	compact, _ := jsontext.AppendFormat(nil, value, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return string(compact)
}
