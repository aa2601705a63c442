//go:build !darwin

package llamacpp

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
)

// countPhysicalCores excludes SMT siblings, which slow down libllama's CPU kernels.
func countPhysicalCores() int {
	paths, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings") // the pattern is valid
	cores := map[string]bool{}
	for _, path := range paths {
		if siblings, err := os.ReadFile(path); err == nil {
			cores[string(siblings)] = true
		}
	}
	return cmp.Or(len(cores), runtime.NumCPU())
}
