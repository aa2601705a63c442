//go:build !unix

package mcptool

import (
	"os"
	"syscall"
)

func newSessionAttributes() *syscall.SysProcAttr { return nil }

func killProcessGroup(leader *os.Process) { _ = leader.Kill() }
