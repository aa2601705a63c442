package worker

import (
	"crypto/rand"
	"os"
	"syscall"
	"unsafe"
)

// createSharedMemory returns an empty file that no disk backs. Go has no wrapper for shm_open.
func createSharedMemory() (*os.File, error) {
	name := []byte("/llamada-" + rand.Text()[:16] + "\x00")
	const flags = syscall.O_RDWR | syscall.O_CREAT | syscall.O_EXCL
	fd, _, errno := syscall.Syscall(syscall.SYS_SHM_OPEN, uintptr(unsafe.Pointer(&name[0])), flags, 0o600)
	if errno != 0 {
		return nil, os.NewSyscallError("shm_open", errno)
	}
	_, _, _ = syscall.Syscall(syscall.SYS_SHM_UNLINK, uintptr(unsafe.Pointer(&name[0])), 0, 0) // cannot fail: just created
	return os.NewFile(fd, "logits"), nil
}

// disableCoreDumps keeps prompts off the disk after an abort.
func disableCoreDumps() error { return syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) }
