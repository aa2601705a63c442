//go:build !amd64 && !arm64

package kernel

func detectSIMDSets() []*kernelSet { return nil }
