//go:build unix

package mcptool

import (
	"os"
	"syscall"
	"time"
)

// newSessionAttributes starts a process in a new session, so that it and its descendants form a process
// group, and cannot read the terminal on which the user approves their calls.
func newSessionAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func killProcessGroup(leader *os.Process) {
	group, deadline := -leader.Pid, time.Now().Add(exitGracePeriod)
	for err := syscall.Kill(group, syscall.SIGTERM); err == nil; err = syscall.Kill(group, 0) {
		if time.Now().After(deadline) {
			_ = syscall.Kill(group, syscall.SIGKILL)
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}
