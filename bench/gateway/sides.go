package main

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A testedServer is a server under test, between the load generator and the fake engine.
type testedServer struct {
	name            string
	setUp           func(s *testedServer, ctx context.Context, port, engineURL string) error
	parentDirectory string // contains the side's working directory

	directory string
	env       []string
	url       string
	header    http.Header
	pid       int
	stop      func()
	verify    func(context.Context) error // runs after the server has stopped

	profilerAddress string // the address that serves its profiles, if any

	responseCount    atomic.Int64
	requestRates     []float64       // requests per second, for each round
	serialLatencies  []time.Duration // the latency of each request on a single connection
	cpuTime          time.Duration   // under load
	loadRequestCount int             // the number of requests under load
}

const tmpfs = "/dev/shm"

func newTestedServers() []*testedServer {
	return []*testedServer{
		{name: "ours", setUp: (*testedServer).startLlamada, parentDirectory: tmpfs},
		{name: "ours_disk", setUp: (*testedServer).startLlamada, parentDirectory: getCachePath("")},
		{name: "portkey", setUp: (*testedServer).startPortkey, parentDirectory: tmpfs},
		{name: "litellm", setUp: (*testedServer).startLiteLLM, parentDirectory: tmpfs},
		{name: "floor", setUp: (*testedServer).startBareProxy, parentDirectory: tmpfs},
	}
}

func getRepositoryPath(path string) string {
	path, _ = filepath.Abs(filepath.Join(*rootDirectory, path)) // fails only without a working directory
	return path
}

func getCachePath(path string) string { return getRepositoryPath(".cache/bench-gateway/" + path) }

func (s *testedServer) open(ctx context.Context, engineURL string) error {
	port, err := findFreePort()
	if err != nil {
		return err
	}
	s.directory, err = os.MkdirTemp(s.parentDirectory, "llamada-bench-")
	if err != nil {
		return err
	}
	s.url, s.header = "http://127.0.0.1:"+port, http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer sk-none"}}
	return s.setUp(s, ctx, port, engineURL)
}

func (s *testedServer) close() {
	if s.stop != nil {
		s.stop()
	}
	_ = os.RemoveAll(s.directory) // a failure does not affect the results
}

func (s *testedServer) writeFile(name, text string) error {
	return os.WriteFile(filepath.Join(s.directory, name), []byte(text), 0o600)
}

func (s *testedServer) startPortkey(ctx context.Context, port, engineURL string) error {
	s.env = []string{"NODE_ENV=production"}
	s.header.Set("X-Portkey-Provider", "openai")
	s.header.Set("X-Portkey-Custom-Host", engineURL+"/v1")
	return s.startServer(ctx, "node", getRepositoryPath("bench/gateway/portkey.js"),
		getCachePath("node/node_modules/@portkey-ai/gateway/build/start-server.js"), "--headless", "--port="+port)
}

// startLiteLLM starts LiteLLM with one key and no database, logs or retries. It uses its bundled lists instead of downloading them.
func (s *testedServer) startLiteLLM(ctx context.Context, port, engineURL string) error {
	key := "sk-" + rand.Text() + rand.Text()
	s.header.Set("Authorization", "Bearer "+key)
	s.env = []string{"LITELLM_MASTER_KEY=" + key, "LITELLM_MODE=PRODUCTION", "LITELLM_LOG=ERROR", "LITELLM_RUST=1", "HF_HUB_OFFLINE=1"}
	for _, list := range []string{"MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"} {
		s.env = append(s.env, "LITELLM_LOCAL_"+list+"=True")
	}
	if err := s.writeFile("litellm.yaml", `
model_list:
  - model_name: `+modelName+`
    litellm_params:
      model: hosted_vllm/`+modelName+`
      api_base: "`+engineURL+`/v1"
      api_key: none
      input_cost_per_token: 0
      output_cost_per_token: 0
litellm_settings: {telemetry: false, num_retries: 0, callbacks: [], disable_streaming_logging: true, turn_off_message_logging: true}
general_settings: {disable_spend_logs: true, disable_error_logs: true}
`); err != nil {
		return err
	}
	return s.startServer(ctx, getCachePath("venv/bin/litellm"), "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port,
		"--num_workers", strconv.Itoa(runtime.GOMAXPROCS(0)))
}

// startBareProxy starts the bare proxy as a second process of this program, so that its CPU time is measured separately.
func (s *testedServer) startBareProxy(ctx context.Context, port, engineURL string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	return s.startServer(ctx, executable, proxyCommand, port, engineURL)
}

const proxyCommand = "proxy"

func serveProxy(port, engineURL string) error {
	target, err := url.Parse(engineURL)
	if err != nil {
		return err
	}
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: newTransport(), BufferPool: new(bufferPool)}
	return http.ListenAndServe("127.0.0.1:"+port, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // otherwise an early response closes the request body during forwarding
		proxy.ServeHTTP(w, r)
	}))
}

// bufferPool implements [httputil.BufferPool].
type bufferPool struct{ pool sync.Pool }

type buffer = [32 << 10]byte

func (b *bufferPool) Get() []byte {
	if pooled, ok := b.pool.Get().(*buffer); ok {
		return pooled[:]
	}
	return new(buffer)[:]
}

func (b *bufferPool) Put(data []byte) { b.pool.Put((*buffer)(data)) }
