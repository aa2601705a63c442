package llamacpp

import (
	"cmp"
	"runtime"
	"syscall"
)

// countPhysicalCores excludes efficiency cores and SMT siblings, which slow down libllama's CPU kernels.
func countPhysicalCores() int {
	count, _ := syscall.SysctlUint32("hw.perflevel0.physicalcpu") // 0 after an error
	return cmp.Or(int(count), runtime.NumCPU())
}
