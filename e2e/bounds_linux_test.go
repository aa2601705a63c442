//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// The resource limits for any one request. The time is CPU time, so that machine load does not affect it.
const (
	maxMemoryBytes = 1 << 30
	maxCPUTime     = 15 * time.Second
)

// A limitedServer is a llamada process under those limits. Its upstream is a fake engine that returns one token.
type limitedServer struct{ url, procDirectory string }

func startLimitedServer(t *testing.T, model string) limitedServer {
	t.Helper()
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `data: {"choices": [{"token_ids": [500], "finish_reason": "length"}]}`+"\n\ndata: [DONE]\n\n")
	}))
	t.Cleanup(engine.Close)
	directory := t.TempDir()
	for name, text := range map[string]string{
		"llamada.toml": fmt.Sprintf("[[model]]\nname = 'm'\nsource = %q\nengine = 'vllm'\ncontext = %d\nurls = [%q]\n",
			model, 1<<22, engine.URL),
		"capped": fmt.Sprintf("#!/bin/sh\necho $$ >%s/pid\nulimit -d %d\nexec %s \"$@\"\n",
			directory, maxMemoryBytes>>10, buildBinary(t)),
	} {
		requireNoError(t, os.WriteFile(filepath.Join(directory, name), []byte(text), 0o700))
	}
	baseURL := startServerBinary(t, filepath.Join(directory, "capped"), "--config", filepath.Join(directory, "llamada.toml")).baseURL
	pid := strings.TrimSpace(string(testutil.Must(os.ReadFile(filepath.Join(directory, "pid")))))
	return limitedServer{strings.TrimSuffix(baseURL, "/v1"), "/proc/" + pid}
}

func (s limitedServer) getCPUTime(t *testing.T) time.Duration {
	t.Helper()
	fields := strings.Fields(string(testutil.Must(os.ReadFile(s.procDirectory + "/stat"))))
	user, system := testutil.Must(strconv.Atoi(fields[13])), testutil.Must(strconv.Atoi(fields[14]))
	return time.Duration(user+system) * 10 * time.Millisecond
}

// assertResponse checks that request succeeds or, if expectedError is not empty, gets a 4xx response that contains it.
func (s limitedServer) assertResponse(t *testing.T, api requestFormat, request largeRequest, expectedError string) {
	t.Helper()
	body, initialCPUTime := api.formatBody(request), s.getCPUTime(t)
	response, err := http.Post(s.url+api.route, "application/json", strings.NewReader(body))
	requireNoError(t, err)
	defer response.Body.Close()
	reply, cpuTime := string(testutil.Must(io.ReadAll(response.Body))), s.getCPUTime(t)-initialCPUTime
	t.Logf("%s, %d bytes: %d after %v", api.name, len(body), response.StatusCode, cpuTime)
	isRejected := response.StatusCode/100 == 4 && strings.Contains(reply, expectedError)
	if expectedError == "" && response.StatusCode != http.StatusOK || expectedError != "" && !isRejected {
		t.Errorf("%s: got %s %.400s, expected the error %q", api.name, response.Status, reply, expectedError)
	}
	if cpuTime > maxCPUTime {
		t.Errorf("%s used %v of CPU time, expected at most %v", api.name, cpuTime, maxCPUTime)
	}
}

func formatNestedArrays(depth int, content string) string {
	return strings.Repeat("[", depth) + content + strings.Repeat("]", depth)
}

// repeatWithIndex joins count copies of value with commas, and replaces # in each copy with its index.
func repeatWithIndex(count int, value string) string {
	values := make([]string, count)
	for i := range values {
		values[i] = strings.ReplaceAll(value, "#", strconv.Itoa(i))
	}
	return strings.Join(values, ",")
}

func formatObjectSchema(properties string) string {
	return `{"type":"object","properties":{` + properties + `}}`
}

func formatLongString(count int) string { return `"` + strings.Repeat("a", count) + `"` }

var documentedLimits = []struct {
	name                       string
	acceptedSize, rejectedSize int
	expectedError              string
	newRequest                 func(n int) largeRequest
	isSlow                     bool
}{
	{"body", 16<<20 - 1000, 16 << 20, "limit of 16 MiB", func(n int) largeRequest {
		return largeRequest{unknownField: formatLongString(n)}
	}, false},
	{"nesting", 512, 513, "limit of 512 levels", func(n int) largeRequest {
		return largeRequest{unknownField: formatNestedArrays(n-1, "")}
	}, false},
	{"values", 999_950, 1_000_000, "limit of 1000000 JSON values", func(n int) largeRequest {
		return largeRequest{unknownField: "[" + repeatWithIndex(n, "0") + "]"}
	}, false},
	{"weight", 2_550_000, 2_560_000, "limit of 256000000", func(n int) largeRequest {
		return largeRequest{unknownField: formatNestedArrays(99, formatLongString(n))}
	}, false},
	{"messages", 32_768, 32_769, "limit of 32768 messages", func(n int) largeRequest { return largeRequest{userMessageCount: n} }, true},
	{"parts", 250_000, 250_001, "limit of 250000 parts", func(n int) largeRequest { return largeRequest{partCount: n} }, true},
	{"argument nesting", 500, 513, "limit of 512 levels", func(n int) largeRequest {
		return largeRequest{callCount: 1, arguments: `{"a":` + formatNestedArrays(n-1, "") + "}"}
	}, false},
	{"tools", 2048, 2049, "limit of 2048", func(n int) largeRequest { return largeRequest{toolCount: n} }, false},
	{"tool name", 128, 129, "at most 128 characters", func(n int) largeRequest {
		return largeRequest{toolCount: 1, toolName: formatLongString(n)}
	}, false},
	{"stop strings", 64, 65, "limit of 64", func(n int) largeRequest {
		return largeRequest{stopStrings: repeatWithIndex(n, `"#"`)}
	}, false},
	{"stop string", 1024, 1025, "1024 bytes", func(n int) largeRequest { return largeRequest{stopStrings: formatLongString(n)} }, false},
	{"schema nesting", 256, 257, "more than 256 levels", func(n int) largeRequest {
		return largeRequest{toolCount: 1, schema: `{"default":` + formatNestedArrays(n-1, "") + "}"}
	}, false},
	{"pattern", 64 << 10, 64<<10 + 1, "65536 bytes", func(n int) largeRequest {
		return largeRequest{toolCount: 1, schema: formatObjectSchema(`"a":{"pattern":` + formatLongString(n) + "}")}
	}, false},
	{"subschemas", 50_000, 50_001, "50000 subschemas", func(n int) largeRequest {
		return largeRequest{toolCount: 1, schema: formatObjectSchema(repeatWithIndex(n-1, `"#":{"type":"null"}`))}
	}, true},
	{"schema work", 8, 200, "20000000 steps", func(n int) largeRequest {
		properties := repeatWithIndex(12, `"@#":{"pattern":"^[ab]*a[ab]{20}@#$"}`)
		return largeRequest{toolCount: n, schema: strings.ReplaceAll(formatObjectSchema(properties), "@", "#x")}
	}, true},
	{"grammar", 500, 2048, "limit of 32 MiB", func(n int) largeRequest {
		properties := repeatWithIndex(10, `"#":`+formatObjectSchema(`"@#":{},"a":{},"b":{},"c":{},"d":{},"e":{}`))
		return largeRequest{toolCount: n, schema: strings.ReplaceAll(formatObjectSchema(properties), "@", "#x")}
	}, true},
}

func TestBoundsAreEnforcedInEveryAPI(t *testing.T) {
	s := startLimitedServer(t, tinymodel.Write(t, tinymodel.Options{}))
	for _, limit := range documentedLimits {
		t.Run(limit.name, func(t *testing.T) {
			if limit.isSlow && testing.Short() {
				t.Skip("this case takes seconds per API")
			}
			acceptedRequest, rejectedRequest := limit.newRequest(limit.acceptedSize), limit.newRequest(limit.rejectedSize)
			for _, api := range requestFormats {
				if acceptedRequest.stopStrings == "" || api.name != "Responses" { // Responses has no stop strings
					s.assertResponse(t, api, acceptedRequest, "")
					s.assertResponse(t, api, rejectedRequest, limit.expectedError)
				}
			}
		})
	}
}

// The cost of a request within the limits depends on the chat template and the vocabulary.
func TestBoundsInEveryFamily(t *testing.T) {
	if testing.Short() {
		t.Skip("this test takes minutes")
	}
	models := installLargeModels(t)
	for _, name := range []string{
		"qwen3-hybrid", "qwen3.5", "glm-4.7", "gemma-4", "gpt-oss", "mistral-v13", "llama-3", "deepseek-r1", "deepseek-v4", "smollm2",
	} {
		t.Run(name, func(t *testing.T) {
			s := startLimitedServer(t, filepath.Join(models, name))
			// Gemma's template scans all calls for each result.
			expectedErrors := map[string]string{"gemma-4, parallel calls": "limit of 20000000 steps"}
			for kind, request := range map[string]largeRequest{
				"questions":      {userMessageCount: 32_768},
				"instructions":   {systemMessageCount: 32_767},
				"steps":          {toolCount: 1, callCount: 16_383, arguments: `{"a":1}`},
				"parallel calls": {toolCount: 1, callCount: 32_000, isParallel: true, arguments: `{"a":1}`},
				"many arguments": {callCount: 1, arguments: "{" + repeatWithIndex(100_000, `"#":0`) + "}"},
				"many choices": {toolCount: 1,
					schema: formatObjectSchema(`"a":{"type":"string","enum":[` + repeatWithIndex(90_000, `"#"`) + "]}")},
				"one word": {callCount: 1, arguments: `{"a":` + formatLongString(4<<20) + "}"},
				"spaces":   {callCount: 1, arguments: `{"a":"a` + strings.Repeat(" ", 4<<20) + `a"}`},
			} {
				t.Run(kind, func(t *testing.T) { s.assertResponse(t, requestFormats[0], request, expectedErrors[name+", "+kind]) })
			}
		})
	}
}
