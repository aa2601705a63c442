// Package textfile converts text to UTF-8 from the encodings in which editors save it.
package textfile

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newlineNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ToUTF8 returns data as UTF-8 without a byte-order mark, and keeps its line endings. It accepts UTF-8, and UTF-16
// that has a byte-order mark. The result may share memory with data. The error gives the number of the first invalid line.
func ToUTF8(data []byte) ([]byte, error) {
	if utf8.Valid(data) {
		return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
	}
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		lineNumber := 1 + strings.Count(newlineNormalizer.Replace(string(text)), "\n") // text is the valid prefix
		return nil, fmt.Errorf("line %d: the text is not UTF-8; save the file in that encoding", lineNumber)
	}
	return text, nil
}

// Decode is [ToUTF8], and also converts CRLF and CR line endings to LF.
func Decode(data []byte) ([]byte, error) {
	text, err := ToUTF8(data)
	if err != nil {
		return nil, err
	}
	return []byte(newlineNormalizer.Replace(string(text))), nil
}
