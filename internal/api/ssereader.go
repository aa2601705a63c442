package api

import (
	"bufio"
	"bytes"
	"io"
	"iter"
)

// maxEventBytes is far above the largest real event, which repeats a whole prompt.
const maxEventBytes = 64 << 20

// ReadEvents yields the data of each server-sent event. The slice is valid until the next iteration.
func ReadEvents(r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(nil, maxEventBytes)
		var data []byte
		for hasMore := true; hasMore; {
			hasMore = scanner.Scan()
			if line, ok := bytes.CutPrefix(scanner.Bytes(), []byte("data:")); ok && hasMore {
				data = append(append(data, line...), '\n')
			}
			switch {
			case scanner.Err() != nil:
				yield(nil, scanner.Err())
				return
			case len(data) > maxEventBytes:
				yield(nil, bufio.ErrTooLong)
				return
			case len(data) > 0 && (len(scanner.Bytes()) == 0 || !hasMore):
				if !yield(bytes.TrimSpace(data), nil) {
					return
				}
				data = data[:0]
			}
		}
	}
}
