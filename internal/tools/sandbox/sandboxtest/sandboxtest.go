// Package sandboxtest provides a guest executable for tests.
package sandboxtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// GetExecutable returns the path of the test binary. The race detector exceeds a guest's
// limits, so under -race it builds the tests a second time, without it.
func GetExecutable(t testing.TB) string {
	t.Helper()
	if info, _ := debug.ReadBuildInfo(); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return os.Args[0]
	}
	program := filepath.Join(t.TempDir(), "guest")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-race=false", "-o", program)
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}
