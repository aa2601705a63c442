//go:build !linux

package transformer

func preferHugePages([]byte) {}

func yieldCore() {}
