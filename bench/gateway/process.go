package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// findFreePort returns a loopback port that nothing listens on.
func findFreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), nil
}

// newCommand returns a command that runs in the side's directory, with only PATH, HOME and the side's environment variables.
func (s *testedServer) newCommand(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir, command.Env = s.directory, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.directory}, s.env...)
	return command
}

// startServer runs the side's server, and returns after its first correct response.
func (s *testedServer) startServer(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	var output strings.Builder
	process := s.newCommand(ctx, args...)
	process.Stdout, process.Stderr, process.WaitDelay = &output, &output, 20*time.Second
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) } // so that it stops its workers
	exited := make(chan struct{})
	if err := process.Start(); err != nil {
		cancel()
		return err
	}
	s.pid, s.stop = process.Process.Pid, func() { cancel(); <-exited }
	go func() {
		_ = process.Wait() // the error only reports the signal
		close(exited)
	}()
	for deadline := time.After(2 * time.Minute); ; {
		_, err := s.timeRequest(ctx, http.DefaultClient)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			if !errors.Is(err, errUnexpectedResponse) {
				continue
			}
		case <-deadline:
		case <-exited:
		}
		s.stop()
		return fmt.Errorf("%s did not start: %w\n%.4000s", s.name, err, output.String())
	}
}

// readCPUTime returns the CPU time of process pid and its descendants.
func readCPUTime(pid int) (total time.Duration) {
	const clockTick = 10 * time.Millisecond
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file) // empty if the process has just ended
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 13 {
			continue
		}
		id, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		user, _ := strconv.Atoi(fields[11])
		system, _ := strconv.Atoi(fields[12])
		if id == pid {
			total += time.Duration(user+system) * clockTick
		} else if fields[1] == strconv.Itoa(pid) {
			total += readCPUTime(id)
		}
	}
	return total
}
