package tailbuffer

import (
	"fmt"
	"strings"
	"testing"
)

func TestBufferKeepsTheLastBytesUntilDiscarded(t *testing.T) {
	var buffer Buffer
	expected := strings.Repeat("b", MaxBytes)
	fmt.Fprint(&buffer, "first line\n")
	fmt.Fprint(&buffer, expected)
	if actual := buffer.String(); actual != expected {
		t.Errorf("String() = %q, expected %q", actual, expected)
	}
	buffer.DiscardAll()
	fmt.Fprint(&buffer, "a prompt")
	if actual := buffer.String(); actual != "" {
		t.Errorf("String() after DiscardAll = %q, expected an empty string", actual)
	}
}
