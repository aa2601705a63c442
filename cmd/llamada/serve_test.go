package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// startServer runs serve until the test ends. It returns the base URL and the banner.
func startServer(t *testing.T, args ...string) (baseURL, banner string) {
	t.Helper()
	stdoutReader, stdout := io.Pipe()
	cmd := newServeCommand()
	cmd.SetArgs(append([]string{"--listen", "127.0.0.1:0", "--data", t.TempDir()}, args...))
	cmd.SetOut(stdout)
	cmd.SetErr(t.Output())
	exitErrors := make(chan error, 1)
	go func() {
		exitErrors <- cmd.ExecuteContext(t.Context())
		_ = stdout.Close()
	}()
	t.Cleanup(func() {
		if err := <-exitErrors; err != nil {
			t.Error(err)
		}
	})
	for lines := bufio.NewScanner(stdoutReader); lines.Scan(); {
		banner += lines.Text() + "\n"
		if strings.HasPrefix(lines.Text(), "curl ") {
			_ = stdoutReader.Close()
			return regexp.MustCompile(`http://\S+/v1`).FindString(lines.Text()), banner
		}
	}
	t.Fatal("serve ended before it was ready")
	return "", ""
}

func postChat(t *testing.T, baseURL, body string) gjson.Result {
	response, err := http.Post(baseURL+"/chat/completions", "application/json", strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return gjson.Result{}
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		t.Error(err)
	}
	return gjson.ParseBytes(reply)
}

const moodRequestFormat = `{"messages": [{"role": "user", "content": "How are you?"}], "temperature": 1, "seed": %d, "max_tokens": 400,
	"tool_choice": "required", "parallel_tool_calls": false, "tools": [{"type": "function", "function": {"name": "mood", "parameters":
	{"type": "object", "properties": {"is": {"enum": ["calm", "cross"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
	"required": ["is", "days"], "additionalProperties": false}}}]}`

func TestRandomWeightsGiveValidSeededCalls(t *testing.T) {
	for _, options := range []tinymodel.Options{{Markers: true}, {Architecture: "qwen2"}, {Architecture: "llama"}} {
		baseURL, _ := startServer(t, "--model", tinymodel.Write(t, options))
		generateArguments := func(seed int) string {
			reply := postChat(t, baseURL, fmt.Sprintf(moodRequestFormat, seed))
			text := reply.Get("choices.0.message.tool_calls.0.function.arguments").Str
			mood, days := gjson.Get(text, "is").Str, gjson.Get(text, "days").Int()
			if !gjson.Valid(text) || mood != "calm" && mood != "cross" || days < 1 || days > 9 {
				t.Errorf("%+v, seed %d: got %s, expected a valid call", options, seed, reply)
			}
			return text
		}
		var concurrentResults [8]string
		var clients sync.WaitGroup
		for seed := range concurrentResults {
			clients.Go(func() { concurrentResults[seed] = generateArguments(seed) })
		}
		clients.Wait()
		distinct := map[string]bool{}
		for seed, expected := range concurrentResults {
			if actual := generateArguments(seed); actual != expected {
				t.Errorf("%+v, seed %d: got %s alone, expected %s as in a batch", options, seed, actual, expected)
			}
			distinct[expected] = true
		}
		if len(distinct) < 2 {
			t.Errorf("%+v: every seed gave %s, expected different calls", options, concurrentResults[0])
		}
	}
}

func TestRenderAndServeCountEqualTokens(t *testing.T) {
	model, request := tinymodel.Write(t, tinymodel.Options{Markers: true}), fmt.Sprintf(moodRequestFormat, 1)
	rendered, err := executeCommand(t, newRenderCommand(), request, "--model", model, "--json")
	if err != nil || !strings.Contains(gjson.Get(rendered, "prompt").Str, "How are you?<|im_end|>") {
		t.Fatalf("render gave %s, %v; expected the prompt", rendered, err)
	}
	tokenCount := gjson.Get(rendered, "tokens").Int()
	baseURL, _ := startServer(t, "--model", model)
	if usage := postChat(t, baseURL, request).Get("usage"); usage.Get("prompt_tokens").Int() != tokenCount {
		t.Errorf("got the usage %s, expected the %d prompt tokens that render counted", usage, tokenCount)
	}

	baseURL, banner := startServer(t, "--model", model, "--context", fmt.Sprint(tokenCount))
	if reply := postChat(t, baseURL, request); reply.Get("error.code").Str != "context_length_exceeded" {
		t.Errorf("a prompt that fills the context gave %s, expected context_length_exceeded", reply)
	}
	if !strings.Contains(banner, fmt.Sprint(tokenCount, " tokens")) {
		t.Errorf("expected a context of %d tokens in\n%s", tokenCount, banner)
	}
}

func TestPullQuantizesOnceAndRepairsCorruptFile(t *testing.T) {
	model, dataDirectory := tinymodel.Write(t, tinymodel.Options{}), t.TempDir()
	pullModel := func() (string, os.FileInfo) {
		output, err := executeCommand(t, newPullCommand(), "", model, "--data", dataDirectory)
		if err != nil {
			t.Fatal(err)
		}
		path := strings.TrimSpace(output)
		info, err := os.Stat(path)
		if err != nil || !strings.HasPrefix(path, dataDirectory) {
			t.Fatalf("pull printed %q (%v), expected a file in %s", output, err, dataDirectory)
		}
		return path, info
	}
	path, firstInfo := pullModel()
	if _, secondInfo := pullModel(); !os.SameFile(firstInfo, secondInfo) {
		t.Error("the second pull wrote a new file, expected the first one")
	}
	if err := os.Truncate(path, firstInfo.Size()/2); err != nil {
		t.Fatal(err)
	}
	if _, repairedInfo := pullModel(); repairedInfo.Size() != firstInfo.Size() {
		t.Errorf("the file has %d bytes, expected %d", repairedInfo.Size(), firstInfo.Size())
	}
}

func TestUnsupportedArchitectureErrorNamesEngine(t *testing.T) {
	model := tinymodel.Write(t, tinymodel.Options{})
	const configJSON = `{"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"}`
	if err := os.WriteFile(filepath.Join(model, "config.json"), []byte(configJSON), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := executeCommand(t, newServeCommand(), "", "--model", model, "--listen", "127.0.0.1:0", "--data", t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "llama-server") {
		t.Errorf("got %v, expected an error that names llama-server", err)
	}
}

func TestLargerCacheRetainsMorePrompts(t *testing.T) {
	model := tinymodel.Write(t, tinymodel.Options{})
	for cache, isRetained := range map[int]bool{0: false, 8192: true} {
		file := writeTempFile(t, fmt.Sprintf("[[model]]\nsource = %q\ncontext = 512\ncache = %d", model, cache))
		baseURL, _ := startServer(t, "--config", file)
		var cachedTokenCount int64
		for _, digit := range "012340" {
			body := fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "max_tokens": 1}`, strings.Repeat(string(digit)+"~", 150))
			cachedTokenCount = postChat(t, baseURL, body).Get("usage.prompt_tokens_details.cached_tokens").Int()
		}
		if cachedTokenCount > 200 != isRetained {
			t.Errorf("with cache = %d, %d tokens were cached, expected over 200: %t", cache, cachedTokenCount, isRetained)
		}
	}
}
