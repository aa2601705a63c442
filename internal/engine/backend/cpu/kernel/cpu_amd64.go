package kernel

import "golang.org/x/sys/cpu"

func detectSIMDSets() (sets []*kernelSet) {
	x86 := cpu.X86
	if x86.HasAVX512F && x86.HasAVX512DQ && x86.HasAVX512VNNI {
		if x86.HasAMXTile && x86.HasAMXInt8 && requestAMXPermission() {
			amx.smallBatchSet = &avx512
			sets = append(sets, &amx)
		}
		sets = append(sets, &avx512)
	}
	if x86.HasAVX2 && x86.HasFMA { // all such CPUs also have F16C
		if x86.HasAVXVNNI {
			sets = append(sets, &avxvnni)
		}
		avx2.activationLimits = &avx2ActivationLimits
		sets = append(sets, &avx2)
	}
	return sets
}
