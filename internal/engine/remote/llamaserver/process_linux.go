package llamaserver

import "syscall"

// newProcessAttributes puts the child in its own process group, so that it does not receive
// the terminal's SIGINT, and has the kernel kill it when its parent thread exits.
func newProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
