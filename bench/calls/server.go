package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/engine/backend/llamacpp"
	"github.com/llamada/llamada/internal/model/token"
)

const contextTokens = "8192"

// A server is one side's process.
type server struct {
	name     string // "ours", or a name that starts with "peer"
	command  []string
	env      []string // added to this process's environment
	ggufPath string   // the peer's weights
	peakMiB  int      // of resident memory, including mapped weights

	url, metricsURL   string
	engineDescription string // from our start-up banner
	process           *exec.Cmd
	exited            chan struct{}
	sentPrompts       [][]token.ID // since the process started
}

func (m *model) newLlamadaServer() *server {
	return &server{name: "ours", env: []string{llamacpp.DirectoryVariable + "=" + *llamaCppDirectory}, command: []string{
		getCachePath("llamada"), "serve", "--model", m.source, "--data", getCachePath("data"),
		"--threads", strconv.Itoa(*threadCount), "--context", contextTokens,
	}}
}

// newServers returns our server and then the peers, none of them started.
func (m *model) newServers(peerFlags string) []*server {
	servers := []*server{m.newLlamadaServer(), newPeerServer("peer", m.getGGUFPath(getQuantization()), cpuPeerFlags, peerFlags)}
	if *shouldMeasureQ4 {
		servers = append(servers, newPeerServer("peer_q4_0", m.getGGUFPath("Q4_0"), cpuPeerFlags, peerFlags))
	}
	return servers
}

func (s *server) isPeer() bool { return s.ggufPath != "" }

// start replaces any running process, and returns once the new one has loaded the model.
func (s *server) start(ctx context.Context) error {
	s.stop()
	directory, err := os.MkdirTemp("", "bench-calls")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	addressFlags, err := s.assignAddresses(directory)
	if err != nil {
		return err
	}
	logFile, err := os.Create(filepath.Join(directory, "log"))
	if err != nil {
		return err
	}
	defer logFile.Close()

	process, exited := exec.CommandContext(ctx, s.command[0], s.command[1:]...), make(chan struct{})
	process.Args, process.Env = append(process.Args, addressFlags...), append(os.Environ(), s.env...)
	process.Stdout, process.Stderr = logFile, logFile
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.exited, s.sentPrompts = process, exited, nil
	go func() {
		_ = process.Wait() // it is always killed
		close(exited)
	}()
	return s.waitUntilReady(ctx, logFile.Name())
}

// assignAddresses selects free ports, and returns the flags that make the server listen on them.
func (s *server) assignAddresses(configDirectory string) (flags []string, err error) {
	var addresses [2]*net.TCPAddr
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().(*net.TCPAddr)
	}
	s.url = "http://" + addresses[0].String()
	if s.isPeer() {
		s.metricsURL = s.url + "/metrics"
		return []string{"--host", "127.0.0.1", "--port", strconv.Itoa(addresses[0].Port)}, nil
	}
	s.metricsURL = "http://" + addresses[1].String() + "/metrics"
	configPath := filepath.Join(configDirectory, "llamada.toml")
	err = os.WriteFile(configPath, fmt.Appendf(nil, "[metrics]\nlisten = %q\n", addresses[1]), 0o600)
	return []string{"--listen", addresses[0].String(), "--config", configPath}, err
}

var bannerEnginePattern = regexp.MustCompile(`(?m)^Engine +(.*)\n`)

// waitUntilReady also checks our banner, so that a fallback to another engine is never measured.
func (s *server) waitUntilReady(ctx context.Context, logPath string) error {
	for {
		output, err := os.ReadFile(logPath)
		if err != nil {
			return err
		}
		if s.isPeer() {
			if _, err := sendHTTP(ctx, http.MethodGet, s.url+"/health", nil); err == nil {
				return nil
			}
		} else if match := bannerEnginePattern.FindSubmatch(output); match != nil {
			s.engineDescription = string(match[1])
			if !bytes.HasPrefix(match[1], []byte(*engineName)) {
				return fmt.Errorf("our engine is %q, expected %s:\n%s", match[1], *engineName, getOutputTail(output))
			}
			return nil
		}
		select {
		case <-s.exited:
			output, _ = os.ReadFile(logPath) // it was just read without an error
			return fmt.Errorf("%s exited:\n%s", filepath.Base(s.command[0]), getOutputTail(output))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (s *server) stop() {
	if s.process != nil {
		s.recordPeakMemory()
		_ = s.process.Process.Kill() // it may have exited
		<-s.exited
		s.process = nil
	}
}

// recordPeakMemory includes child processes, such as our libllama worker. It records nothing on a system without /proc.
func (s *server) recordPeakMemory() {
	pids := []string{strconv.Itoa(s.process.Process.Pid)}
	childLists, _ := filepath.Glob("/proc/" + pids[0] + "/task/*/children")
	for _, path := range childLists {
		children, _ := os.ReadFile(path)
		pids = append(pids, strings.Fields(string(children))...)
	}
	totalKiB := 0
	for _, pid := range pids {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		var kiB int
		_, _ = fmt.Sscan(line, &kiB)
		totalKiB += kiB
	}
	s.peakMiB = max(s.peakMiB, totalKiB/1024)
}

// sendRequest times a request and scores the answer. A requestError becomes a failed result.
func (s *server) sendRequest(ctx context.Context, r *request) (result eval.Result, err error) {
	if s.isPeer() {
		result, err = s.sendToPeer(ctx, r)
	} else {
		result, err = eval.Endpoint{URL: s.url + "/v1", Fields: r.buildChatFields()}.Run(ctx, r.Case)
	}
	if errors.As(err, new(requestError)) {
		return newFailedResult(r.Case, err), nil
	}
	if err == nil && !result.Failed && result.InputTokens != len(r.tokens) {
		err = fmt.Errorf("%s: %s counted %d prompt tokens, expected %d", r.ID, s.name, result.InputTokens, len(r.tokens))
	}
	return result, err
}

func newFailedResult(c eval.Case, err error) eval.Result {
	return eval.Result{ID: c.ID, Category: c.Category, ExpectsCall: len(c.ExpectedCalls) > 0, WrongReason: err.Error(), Failed: true}
}

// forEachServer calls action on all servers concurrently.
func forEachServer(servers []*server, action func(*server) error) error {
	errs := make([]error, len(servers))
	var group sync.WaitGroup
	for i, s := range servers {
		group.Go(func() { errs[i] = action(s) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func stopServers(servers []*server) {
	for _, s := range servers {
		s.stop()
	}
}

// rotateIndexes orders the servers for a round, so that none always runs first.
func rotateIndexes(serverCount, round int) []int {
	order := make([]int, serverCount)
	for i := range order {
		order[i] = (i + round) % serverCount
	}
	return order
}

// waitForIdleThreads lets the threads of the previous server stop spinning.
func waitForIdleThreads() { time.Sleep(20 * time.Millisecond) }
