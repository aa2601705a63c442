// Package tailbuffer keeps the last bytes of a child process's output, for the error message of a failed start.
package tailbuffer

import (
	"strings"
	"sync"
)

// MaxBytes is the capacity of a Buffer.
const MaxBytes = 2000

// A Buffer holds the last MaxBytes that were written to it. It is safe for concurrent use, and its zero value is ready.
type Buffer struct {
	mu       sync.Mutex
	data     []byte
	isClosed bool
}

// Write implements [io.Writer], and never fails.
func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isClosed {
		b.data = append(b.data, data...)
		b.data = b.data[max(0, len(b.data)-MaxBytes):]
	}
	return len(data), nil
}

// DiscardAll empties the buffer and makes it ignore later writes, which may quote a request.
func (b *Buffer) DiscardAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data, b.isClosed = nil, true
}

// String returns the contents without leading and trailing white space.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.TrimSpace(string(b.data))
}
