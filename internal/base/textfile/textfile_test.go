package textfile

import (
	"strings"
	"testing"
)

func TestByteOrderMarksAndLineEndings(t *testing.T) {
	for data, expected := range map[string]string{
		"a\né\n": "a\né\n", "\ufeffa\r\né\r\n": "a\r\né\r\n", "a\ré\r": "a\ré\r",
		"\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00": "a\r\né\n", "\xfe\xff\x00a\x00\n\x00\xe9\x00\n": "a\né\n",
	} {
		if actual, err := ToUTF8([]byte(data)); err != nil || string(actual) != expected {
			t.Errorf("ToUTF8(%q) = %q, %v, expected %q", data, actual, err, expected)
		}
		if actual, err := Decode([]byte(data)); err != nil || string(actual) != "a\né\n" {
			t.Errorf("Decode(%q) = %q, %v, expected %q", data, actual, err, "a\né\n")
		}
	}
}

func TestInvalidUTF8IsRejectedWithItsLineNumber(t *testing.T) {
	const expected = "line 2: the text is not UTF-8"
	for _, data := range []string{"a\r\n\xe9", "a\r\xe9\rb\r", "\ufeffa\n\xe9", "\ufeffa\n\xe9 b\nc\n"} {
		if _, err := Decode([]byte(data)); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("Decode(%q) returned the error %v, expected %q", data, err, expected)
		}
	}
}
