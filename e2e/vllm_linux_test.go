//go:build e2e && linux

package e2e

import (
	"bufio"
	"encoding/json/v2"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/testutil"
)

const vllmBlockSize = 32

// TestVLLM runs the real vLLM on the CPU, with the platform plugin in the vllm directory.
func TestVLLM(t *testing.T) {
	if !strings.Contains(flag.Lookup("test.run").Value.String(), "VLLM") {
		t.Skip("vLLM takes 9 GB to install; run this test with make e2e RUN=VLLM")
	}
	for _, frontEnd := range []string{"Python", "Rust"} {
		t.Run(frontEnd, func(t *testing.T) {
			url := startVLLM(t, frontEnd == "Rust")
			t.Run("Upstream", func(t *testing.T) { testVLLMUpstream(t, url, frontEnd == "Rust") })
			t.Run("Billing", func(t *testing.T) { testVLLMBilling(t, url) })
			t.Run("CacheIsolation", func(t *testing.T) { testVLLMCacheIsolation(t, url) })
			t.Run("SamplingLimits", func(t *testing.T) { testVLLMSamplingLimits(t, url) })
		})
	}
}

// startVLLM returns the URL of a vLLM that runs smallModel until the test ends.
func startVLLM(t *testing.T, isRustFrontEnd bool) string {
	port := strconv.Itoa(findFreePort())
	cmd := exec.Command(filepath.Join(filepath.Dir(installPython(t, "vllm")), "vllm"), "serve", downloadModel(t, smallModel),
		"--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--enforce-eager", "--max-model-len", "4096", "--max-num-seqs", "8",
		"--block-size", strconv.Itoa(vllmBlockSize), "--kv-cache-memory-bytes", "400000000", "--enable-prompt-tokens-details",
		"--compilation-config", `{"custom_ops": ["none"]}`, "--kernel-config", `{"enable_jit_warmup": false}`)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+testutil.Must(filepath.Abs("vllm")), "HF_HUB_OFFLINE=1",
		"VLLM_NO_USAGE_STATS=1", "DO_NOT_TRACK=1", "VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "TORCHDYNAMO_DISABLE=1",
		"VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1")
	if isRustFrontEnd {
		cmd.Env = append(cmd.Env, "VLLM_USE_RUST_FRONTEND=1")
	}
	logFile := testutil.Must(os.Create(filepath.Join(t.TempDir(), "vllm.log")))
	defer logFile.Close()
	cmd.Stdout, cmd.Stderr = logFile, logFile
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // vLLM starts child processes
	requireNoError(t, cmd.Start())
	exited := make(chan struct{}, 1)
	go func() {
		_ = cmd.Wait() // cmd.ProcessState has the status
		exited <- struct{}{}
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // fails only if every process has exited
		<-exited
		if t.Failed() {
			t.Logf("%s", testutil.Must(os.ReadFile(logFile.Name())))
		}
	})
	url := "http://127.0.0.1:" + port
	testutil.WaitUntil(t, 15*time.Minute, "vLLM to start", func() bool {
		if len(exited) > 0 {
			t.Fatalf("vLLM exited during start-up: %v", cmd.ProcessState)
		}
		return remote.APIKey("").NewHealthCheck("/health")(t.Context(), url) == nil
	})
	return url
}

func testVLLMUpstream(t *testing.T, url string, isRustFrontEnd bool) {
	response, err := http.Get(url + "/v1/models")
	requireNoError(t, err)
	defer response.Body.Close()
	var list struct {
		Models []struct {
			Owner string `json:"owned_by"`
		} `json:"data"`
	}
	if err := json.UnmarshalRead(response.Body, &list); err != nil || (list.Models[0].Owner == "vllm-frontend-rs") != isRustFrontEnd {
		t.Fatalf("got the models %+v, %v, expected the Rust front end to be %t", list, err, isRustFrontEnd)
	}
	infos, err := remote.APIKey("").DetectModels(t.Context(), url+"/v1")
	if err != nil || infos[0].Kind != remote.VLLM || infos[0].ContextLength != 4096 {
		t.Fatalf("got %+v, %v, expected vLLM with a context of 4096", infos, err)
	}
	call, _, err := runToolLoop(t, startServer(t, "--upstream", url).baseURL, newTideRequest())
	if err != nil || !strings.Contains(call.Message.Calls()[0].Text, "Cork") {
		t.Errorf("got %+v, %v, expected a call for Cork", call, err)
	}
}

// A vllmAccount is a funded account on a gateway whose model "remote" runs on vLLM.
type vllmAccount struct {
	gateway *gatewayProcess
	id, key string
}

// The prices of one token of the model "remote".
const (
	vllmInputPrice       = money.Amount(1000)
	vllmCachedInputPrice = money.Amount(100)
	vllmOutputPrice      = money.Amount(2000)
)

func startVLLMGateway(t *testing.T, url string) *gatewayProcess {
	d := &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(fmt.Sprintf("[[model]]\nname = 'remote'\nengine = 'vllm'\nurls = [%q]\n", url) +
		"price = { input = '1', cached_input = '0.1', output = '2' }\n")
	return d.startGateway()
}

func newVLLMAccount(g *gatewayProcess) vllmAccount {
	id, key := g.createAccount(money.Dollar)
	return vllmAccount{g, id, key}
}

// newVLLMBody returns a Chat request whose prompt spans several cache blocks. overrides replace its fields.
func newVLLMBody(overrides map[string]any) string {
	prompt := strings.Repeat("The harbor is quiet in the morning, and the boats leave at dawn. ", 12) + "Describe the harbor."
	fields := map[string]any{
		"model": "remote", "messages": []any{map[string]any{"role": "user", "content": prompt}}, "max_tokens": 8, "temperature": 0,
	}
	maps.Copy(fields, overrides)
	return string(testutil.Must(json.Marshal(fields)))
}

// sendChat returns the response and its cached token count. It asserts that the charge matches the response's usage.
func (a vllmAccount) sendChat(t *testing.T, overrides map[string]any) (response gjson.Result, cachedCount int64) {
	t.Helper()
	initialBalance := a.gateway.getBalance(a.id)
	result := a.gateway.sendRequest(t.Context(), a.key, chatRoute, newVLLMBody(overrides))
	if result.status != http.StatusOK {
		t.Fatalf("got %d %s, expected 200", result.status, result.body)
	}
	response = gjson.ParseBytes(result.body)
	cachedCount = response.Get("usage.prompt_tokens_details.cached_tokens").Int()
	expected := money.Amount(response.Get("usage.prompt_tokens").Int()-cachedCount)*vllmInputPrice +
		money.Amount(cachedCount)*vllmCachedInputPrice + money.Amount(response.Get("usage.completion_tokens").Int())*vllmOutputPrice
	if actual := initialBalance - a.gateway.getBalance(a.id); actual != expected {
		t.Errorf("the charge for %s is %v, expected %v", response.Get("usage"), actual, expected)
	}
	return response, cachedCount
}

// disconnectAfterFirstText streams a long reply, and closes the connection at its first text.
func (a vllmAccount) disconnectAfterFirstText(t *testing.T) {
	t.Helper()
	body := newVLLMBody(map[string]any{"stream": true, "max_tokens": 2000, "logit_bias": map[string]int{"260": 100}})
	url := "http://" + a.gateway.address + chatRoute
	request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+a.key)
	response, err := http.DefaultClient.Do(request)
	requireNoError(t, err)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if gjson.Get(strings.TrimPrefix(lines.Text(), "data: "), "choices.0.delta.content").Str != "" {
			return
		}
	}
	t.Fatalf("the stream ended with the status %d and no text, expected text", response.StatusCode)
}

func testVLLMBilling(t *testing.T, url string) {
	account := newVLLMAccount(startVLLMGateway(t, url))
	response, cachedCount := account.sendChat(t, nil)
	if cachedCount != 0 {
		t.Errorf("the first request has %d cached tokens, expected 0", cachedCount)
	}
	promptLength := response.Get("usage.prompt_tokens").Int()
	expectedCount := (promptLength - 1) / vllmBlockSize * vllmBlockSize
	if _, actual := account.sendChat(t, nil); actual != expectedCount || actual == 0 {
		t.Errorf("the second request has %d cached tokens, expected %d", actual, expectedCount)
	}

	// vLLM reports no count for a request that ends early. The estimate may exceed the true count by less than a block.
	assertEstimate := func(cause string, actual int64) {
		t.Logf("after %s: %d cached tokens of %d, and %d by vLLM's count", cause, actual, promptLength, expectedCount)
		if actual < expectedCount || actual >= promptLength {
			t.Errorf("after %s: got %d cached tokens, expected from %d to %d", cause, actual, expectedCount, promptLength-1)
		}
	}
	secondWord := strings.Fields(response.Get("choices.0.message.content").Str)[1]
	response, cachedCount = account.sendChat(t, map[string]any{"max_tokens": 200, "stop": secondWord})
	if outputCount := response.Get("usage.completion_tokens").Int(); outputCount > 8 {
		t.Errorf("the stop string %q ended the reply after %d tokens, expected at most 8", secondWord, outputCount)
	}
	assertEstimate("a stop string", cachedCount)

	account.disconnectAfterFirstText(t)
	account.gateway.waitForNoHolds()
	records := gjson.GetBytes(account.gateway.sendRequest(t.Context(), account.key, "/v1/account/usage", "").body, "data").Array()
	if len(records) != 4 {
		t.Fatalf("got the usage records %v, expected 4", records)
	}
	assertEstimate("a disconnect", records[3].Get("cached_input_tokens").Int())
}

func testVLLMCacheIsolation(t *testing.T, url string) {
	gateway := startVLLMGateway(t, url)
	owner := newVLLMAccount(gateway)
	owner.sendChat(t, nil)
	if _, actual := owner.sendChat(t, nil); actual == 0 {
		t.Error("the owner of the prompt has 0 cached tokens, expected more")
	}
	for source, overrides := range map[string]map[string]any{"vLLM's count": nil, "the estimate": {"max_tokens": 200, "stop": " "}} {
		if _, actual := newVLLMAccount(gateway).sendChat(t, overrides); actual != 0 {
			t.Errorf("by %s, another account has %d cached tokens, expected 0", source, actual)
		}
	}
}

func testVLLMSamplingLimits(t *testing.T, url string) {
	account := newVLLMAccount(startVLLMGateway(t, url))
	logitBias := map[string]float64{}
	for id := range 1025 {
		logitBias[strconv.Itoa(id)] = 0.1
	}
	overrides := map[string]any{"logit_bias": logitBias}
	result := account.gateway.sendRequest(t.Context(), account.key, chatRoute, newVLLMBody(overrides))
	if result.status != http.StatusBadRequest || gjson.GetBytes(result.body, "error.param").Str != "logit_bias" {
		t.Errorf("got %d %s, expected 400 for logit_bias", result.status, result.body)
	}
	delete(logitBias, "0")
	account.sendChat(t, overrides)
	account.sendChat(t, map[string]any{"temperature": 1e-40})
	account.sendChat(t, map[string]any{"temperature": 2, "top_k": 1<<31 - 1, "top_p": 1e-60, "seed": -1})
	account.sendChat(t, map[string]any{"temperature": 1, "repetition_penalty": 0.01, "presence_penalty": -2, "min_p": 1})
}
