package llamaserver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

// The child process is this test binary, which acts as a fake llama-server when its first argument is fakeServerArgument.
const fakeServerArgument = "fake-llama-server"

const secretText = "QUINCE"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == fakeServerArgument {
		fmt.Fprintln(os.Stderr, runFakeServer(os.Args[2:]))
		os.Exit(3)
	}
	m.Run()
}

func runFakeServer(args []string) error {
	flags := flag.NewFlagSet(fakeServerArgument, flag.ExitOnError)
	host, port := flags.String("host", "", ""), flags.String("port", "", "")
	loadError := flags.String("load-error", "", "makes the server exit with this message")
	failingCheckCount := flags.Int64("failing-checks", 0, "the number of health checks that get 503")
	flags.Bool("no-webui", false, "")
	flags.Bool("no-slots", false, "")
	_ = flags.Parse(args) // exits on an error
	if *loadError != "" {
		return errors.New(*loadError)
	}
	var checkCount atomic.Int64
	http.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) {
		if checkCount.Add(1) <= *failingCheckCount {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	for route, getValue := range map[string]func() any{
		"/checks": func() any { return checkCount.Load() },
		"/key":    func() any { return os.Getenv("LLAMA_API_KEY") },
		"/args":   func() any { return args },
		"/pid":    func() any { return os.Getpid() },
	} {
		http.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, getValue()) })
	}
	http.HandleFunc("/crash", func(http.ResponseWriter, *http.Request) {
		fmt.Fprintln(os.Stderr, secretText)
		os.Exit(4)
	})
	server := &http.Server{Addr: net.JoinHostPort(*host, *port), ReadHeaderTimeout: time.Minute}
	return server.ListenAndServe()
}

func startFakeServer(ctx context.Context, log io.Writer, args ...string) (*Server, error) {
	command := slices.Concat([]string{testutil.Must(os.Executable()), fakeServerArgument}, args)
	return Start(ctx, command, slog.New(slog.NewTextHandler(log, nil)))
}

// fetchText returns the response body of route, or "" if the request fails.
func fetchText(t *testing.T, s *Server, route string) string {
	request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+route, nil))
	request.Close = true // net/http would resend a request that fails on a reused connection
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	return string(testutil.Must(io.ReadAll(response.Body)))
}

func TestStartWaitsUntilTheServerIsHealthy(t *testing.T) {
	s := testutil.Must(startFakeServer(t.Context(), io.Discard, "--failing-checks", "3"))
	defer s.Close()
	if actual := testutil.Must(strconv.Atoi(fetchText(t, s, "/checks"))); actual < 4 {
		t.Errorf("Start returned after %d health checks, expected at least 4", actual)
	}
}

func TestServerIsOnLoopbackWithAKeyInItsEnvironment(t *testing.T) {
	s := testutil.Must(startFakeServer(t.Context(), io.Discard))
	defer s.Close()
	if actual := fetchText(t, s, "/key"); actual != string(s.APIKey) || actual == "" {
		t.Errorf("the child has the key %q, expected %q", actual, s.APIKey)
	}
	expected := "[--host 127.0.0.1 --port " + strings.TrimPrefix(s.URL, "http://127.0.0.1:") + " --no-webui --no-slots]"
	if actual := fetchText(t, s, "/args"); actual != expected {
		t.Errorf("the child has the arguments %s, expected %s", actual, expected)
	}
}

func TestStartErrorIncludesTheOutput(t *testing.T) {
	_, err := startFakeServer(t.Context(), io.Discard, "--load-error", "unknown model architecture")
	for _, expected := range []string{"exit status 3", "unknown model architecture"} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}

func TestStartCanBeCanceled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := startFakeServer(ctx, io.Discard, "--failing-checks", "1000000"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected %v", err, context.DeadlineExceeded)
	}
}

func TestServerRestartsAfterACrashUntilItIsClosed(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var log strings.Builder
	s := testutil.Must(startFakeServer(ctx, &log))
	defer s.Close()
	cancel() // only Close stops a server that has started
	firstPID := fetchText(t, s, "/pid")
	fetchText(t, s, "/crash")
	testutil.WaitUntil(t, time.Minute, "a new process", func() bool {
		pid := fetchText(t, s, "/pid")
		return pid != "" && pid != firstPID
	})
	s.Close()
	if pid := fetchText(t, s, "/pid"); pid != "" {
		t.Errorf("process %s responds after Close, expected none", pid)
	}
	if actual := log.String(); !strings.Contains(actual, "exit status 4") || strings.Contains(actual, secretText) {
		t.Errorf("the log is %q, expected the exit status and none of the child's output", actual)
	}
}

func TestMissingExecutableErrorSaysHowToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := FindExecutable(); err == nil || !strings.Contains(err.Error(), "install llama.cpp") {
		t.Errorf("got %v, expected installation commands", err)
	}
}
