package worker

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// createSharedMemory returns an empty file that no disk backs.
func createSharedMemory() (*os.File, error) {
	fd, err := unix.MemfdCreate("logits", unix.MFD_CLOEXEC)
	return os.NewFile(uintptr(fd), "logits"), os.NewSyscallError("memfd_create", err)
}

// disableCoreDumps keeps prompts off the disk after an abort. A crash handler ignores the size limit, but not the dumpable flag.
func disableCoreDumps() error {
	return errors.Join(unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}
