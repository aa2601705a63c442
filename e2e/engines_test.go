//go:build e2e

package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/client"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// installLlamaCPP installs llama.cpp from conda-forge and returns its bin directory.
func installLlamaCPP(t *testing.T) string {
	const spec = "llama.cpp=9222=cpu*"
	return filepath.Join(installOnce(t, "llama.cpp", []byte(spec), func(directory string) {
		runCommand(t, nil, "micromamba", "create", "--yes", "--quiet", "--prefix", filepath.Join(directory, "env"), "--channel",
			"conda-forge", spec)
	}), "env", "bin")
}

// installEnginePackages returns an interpreter that can import xgrammar, vLLM and SGLang.
func installEnginePackages(t *testing.T) string {
	const sglang = "sglang==1.0.1"
	interpreter := installPython(t, "reference")
	cacheKey := append(testutil.Must(os.ReadFile("engines/packages.txt")), sglang+getPythonName(t)...)
	t.Setenv("PYTHONPATH", installOnce(t, "python-engines", cacheKey, func(directory string) {
		pipArgs := []string{"-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", directory}
		runCommand(t, nil, interpreter, append(pipArgs, "--requirement", "engines/packages.txt")...)
		// SGLang has no wheel for Python versions above 3.13. The modules that the tests import are pure Python.
		runCommand(t, nil, interpreter, append(pipArgs, "--python-version", "3.13", sglang)...)
	}))
	return interpreter
}

func waitForStatus(t *testing.T, url string, status int) {
	t.Helper()
	testutil.WaitUntil(t, 2*time.Minute, fmt.Sprintf("status %d from %s", status, url), func() bool {
		response, err := http.Get(url)
		return err == nil && response.Body.Close() == nil && response.StatusCode == status
	})
}

// startLlamaServer serves model until the test ends. It passes a relative path, so that llamada cannot read the file and must obtain
// all model metadata from the server.
func startLlamaServer(t *testing.T, model string) (url string, process *os.Process) {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	url = "http://" + listener.Addr().String()
	_ = listener.Close() // the listener only reserved a free port
	cmd := exec.CommandContext(t.Context(), filepath.Join(installLlamaCPP(t), "llama-server"), "--model", filepath.Base(model),
		"--port", url[strings.LastIndex(url, ":")+1:], "--threads", "1", "--ctx-size", "4096", "--fit", "off", "--no-warmup",
		"--cache-ram", "0")
	cmd.Dir = filepath.Dir(model)
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // always reports the kill signal
	waitForStatus(t, url+"/health", http.StatusOK)
	return url, cmd.Process
}

func newUserMessages(text string) []llamada.Message {
	return []llamada.Message{{Role: llamada.RoleUser, Parts: []llamada.Part{{Kind: llamada.PartText, Text: text}}}}
}

// runToolLoop requests a tool call, and then an answer based on the tool result.
func runToolLoop(t *testing.T, baseURL string, request llamada.Request) (call, answer *llamada.Reply, err error) {
	model := &client.Client{BaseURL: baseURL, Tries: 1}
	request.Tools = []llamada.Tool{{Name: "tide",
		Parameters: []byte(`{"properties": {"port": {"enum": ["Cork", "Faro"]}}, "required": ["port"]}`)}}
	request.Choice = llamada.OneCall("tide")
	call, err = llamada.Collect(model.Stream(t.Context(), &request))
	if err != nil {
		return nil, nil, err
	}
	calls := call.Message.Calls()
	if len(calls) != 1 || !slices.Contains([]string{"Cork", "Faro"}, gjson.Get(calls[0].Text, "port").Str) ||
		call.Ending != llamada.EndCalls {
		t.Errorf("the first turn is %+v, expected one call with the port Cork or Faro", call)
		return nil, nil, errors.New("the first turn has no valid tool call")
	}
	request.Choice = llamada.ToolChoice{Mode: llamada.ChoiceNone}
	request.Messages = append(request.Messages, call.Message,
		llamada.Message{Role: llamada.RoleTool,
			Parts: []llamada.Part{{Kind: llamada.PartResult, CallID: calls[0].CallID, Text: "High water is at noon."}}})
	answer, err = llamada.Collect(model.Stream(t.Context(), &request))
	if err == nil && answer.Message.Text(llamada.PartText) == "" {
		t.Errorf("the second turn is %+v, expected text", answer)
	}
	return call, answer, err
}

func newTideRequest() llamada.Request {
	return llamada.Request{Messages: newUserMessages("When is high water at Cork?"), MaxTokens: 40,
		Sampling: llamada.Sampling{Temperature: new(0.0)}}
}

func TestStandaloneGGUFStartsLlamaServer(t *testing.T) {
	model, binDirectory := convertSmallModel(t), installLlamaCPP(t)
	commandWithoutEngine := exec.Command(buildBinary(t), "serve", "--listen", "127.0.0.1:0", "--model", model)
	commandWithoutEngine.Env = []string{"PATH=" + t.TempDir()}
	if output, err := commandWithoutEngine.CombinedOutput(); err == nil || !strings.Contains(string(output), "install llama.cpp") {
		t.Errorf("without llama-server the output is %s, expected the advice to install llama.cpp", output)
	}

	// A wrapper script on PATH records the PID of llama-server.
	pidPath := filepath.Join(t.TempDir(), "pid")
	script := fmt.Sprintf("#!/bin/sh\necho $$ > %q\nexec %q \"$@\"\n", pidPath, filepath.Join(binDirectory, "llama-server"))
	requireNoError(t, os.WriteFile(filepath.Join(filepath.Dir(pidPath), "llama-server"), []byte(script), 0o755))
	t.Setenv("PATH", filepath.Dir(pidPath)+":"+os.Getenv("PATH"))
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	baseURL := startServer(t, "--model", model, "--context", "1024", "--threads", "1").baseURL
	call, _, err := runToolLoop(t, baseURL, newTideRequest())
	if err != nil || !strings.Contains(call.Message.Calls()[0].Text, "Cork") {
		t.Fatalf("got %+v and error %v, expected a call with the port Cork", call, err)
	}

	runCommand(t, nil, "sh", "-c", "kill -9 "+string(testutil.Must(os.ReadFile(pidPath))))
	request := newTideRequest()
	request.MaxTokens = 1
	if _, err := llamada.Collect((&client.Client{BaseURL: baseURL, Tries: 8}).Stream(t.Context(), &request)); err != nil {
		t.Errorf("the request failed after llama-server was killed: %v", err)
	}
}

func TestReplicasFailOverAfterKill(t *testing.T) {
	firstURL, target := startLlamaServer(t, convertSmallModel(t))
	secondURL, remainingReplica := startLlamaServer(t, convertSmallModel(t))
	baseURL := startServer(t, "--upstream", firstURL, "--upstream", secondURL).baseURL
	const clientCount, loopCount = 5, 2
	var finishedCount, truncatedCount, cachedCount atomic.Int32
	var load sync.WaitGroup
	for range clientCount {
		load.Go(func() {
			for range loopCount {
				switch call, _, err := runToolLoop(t, baseURL, newTideRequest()); {
				case err == nil:
					finishedCount.Add(1)
					cachedCount.Add(int32(call.Usage.CachedInput))
				case strings.Contains(err.Error(), "in the middle of the answer"):
					truncatedCount.Add(1)
				default:
					t.Error(err)
				}
			}
		})
	}
	for isBusy := false; !isBusy && !t.Failed(); time.Sleep(20 * time.Millisecond) {
		response, err := http.Get(firstURL + "/slots")
		if err != nil {
			t.Error(err)
			break
		}
		isBusy = gjson.GetBytes(testutil.Must(io.ReadAll(response.Body)), "#(is_processing==true)").Exists()
		_ = response.Body.Close() // the body was read completely
	}
	if err := target.Kill(); err != nil {
		t.Error(err)
	}
	load.Wait()
	t.Logf("%d loops finished, %d were truncated by the kill, and %d prompt tokens were cached",
		finishedCount.Load(), truncatedCount.Load(), cachedCount.Load())
	if truncatedCount.Load() >= clientCount || cachedCount.Load() == 0 {
		t.Errorf("expected fewer than %d truncated loops, and at least one cached token", clientCount)
	}
	health := strings.TrimSuffix(baseURL, "/v1") + "/healthz"
	waitForStatus(t, health, http.StatusOK)
	if err := remainingReplica.Kill(); err != nil {
		t.Error(err)
	}
	waitForStatus(t, health, http.StatusServiceUnavailable)
}

// The logit bias makes a Harmony model reason without end. The reasoning budget must close the reasoning so that it still answers.
func TestReasoningBudgetClosesReasoning(t *testing.T) {
	c := newGrammarCorpus(t, family.Harmony)
	url, _ := startLlamaServer(t, writeEchoModel(t, c.vocabulary, "{# <|start|> <|channel|> functions. #}"+echoTemplate))
	baseURL := startServer(t, "--upstream", url).baseURL
	channel, _ := c.tokenizer.LookupControl("<|channel|>")
	message, _ := c.tokenizer.LookupControl("<|message|>")
	request := newTideRequest()
	request.MaxTokens, request.Sampling.LogitBias = 300, map[int]float64{'}': 100, int(message): 85, int(channel): 70, 'a': 55, '{': 40}
	call, answer, err := runToolLoop(t, baseURL, request)
	requireNoError(t, err)
	request.MaxTokens, request.JSON = 150, &llamada.JSONOutput{}
	jsonReply := testutil.Must(llamada.Collect((&client.Client{BaseURL: baseURL}).Stream(t.Context(), &request)))
	if text := jsonReply.Message.Text(llamada.PartText); !jsontext.Value(text).IsValid() || jsonReply.Ending != llamada.EndTurn {
		t.Errorf("got %+v, expected a complete turn of valid JSON", jsonReply)
	}
	for reply, limit := range map[*llamada.Reply]int{call: 300, answer: 300, jsonReply: 150} {
		if usage := reply.Usage; usage.Reasoning < limit/2 || usage.Reasoning+usage.Output > limit {
			t.Errorf("the usage is %+v, expected at least %d reasoning tokens and at most %d output tokens in total", usage, limit/2, limit)
		}
	}
}

// A second llamada process acts as the hosted provider, because upstream detection does not recognize it as a specific engine.
func TestChatEndpointAsUpstream(t *testing.T) {
	_, _, err := runToolLoop(t, startServer(t, "--upstream", startServer(t, "--model", smallModel).baseURL).baseURL, newTideRequest())
	if err != nil {
		t.Error(err)
	}
}

func TestRequestsMatchEngineSchemas(t *testing.T) {
	interpreter, c := installEnginePackages(t), newGrammarCorpus(t, family.Qwen3)
	bodies := map[string][]jsontext.Value{}
	for _, kind := range []*remote.Kind{remote.VLLM, remote.SGLang} {
		recorder := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			bodies[kind.Name] = append(bodies[kind.Name], body)
		}))
		pool := replica.New(t.Context(), replica.Options{URLs: []string{recorder.URL}, StallTimeout: time.Minute,
			Log: slog.New(slog.DiscardHandler)})
		remoteEngine := &remote.Engine{Kind: kind, Replicas: pool, Tokenizer: c.tokenizer, EndTokens: c.EndTokens()}
		for _, request := range []engine.Request{{}, {CacheScope: "a/b@c", Sampling: engine.Sampling{
			Temperature: 2, TopK: 20, TopP: 0.9, MinP: 0.1, RepetitionPenalty: 2, PresencePenalty: -2, FrequencyPenalty: 2,
			LogitBias: map[token.ID]float64{7: -100}, Seed: 1<<64 - 1,
		}}} {
			request.Prompt, request.Grammar, request.MaxTokens = []token.ID{0, 1, 2}, c.cases[0].tree, 9
			for _, err := range remoteEngine.Generate(t.Context(), request) {
				t.Logf("the recorder sends an empty response, as intended: %v", err)
			}
		}
		recorder.Close()
		if len(bodies[kind.Name]) != 2 {
			t.Fatalf("%s received %d requests, expected 2", kind.Name, len(bodies[kind.Name]))
		}
	}
	t.Logf("%s", runCommand(t, testutil.Must(json.Marshal(bodies)), interpreter, "engines/definitions.py"))
}
