//go:build e2e

package e2e

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/serve/gateway"
	api "github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// getMCPCommand returns the command line that runs the npm package @modelcontextprotocol/name.
func getMCPCommand(t *testing.T, name string, args ...string) []string {
	return append([]string{"node", filepath.Join(installNodeModules(t, "mcp"), "@modelcontextprotocol", name, "dist/index.js")}, args...)
}

func TestMCPConformance(t *testing.T) {
	client := filepath.Join(t.TempDir(), "client")
	runCommand(t, nil, "go", "build", "-tags", "e2e", "-o", client, "./mcp/conformance")
	for _, revision := range []string{"2025-11-25", "2026-07-28"} {
		suite := getMCPCommand(t, "conformance", "client", "--command", client, "--requirements", revision, "--timeout", "240000")
		_, summary, _ := strings.Cut(string(runCommand(t, nil, suite[0], suite[1:]...)), "SUITE SUMMARY")
		t.Logf("%s: %s", revision, summary)
		if !strings.Contains(summary, "✓ tools_call") {
			t.Error("the summary has no passing tools_call scenario")
		}
	}
}

// startEverythingServer starts MCP's "everything" reference server over HTTP, and returns its URL.
func startEverythingServer(t *testing.T) string {
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().(*net.TCPAddr)
	_ = listener.Close()
	command := getMCPCommand(t, "server-everything", "streamableHttp")
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = []string{"PORT=" + strconv.Itoa(address.Port)}
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	testutil.WaitUntil(t, time.Minute, "the reference server to listen", func() bool {
		conn, err := net.Dial("tcp", address.String())
		return err == nil && conn.Close() == nil
	})
	return "http://" + address.String() + "/mcp"
}

// generateListedCalls is a fake model that makes the tool calls that prompt lists as «name arguments», one per turn.
func generateListedCalls(prompt string) []string {
	calls := regexp.MustCompile(`«(\S+) ([^»]*)»`).FindAllStringSubmatch(prompt, -1)
	if callCount := strings.Count(prompt, "<tool_response>"); callCount < len(calls) {
		return []string{fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>",
			calls[callCount][1], calls[callCount][2])}
	}
	return []string{"All done."}
}

// startListedCallServer returns the URL of a real gateway whose engine is generateListedCalls.
func startListedCallServer(t *testing.T, models *gateway.Gateway) string {
	model, _ := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "", 1<<17, generateListedCalls)
	models.Models = []gateway.Model{model}
	handler := api.New(slog.New(slog.NewTextHandler(t.Output(), nil)))
	handler.SetGateway(models)
	httpServer := httptest.NewServer(handler)
	t.Cleanup(httpServer.Close)
	return httpServer.URL
}

func writeMCPFile(t *testing.T, servers map[string]any) string {
	path := filepath.Join(t.TempDir(), "mcp.json")
	requireNoError(t, os.WriteFile(path, testutil.Must(json.Marshal(map[string]any{"mcpServers": servers})), 0o600))
	return path
}

func newStdioEntry(command ...string) map[string]any {
	return map[string]any{"command": command[0], "args": command[1:]}
}

// assertOutputMatches runs command in the repository root, and checks its combined output against the regular expression expected.
func assertOutputMatches(t *testing.T, expected, stdin string, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Stdin = "..", strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || !regexp.MustCompile("(?s)"+expected).Match(output) {
		t.Errorf("got error %v, expected success and output that matches %s", err, expected)
	}
	return string(output)
}

// runInTerminal runs command in a pseudo-terminal, sends the next of inputs at each prompt, and returns the terminal output.
func runInTerminal(t *testing.T, command []string, inputs ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "script", "--quiet", "--return", "--command", "'"+strings.Join(command, "' '")+"'", "/dev/null")
	responder := &promptResponder{stdin: testutil.Must(cmd.StdinPipe()), inputs: inputs}
	cmd.Stdout = responder
	if err := cmd.Run(); err != nil {
		t.Error(err)
	}
	return responder.output
}

// A promptResponder records terminal output, and writes the next of inputs to stdin after each prompt.
type promptResponder struct {
	stdin  io.Writer
	inputs []string
	output string
}

func (p *promptResponder) Write(data []byte) (int, error) {
	p.output += string(data)
	if len(p.inputs) > 0 && (strings.HasSuffix(p.output, "\x1b[?2004h> ") || strings.HasSuffix(p.output, "a reason: ")) {
		_, _ = io.WriteString(p.stdin, p.inputs[0])
		p.inputs = p.inputs[1:]
	}
	return len(data), nil
}

func TestRunWithRealServers(t *testing.T) {
	t.Setenv("LLAMADA_API_KEY", "not-for-children")
	directory := t.TempDir()
	everythingEntry := newStdioEntry(getMCPCommand(t, "server-everything")...)
	everythingEntry["env"] = map[string]string{"GIVEN": "for-children"}
	file := writeMCPFile(t, map[string]any{
		"files": newStdioEntry(getMCPCommand(t, "server-filesystem", directory)...), "local": everythingEntry,
		"time": newStdioEntry(installPython(t, "mcp"), "-m", "mcp_server_time"), "remote": map[string]any{"url": startEverythingServer(t)},
	})
	command := []string{testutil.Must(filepath.Abs(buildBinary(t))), "run", "--url", startListedCallServer(t, &gateway.Gateway{}) + "/v1",
		"--mcp", file}
	formatWriteCall := func(name string) string { return `«files__write_file {"path": "` + name + `", "content": "ebb"}»` }

	t.Run("without a terminal", func(t *testing.T) {
		output := assertOutputMatches(t, `--allow 'files__write_file'.*is 5\..*Asia/Tokyo.*\[image\].*for-children.*All done`, "",
			append(command, "--allow", "remote__*", "--allow", "time__*", "--allow", "local__get-*", "--log", "/dev/stdout",
				formatWriteCall("refused")+`«remote__get-sum {"a": 2, "b": 3}»«time__get_current_time {"timezone": "Asia/Tokyo"}»`+
					`«local__get-tiny-image {}»«local__get-env {}»`)...)
		if strings.Contains(output, "not-for-children") || strings.Contains(output, "Warning") {
			t.Error("the output has the API key, which child processes must not inherit, or a warning about a skipped tool")
		}
	})
	t.Run("a conversation on a terminal", func(t *testing.T) {
		output := runInTerminal(t, command, formatWriteCall("allowed")+"\r", "y\r", formatWriteCall("refused")+"\r", "not that one\r",
			"\x04")
		const expected = `(?s)Run files__write_file.*Successfully wrote.*All done.*the user said: not that one.*All done`
		if !regexp.MustCompile(expected).MatchString(output) {
			t.Errorf("the terminal output is\n%s\nexpected a match of %s", output, expected)
		}
	})
	if writtenFiles := testutil.Must(os.ReadDir(directory)); len(writtenFiles) != 1 || writtenFiles[0].Name() != "allowed" {
		t.Errorf(`the directory contains %v, expected only "allowed"`, writtenFiles)
	}
}

func TestExamples(t *testing.T) {
	bin, baseURL := t.TempDir(), startServer(t, "--model", installGreedyModel(t)).baseURL
	runCommand(t, nil, "go", "build", "-o", bin, "../examples/...")
	for _, c := range []struct{ name, example, prompt, stdin, expected string }{
		{"status", "status", "Where is my order A-1042?", "", "Friday"},
		{"approved", "refund", "Please refund my order A-1042.", "y\n", `"decision":"approved","outcome":"succeeded"`},
		{"refused", "refund", "Please refund my order A-1042.", "n\n", `"decision":"refused"`},
		{"another's order", "refund", "Please refund my order B-2077.", "y\n", `"decision":"invalid"`},
		{"mcp", "mcp", "Read the file note.txt. What is the door code?", "", `4417`},
	} {
		t.Run(c.name, func(t *testing.T) {
			if testing.Short() && c.name != "approved" {
				t.Skip("a quick run tests only one example")
			}
			output := assertOutputMatches(t, c.expected, c.stdin, filepath.Join(bin, c.example), "-url", baseURL, c.prompt)
			if isRefunded, expected := strings.Contains(output, "Refunded $"), c.name == "approved"; isRefunded != expected {
				t.Errorf("refunded is %t, expected %t", isRefunded, expected)
			}
		})
	}
	t.Run("llamada run", func(t *testing.T) {
		if testing.Short() {
			t.Skip("npx installs the server")
		}
		assertOutputMatches(t, `-> files__read_text_file.*4417.*4417`, "", testutil.Must(filepath.Abs(buildBinary(t))), "run", "--url",
			baseURL, "--mcp", "examples/mcp/mcp.json",
			"--allow", "files__*", "Read the file note.txt. What is the door code?")
	})
}
