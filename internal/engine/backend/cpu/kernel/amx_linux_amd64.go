package kernel

import "golang.org/x/sys/unix"

// requestAMXPermission asks Linux to enable AMX tile state for this process, and reports whether it succeeded.
func requestAMXPermission() bool {
	const requestPermission, tileData = 0x1023, 18
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
}
