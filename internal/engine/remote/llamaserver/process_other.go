//go:build !linux

package llamaserver

import "syscall"

func newProcessAttributes() *syscall.SysProcAttr { return nil }
