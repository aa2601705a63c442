package transformer

import "golang.org/x/sys/unix"

// preferHugePages requests transparent huge pages, which reduce page faults and TLB misses. It ignores errors.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

// yieldCore yields the CPU to any other runnable thread.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
