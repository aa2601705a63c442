//go:build !linux

package kernel

func requestAMXPermission() bool { return false }
