package terminal

import (
	"os"

	"golang.org/x/sys/windows"
)

// hasInput discards pending input and returns false: not all console events are keys, so reading them could block.
func hasInput(console *os.File) bool {
	_ = windows.FlushConsoleInputBuffer(windows.Handle(console.Fd()))
	return false
}
