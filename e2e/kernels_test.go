//go:build e2e

package e2e

import (
	"bytes"
	"os/exec"
	"runtime"
	"testing"
)

// The kernel unit tests run under qemu-user, which also verifies that CPU feature detection selects only supported instructions.
func TestKernelsOnOtherProcessors(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("qemu-user runs on Linux only")
	}
	for _, c := range []struct{ arch, emulator, cpu, kernel string }{
		{"arm64", "qemu-aarch64", "neoverse-n1", "neon"},
		{"arm64", "qemu-aarch64", "cortex-a72", "plain"},
		{"amd64", "qemu-x86_64", "Haswell", "avx2"},
	} {
		t.Run(c.cpu, func(t *testing.T) {
			if _, err := exec.LookPath(c.emulator); err != nil {
				t.Fatalf("%v: install the package qemu-user", err)
			}
			t.Setenv("GOARCH", c.arch)
			skip := "-skip=BatchInvariant" // slow; plain Go and AVX2 also run without an emulator
			if c.kernel == "neon" {
				skip = "-skip=^$" // slow; the Go and AVX2 kernels are also tested without emulation
			}
			out := runCommand(t, nil, "go", "test", "-count=1", "-v", skip, "-exec", c.emulator+" -cpu "+c.cpu,
				"../internal/engine/backend/cpu/kernel", "../internal/engine/backend/cpu/transformer")
			if !bytes.Contains(out, []byte("--- PASS: TestSIMDKernelsMatchReference/"+c.kernel)) {
				t.Errorf("the tests of the %s kernels did not run:\n%s", c.kernel, out)
			}
		})
	}
}
