//go:build unix

package mcptool_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/llamadatest"
)

// newShellServer returns a server that a script starts as "$0", as npx and uvx start theirs.
func newShellServer(script string, args ...string) mcptool.Server {
	return mcptool.Server{
		Name: "s", Command: "sh", Args: append([]string{"-c", script, os.Args[0]},
			args...), Env: map[string]string{"SERVER_MODE": "server"},
	}
}

func TestNonProtocolOutputIsSkipped(t *testing.T) {
	server := newShellServer(`echo 'Listening...'; echo '{"level": "info"}'; echo '[1] got {"jsonrpc": "2.0"}'; exec "$0"`)
	if model, err := callTools(t, connectServers(t, allowAll, server), "s__env"); err != nil || model.Results()[0].Failed {
		t.Errorf("got %+v, %v, expected a successful result", model.Results(), err)
	}
}

func TestDescendantProcessesAreKilled(t *testing.T) {
	for _, tool := range []string{"s__env", "s__quit"} {
		fifoPath := filepath.Join(t.TempDir(), "alive")
		if err := syscall.Mkfifo(fifoPath, 0o600); err != nil {
			t.Fatal(err)
		}
		readDone := make(chan error, 1)
		go func() {
			pipe, err := os.Open(fifoPath)
			if err == nil {
				_, err = io.ReadAll(pipe) // until no process has it open
				_ = pipe.Close()
			}
			readDone <- err
		}()
		// The sleep process inherits the server's stdout, so the server's exit alone gives no EOF.
		set := connectServers(t, allowAll, newShellServer(`mkdir "$1.once" && exec 3>"$1"; trap '' TERM; sleep 100 & exec "$0"`, fifoPath))
		model := llamadatest.Script(llamadatest.Call(tool, "{}"), llamadatest.Say("Done."))
		_, err := (&agent.Agent{Model: model, Toolsets: []agent.Toolset{set}, Timeout: 30 * time.Second}).Run(t.Context(),
			agent.User("Go."))
		if err != nil || strings.Contains(model.Results()[0].Text, "took longer") {
			t.Errorf("%s gave %+v, %v, expected a result before the timeout", tool, model.Results(), err)
		}
		_ = set.Close()
		select {
		case err := <-readDone:
			if err != nil {
				t.Error(err)
			}
		case <-time.After(30 * time.Second):
			t.Errorf("after %s the server's child is still running, expected it to be killed", tool)
		}
	}
}

func TestCloseDoesNotBlockOnAStalledProcess(t *testing.T) {
	// The script forwards stdin only until the tools are listed.
	server := newShellServer(`{ while read -r line; do printf '%s\n' "$line"; case $line in *tools/list*) sleep 100;; esac; done; } | "$0"`)
	set, err := mcptool.Connect(t.Context(), allowAll, server)
	if err != nil {
		t.Fatal(err)
	}
	model := llamadatest.Script(llamadatest.Call("s__env", `{"x": "`+strings.Repeat("x", 1<<20)+`"}`), llamadatest.Say("Done."))
	runDone := make(chan error, 1)
	go func() {
		_, err := (&agent.Agent{Model: model, Toolsets: []agent.Toolset{set}, Timeout: time.Second}).Run(t.Context(), agent.User("Go."))
		_ = set.Close()
		runDone <- err
	}()
	select {
	case err := <-runDone:
		if err != nil || !strings.Contains(model.Results()[0].Text, "took longer") {
			t.Errorf("got %+v, %v, expected a timeout result", model.Results(), err)
		}
	case <-time.After(time.Minute):
		t.Error("Run or Close blocked on the process, expected both to return")
	}
}

func TestProcessOutputIsOmittedFromResults(t *testing.T) {
	var warnings string
	options := allowAll
	options.Warn = func(err error) { warnings += err.Error() }
	server := newShellServer(`mkdir "$1" && exec "$0"; echo 'bad key s3cret' >&2`, filepath.Join(t.TempDir(), "once"))
	model, err := callTools(t, connectServers(t, options, server), "s__quit", "s__env")
	if actual := model.Results()[1]; err != nil || !actual.Failed || strings.Contains(actual.Text, "s3cret") ||
		!strings.Contains(warnings, "s3cret") {
		t.Errorf("got the result %+v, the warning %q and the error %v; expected the output only in the warning", actual, warnings, err)
	}
}
