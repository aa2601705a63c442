// Package llamaserver runs llama-server as a child process for a GGUF file, and restarts it when it exits.
package llamaserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
	"github.com/llamada/llamada/internal/base/tailbuffer"
	"github.com/llamada/llamada/internal/engine/remote"
)

// FindExecutable returns the path of the llama-server executable.
func FindExecutable() (string, error) {
	path, err := exec.LookPath("llama-server")
	if err != nil {
		return "", errors.New("llama-server is not on the PATH. To run a GGUF file, install llama.cpp with one of\n" +
			"  brew install llama.cpp\n  winget install llama.cpp\n  conda install -c conda-forge llama.cpp\n" +
			"or download a build for your GPU from https://github.com/ggml-org/llama.cpp/releases")
	}
	return path, nil
}

// A Server is a llama-server on a loopback port. Its random API key denies access to other programs and to web pages.
type Server struct {
	URL    string
	APIKey remote.APIKey

	command []string
	log     *slog.Logger
	stop    context.CancelFunc
	stopped chan struct{}
}

// Start runs command, which holds llama-server's path and its model arguments. It returns once the server is healthy.
func Start(ctx context.Context, command []string, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	if err := listener.Close(); err != nil {
		return nil, err
	}
	// The server outlives ctx, so that requests in flight can finish after a signal.
	serverCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Server{
		URL: "http://127.0.0.1:" + port, APIKey: remote.APIKey(rand.Text()), log: log, stop: stop, stopped: make(chan struct{}),
		command: slices.Concat(command, []string{"--host", "127.0.0.1", "--port", port, "--no-webui", "--no-slots"}),
	}
	startResult := make(chan error, 1)
	go s.superviseProcess(serverCtx, startResult)
	select {
	case err = <-startResult:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close kills the server and waits for it to exit.
func (s *Server) Close() {
	s.stop()
	<-s.stopped
}

// superviseProcess sends the result of the first start to startResult. After a successful one, it restarts the process until ctx ends.
func (s *Server) superviseProcess(ctx context.Context, startResult chan<- error) {
	runtime.LockOSThread() // Pdeathsig applies to the thread that starts the child
	defer close(s.stopped)
	var output tailbuffer.Buffer
	backoff := retry.Backoff{Initial: 250 * time.Millisecond, Max: 30 * time.Second}
	hasStarted := false
	onHealthy := func() {
		backoff.Reset()
		if !hasStarted {
			hasStarted = true
			output.DiscardAll() // later output may quote a request
			startResult <- nil
		}
	}
	for {
		err := s.runProcess(ctx, &output, onHealthy)
		if !hasStarted {
			startResult <- fmt.Errorf("llama-server did not start (%w). Its last lines:\n%s", err, output.String())
			return
		}
		if ctx.Err() != nil {
			return
		}
		s.log.Warn("llama-server exited and will be restarted", "cause", err)
		if backoff.Wait(ctx, 0) != nil {
			return
		}
	}
}

// runProcess runs the server once, and returns the cause of its exit. It calls onHealthy after the first successful health check.
func (s *Server) runProcess(ctx context.Context, output io.Writer, onHealthy func()) error {
	cmd := exec.CommandContext(ctx, s.command[0], s.command[1:]...)
	cmd.Env = append(os.Environ(), "LLAMA_API_KEY="+string(s.APIKey))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr, cmd.WaitDelay = output, output, newProcessAttributes(), time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	exitResult := make(chan error, 1)
	go func() { exitResult <- cmp.Or(cmd.Wait(), errors.New("exit status 0")) }()
	checkHealth := s.APIKey.NewHealthCheck("/health")
	for checkTicks := time.Tick(50 * time.Millisecond); ; {
		select {
		case err := <-exitResult:
			return err
		case <-checkTicks:
			checkCtx, cancel := context.WithTimeout(ctx, time.Second)
			if checkHealth(checkCtx, s.URL) == nil {
				checkTicks = nil
				onHealthy()
			}
			cancel()
		}
	}
}
