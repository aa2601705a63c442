//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// enterMountNamespace returns true if the test runs in its own mount namespace. Otherwise it reruns the test in a child process with
// new user and mount namespaces, and returns false.
func enterMountNamespace(t *testing.T) bool {
	const namespaceVariable = "LLAMADA_TEST_MOUNT_NAMESPACE"
	if os.Getenv(namespaceVariable) != "" {
		buildOnce.Do(func() {}) // the parent process has built the binary
		return true
	}
	buildBinary(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), namespaceVariable+"=1"), t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Start(); err != nil {
		t.Skip("user namespaces are unavailable:", err)
	}
	requireNoError(t, cmd.Wait())
	return false
}

const diskBytes = 32 << 20

// mountSmallDisk mounts a tmpfs of diskBytes at directory. The returned function fills it until freeBytes remain.
func mountSmallDisk(t *testing.T, directory string) (setFreeSpace func(freeBytes int)) {
	requireNoError(t, os.Mkdir(directory, 0o700))
	if err := syscall.Mount("small", directory, "tmpfs", 0, fmt.Sprint("size=", diskBytes)); errors.Is(err, os.ErrPermission) {
		t.Skip("mounting in a user namespace is not permitted:", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(directory, syscall.MNT_DETACH) })
	fillerPath := filepath.Join(directory, "filler")
	return func(freeBytes int) {
		if err := os.WriteFile(fillerPath, make([]byte, diskBytes+1), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk returned %v, expected ENOSPC", err)
		}
		requireNoError(t, os.Truncate(fillerPath, max(0, testutil.Must(os.Stat(fillerPath)).Size()-int64(freeBytes))))
	}
}

func TestFaultDiskFullForDatabase(t *testing.T) {
	if !enterMountNamespace(t) {
		return
	}
	d := &deployment{T: t, directory: t.TempDir()}
	setFreeSpace := mountSmallDisk(t, filepath.Join(d.directory, "data"))
	d.writeConfig("")
	load := startLoad(d.startGateway())
	defer load.stop()
	load.waitForIncrease(&load.successCount, "replies")
	setFreeSpace(0)
	load.waitForIncrease(&load.failureCount, "requests to fail on the full disk")
	if actual := load.sendChat(load.clients[0].key, 5, false); actual.status != 503 {
		t.Errorf("got %d %s, expected 503", actual.status, actual.body)
	}
	setFreeSpace(diskBytes)
	load.waitForIncrease(&load.successCount, "responses after disk space is freed")
	if _, truncatedCount := load.verifyCharges(); truncatedCount > 0 {
		t.Errorf("%d failed requests were charged, expected 0", truncatedCount)
	}
}

func TestFaultDiskFullForModel(t *testing.T) {
	if !enterMountNamespace(t) {
		return
	}
	d := &deployment{T: t, directory: t.TempDir()}
	smallDisk, largeDisk := filepath.Join(d.directory, "disk"), filepath.Join(d.directory, "large")
	setFreeSpace, hub := mountSmallDisk(t, smallDisk), startFakeHub(t, filepath.Join(smallDisk, "hub"))
	setFreeSpace(len(hub.weights) / 2)
	d.pullModel(largeDisk, "no space left on device")
	setFreeSpace(diskBytes)
	d.pullModel(largeDisk, "")
	if !hub.hasResumed.Load() {
		t.Error("the download restarted, expected it to resume")
	}
	expected := testutil.Must(filepath.Glob(filepath.Join(largeDisk, "models", "*")))[0]
	packedBytes := testutil.Must(os.ReadFile(expected))

	setFreeSpace(len(packedBytes) / 2)
	d.pullModel(smallDisk, "no space left on device")
	if leftoverFiles := testutil.Must(os.ReadDir(filepath.Join(smallDisk, "models"))); len(leftoverFiles) > 0 {
		t.Errorf("the failed quantization left the files %v, expected none", leftoverFiles)
	}
	setFreeSpace(diskBytes)
	d.pullModel(smallDisk, "")
	if actual := testutil.Must(os.ReadFile(filepath.Join(smallDisk, "models", filepath.Base(expected)))); string(actual) != string(
		packedBytes) {
		t.Error("the quantized weights differ from those written to a disk with enough space")
	}
}
