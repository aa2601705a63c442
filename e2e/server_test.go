//go:build e2e

package e2e

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

// defaultModel is the model that "llamada serve" loads when none is configured.
const defaultModel = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

// installGreedyModel returns a directory with the default model configured for greedy decoding, for clients that set no sampling
// parameters.
func installGreedyModel(t *testing.T) string {
	t.Helper()
	source := downloadModel(t, defaultModel)
	return installOnce(t, "greedy", []byte(source), func(directory string) {
		for _, name := range []string{"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"} {
			requireNoError(t, os.Symlink(filepath.Join(source, name), filepath.Join(directory, name)))
		}
		requireNoError(t, os.WriteFile(filepath.Join(directory, "generation_config.json"), []byte(`{"temperature": 0}`), 0o644))
	})
}

var buildOnce sync.Once

// buildBinary runs "make build" once and returns the path of the binary.
func buildBinary(t *testing.T) string {
	t.Helper()
	buildOnce.Do(func() { runCommand(t, nil, "make", "--directory", "..", "build") })
	return "../bin/llamada"
}

// A serverProcess is a "llamada serve" process that runs until the test ends.
type serverProcess struct {
	baseURL     string // ends in /v1
	curlCommand string // the example request in the startup banner
}

func startServer(t *testing.T, args ...string) serverProcess {
	t.Helper()
	return startServerBinary(t, buildBinary(t), args...)
}

func startServerBinary(t *testing.T, binary string, args ...string) serverProcess {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary,
		append([]string{"serve", "--listen", "127.0.0.1:0", "--data", getCachePath(t, "data")}, args...)...)
	cmd.Stderr = t.Output()
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 20 * time.Second
	stdout := testutil.Must(cmd.StdoutPipe())
	requireNoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // always returns the cancellation of the test's context
		if !cmd.ProcessState.Success() {
			t.Errorf("llamada serve ended with %v, expected exit status 0", cmd.ProcessState)
		}
	})
	for lines := bufio.NewScanner(io.TeeReader(stdout, t.Output())); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "curl ") {
			return serverProcess{baseURL: regexp.MustCompile(`http://\S+/v1`).FindString(lines.Text()), curlCommand: lines.Text()}
		}
	}
	t.Fatal("llamada serve exited before it printed its startup banner")
	return serverProcess{}
}
