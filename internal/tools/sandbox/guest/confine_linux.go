package guest

import (
	"fmt"
	"os"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// runtimeBytes is the memory allowed for the Go runtime, in addition to the interpreter's limit.
const runtimeBytes = 256 << 20

// Confine sets resource limits, and restricts the process to the system calls that computation needs. It can then
// open no file or socket, start no program, and signal no other process.
func Confine(memoryBytes, cpuSeconds uint64) error {
	for resource, limit := range map[int]uint64{
		unix.RLIMIT_DATA: memoryBytes + runtimeBytes, unix.RLIMIT_CPU: cpuSeconds, unix.RLIMIT_CORE: 0, unix.RLIMIT_FSIZE: 0,
	} {
		if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
			return fmt.Errorf("setting resource limit %d to %d: %w", resource, limit, err)
		}
	}
	// A core dump handler would write the code to disk regardless of RLIMIT_CORE.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	allowIf := func(name string, argumentIndex uint32, operation seccomp.Operation, value int) seccomp.NameWithConditions {
		conditions := seccomp.ArgumentConditions{{Argument: argumentIndex, Operation: operation, Value: uint64(value)}}
		return seccomp.NameWithConditions{Name: name, Conditions: conditions}
	}
	err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionErrno,
		Syscalls: []seccomp.SyscallGroup{{
			Action: seccomp.ActionAllow,
			Names: []string{
				"read", "write", "exit", "exit_group", "munmap", "mprotect", "madvise", "futex", "nanosleep", "clock_gettime",
				"gettimeofday", "sched_yield", "sched_getaffinity", "getpid", "gettid", "getrandom", "restart_syscall", "rt_sigaction",
				"rt_sigprocmask", "rt_sigreturn", "sigaltstack", "epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2",
				"brk", "rseq", "set_robust_list", "clock_nanosleep", // for the C library, in a build with cgo
			},
			NamesWithCondtions: []seccomp.NameWithConditions{
				allowIf("clone", 0, seccomp.BitsSet, unix.CLONE_THREAD),
				allowIf("mmap", 3, seccomp.BitsNotSet, unix.MAP_SHARED|unix.MAP_GROWSDOWN), // RLIMIT_DATA does not count these mappings
				allowIf("tgkill", 0, seccomp.Equal, os.Getpid()),
			},
		}, {
			// The flags of clone3 cannot be filtered. With no tracer this action returns ENOSYS, and the C library falls back to clone.
			Action: seccomp.ActionTrace, Names: []string{"clone3"},
		}},
	}})
	if err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	return nil
}
