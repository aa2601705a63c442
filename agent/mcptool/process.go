package mcptool

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/base/tailbuffer"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// inheritedVariables are the environment variables that a server's process inherits. None holds a secret.
var inheritedVariables = []string{
	"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
	"APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP",
	"USERNAME", "USERPROFILE",
}

// exitGracePeriod is the time that a process has to exit after its stdin is closed, and again after SIGTERM.
const exitGracePeriod = time.Second

// A serverProcess is a running stdio server. The SDK's own transport would stop only
// the first process, which is often a launcher such as npx.
type serverProcess struct {
	io.WriteCloser // stdin
	stdout         *os.File
	scanner        *bufio.Scanner
	unread         []byte
	outputTail     tailbuffer.Buffer // stderr, and the stdout lines that are not JSON-RPC messages
	stop           func()
}

func startProcess(server Server) (*serverProcess, error) {
	p, cmd := &serverProcess{}, exec.Command(server.Command, server.Args...)
	cmd.Dir, cmd.Env, cmd.Stderr = server.Dir, []string{}, &p.outputTail
	cmd.WaitDelay, cmd.SysProcAttr = exitGracePeriod, newSessionAttributes()
	for _, name := range inheritedVariables {
		if value, isSet := os.LookupEnv(name); isSet {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for name, value := range server.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	// With StdoutPipe, Wait would close the pipe before the last response is read.
	stdoutReader, stdoutWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdoutWriter.Close()
	cmd.Stdout = stdoutWriter
	p.WriteCloser, err = cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = stdoutReader.Close()
		return nil, err
	}
	p.stdout, p.scanner = stdoutReader, bufio.NewScanner(stdoutReader)
	p.scanner.Buffer(nil, mcp.DefaultMaxLineLength)

	exited := make(chan struct{})
	p.stop = sync.OnceFunc(func() {
		_ = p.WriteCloser.Close()
		select {
		case <-exited:
		case <-time.After(exitGracePeriod):
		}
		killProcessGroup(cmd.Process)
	})
	go func() {
		_ = cmd.Wait() // the output explains a failure better than the exit status
		close(exited)
		p.stop()
	}()
	return p, nil
}

// Read returns the JSON-RPC messages on stdout. It skips the banners and log lines that many servers print there too.
func (p *serverProcess) Read(buffer []byte) (int, error) {
	for len(p.unread) == 0 {
		if !p.scanner.Scan() {
			return 0, cmp.Or(p.scanner.Err(), io.EOF)
		}
		line := append(bytes.Clone(bytes.TrimSpace(p.scanner.Bytes())), '\n')
		if isJSONRPC(line) {
			p.unread = line
		} else {
			_, _ = p.outputTail.Write(line)
		}
	}
	n := copy(buffer, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func isJSONRPC(line []byte) bool {
	var message struct {
		Version jsontext.Value `json:"jsonrpc"`
	}
	return json.Unmarshal(line, &message, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) == nil &&
		message.Version != nil
}

// Close stops the process group. It is idempotent.
func (p *serverProcess) Close() error {
	p.stop()
	_ = p.stdout.Close()
	return nil
}

// A startError includes the process's output. That may contain a secret, so the model gets only the cause.
type startError struct {
	cause  error
	output string
}

func (e *startError) Error() string { return e.cause.Error() + "; the process's output:\n" + e.output }
func (e *startError) Unwrap() error { return e.cause }
