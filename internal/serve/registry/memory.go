package registry

import (
	"fmt"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// ReadMemoryLimit returns the bytes of memory that this process may use: the machine's, or its cgroup's limit if that is lower.
func ReadMemoryLimit() (int64, error) {
	limit, err := memlimit.FromSystem()
	if err != nil {
		return 0, fmt.Errorf("cannot read the size of the system's memory: %w", err)
	}
	if cgroupLimit, err := memlimit.FromCgroup(); err == nil {
		limit = min(limit, cgroupLimit)
	}
	return int64(limit), nil
}

// computeCacheBudget returns the bytes for the KV cache of each model in this process, given the size of each one's weights.
// Together the caches get half of the memory that the weights leave free.
func computeCacheBudget(weightSizes []int64) (int64, error) {
	if len(weightSizes) == 0 {
		return 0, nil
	}
	freeBytes, err := ReadMemoryLimit()
	if err != nil {
		return 0, err
	}
	for _, size := range weightSizes {
		freeBytes -= size
	}
	return max(0, freeBytes) / 2 / int64(len(weightSizes)), nil
}
