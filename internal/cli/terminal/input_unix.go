//go:build unix

package terminal

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// hasInput uses select, since macOS cannot poll a terminal.
func hasInput(console *os.File) bool {
	for {
		var set unix.FdSet
		set.Set(int(console.Fd()))
		if ready, err := unix.Select(int(console.Fd())+1, &set, nil, nil, &unix.Timeval{}); !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
