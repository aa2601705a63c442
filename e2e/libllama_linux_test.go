//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/llamacpp"
	"github.com/llamada/llamada/internal/engine/backend/worker"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/ggufmodel"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var libllamaShapes = map[string]ggufmodel.Shape{
	"Dense": ggufmodel.TinyQwen3, "GPTOSS": ggufmodel.TinyGPTOSS, "Gemma4": ggufmodel.TinyGemma4, "Qwen35": ggufmodel.TinyQwen35,
}

// useLibllama builds the library, and has the test's servers find it.
func useLibllama(t *testing.T) {
	if testing.Short() {
		t.Skip("libllama is slow to build")
	}
	t.Setenv(llamacpp.DirectoryVariable, strings.TrimSpace(string(runCommand(t, nil, "../bench/build-llama-cpp", "llama"))))
}

// newRandomModelRequest raises MaxTokens for the white space that a random-weight model generates inside a call.
func newRandomModelRequest() llamada.Request {
	request := newTideRequest()
	request.MaxTokens = 400
	return request
}

func TestLibllamaContract(t *testing.T) {
	useLibllama(t)
	command := []string{buildBinary(t), "libllama-worker"}
	for name, shape := range libllamaShapes {
		options := llamacpp.Options{
			LibraryPath: testutil.Must(llamacpp.FindLibrary()), ModelPath: ggufmodel.Write(t, shape, tinymodel.Options{Markers: true}),
			WeightBytes: 1 << 20, LayerCount: 8, ThreadCount: 1, MaxHostCacheBytes: 1 << 30,
			ContextTokens: backendtest.CacheTokens, CacheTokens: backendtest.CacheTokens, CacheTTL: backendtest.CacheTTL,
		}
		t.Run(name, backendtest.Suite{Tolerance: 0.002, Open: func(t *testing.T) backend.Backend {
			b, _, err := worker.Start[llamacpp.Info](t.Context(), command, options, slog.New(slog.DiscardHandler))
			requireNoError(t, err)
			if isHybrid := name == "Qwen35"; b.Limits().NeedsCheckpoints != isHybrid || b.Limits().MaxRollbackTokens == 0 {
				t.Errorf("got %+v, expected drafts, and NeedsCheckpoints to be %t", b.Limits(), isHybrid)
			}
			return b
		}}.Run)
	}
}

func TestLibllamaServesToolLoop(t *testing.T) {
	useLibllama(t)
	for name, shape := range libllamaShapes {
		t.Run(name, func(t *testing.T) {
			server := startServer(t, "--model", ggufmodel.Write(t, shape, tinymodel.Options{Markers: true}), "--threads", "1")
			for _, isRepeat := range []bool{false, true} {
				call, _, err := runToolLoop(t, server.baseURL, newRandomModelRequest())
				requireNoError(t, err)
				if isCached := call.Usage.CachedInput > call.Usage.Input; isCached != isRepeat {
					t.Errorf("the usage is %+v, expected a mostly cached prompt to be %t", call.Usage, isRepeat)
				}
			}
		})
	}
}

func TestLibllamaFallsBackToLlamaServer(t *testing.T) {
	programs := installLlamaCPP(t) // its library is older than version 1.0
	t.Setenv("PATH", programs+":"+os.Getenv("PATH"))
	t.Setenv(llamacpp.DirectoryVariable, "")
	o := &deployment{T: t, directory: t.TempDir()}
	modelTable := fmt.Sprintf("[[model]]\nsource = %q\n", ggufmodel.Write(t, ggufmodel.TinyQwen3, tinymodel.Options{Markers: true}))
	configPath := filepath.Join(o.directory, "llamada.toml")

	requireNoError(t, os.WriteFile(configPath, []byte(modelTable+"engine = 'libllama'\n"), 0o600))
	const reason = "older than version 1.0"
	if output, err := o.newCommand("serve").CombinedOutput(); err == nil || !strings.Contains(string(output), reason) {
		t.Errorf("with the engine named, got %v and %s, expected a failure with %q", err, output, reason)
	}
	requireNoError(t, os.WriteFile(configPath, []byte(modelTable), 0o600))
	_, _, err := runToolLoop(t, "http://"+o.startGateway().address+"/v1", newRandomModelRequest())
	requireNoError(t, err)
	output := string(testutil.Must(os.ReadFile(filepath.Join(o.directory, "output"))))
	if !strings.Contains(output, "Using llama-server") || !strings.Contains(output, reason) {
		t.Errorf("the server printed %s, expected it to name llama-server and %q", output, reason)
	}
}

func TestLibllamaWorkerIsKilledUnderLoad(t *testing.T) {
	useLibllama(t)
	o := &deployment{T: t, directory: t.TempDir()}
	modelPath := ggufmodel.Write(t, ggufmodel.TinyQwen3, tinymodel.Options{Markers: true})
	settings := "data = 'data'\nthreads = 1\n[billing]\n"
	settings += fmt.Sprintf("[[model]]\nname = 'tiny'\nengine = 'libllama'\nsource = %q\n", modelPath)
	requireNoError(t, os.WriteFile(filepath.Join(o.directory, "llamada.toml"), []byte(settings+flatPrice), 0o600))
	gateway := o.startGateway()
	load := startLoad(gateway)
	defer load.stop()
	for range 5 {
		load.waitForIncrease(&load.successCount, "replies")
		runCommand(t, nil, "pkill", "-KILL", "--parent", strconv.Itoa(gateway.process.Process.Pid))
	}
	load.waitForIncrease(&load.successCount, "replies after the last restart")
	finishedCount, chargedFailureCount := load.verifyCharges()
	if chargedFailureCount != 0 || load.failureCount.Load() == 0 {
		t.Errorf("%d of %d failed requests were charged, expected none of at least one", chargedFailureCount, load.failureCount.Load())
	}
	t.Logf("%d replies were charged, and %d requests failed", finishedCount, load.failureCount.Load())
}
