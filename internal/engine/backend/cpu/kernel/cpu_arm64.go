package kernel

import "golang.org/x/sys/cpu"

func detectSIMDSets() []*kernelSet {
	if cpu.ARM64.HasASIMDDP {
		return []*kernelSet{&neon}
	}
	return nil
}
