//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/llamada/llamada/internal/serve/gateway"
	api "github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
)

// agentContextTokens is the context length that docs/coding-agents.md recommends.
const agentContextTokens = 65536

// A codingAgent is configured from its section of docs/coding-agents.md.
type codingAgent struct {
	name, section      string
	configPath         string    // the path of the section's config file, relative to the home directory
	command            string    // $BIN is the node_modules directory, and $TASK the prompt
	readCall, editCall [2]string // tool name and arguments
	searchArguments    string    // if set, the arguments of a ToolSearch call that is made in parallel with readCall
}

var codingAgents = []codingAgent{
	{
		name: "codex", section: "Codex CLI", configPath: ".codex/config.toml",
		command:  `node $BIN/@openai/codex/bin/codex.js exec --skip-git-repo-check --sandbox workspace-write "$TASK"`,
		readCall: [2]string{"exec_command", `{"cmd": "cat FILE"}`},
		editCall: [2]string{"exec_command", `{"cmd": "sed -i s/ebb/flood/ FILE"}`},
	},
	{
		name: "codex-patch", section: "Codex CLI", configPath: ".codex/config.toml",
		command:  `node $BIN/@openai/codex/bin/codex.js exec --model gpt-5.5 --skip-git-repo-check --sandbox workspace-write "$TASK"`,
		readCall: [2]string{"exec_command", `{"cmd": "cat FILE"}`},
		editCall: [2]string{"apply_patch", `{"input": "*** Begin Patch\n*** Update File: note.txt\n@@\n` +
			`-The tide is on the ebb.\n+The tide is on the flood.\n*** End Patch\n"}`},
	},
	{
		name: "codex-code", section: "Codex CLI", configPath: ".codex/config.toml",
		command:  `node $BIN/@openai/codex/bin/codex.js exec --model gpt-6-sol --skip-git-repo-check --sandbox workspace-write "$TASK"`,
		readCall: [2]string{"functions__exec", `{"input": "text(await tools.exec_command({cmd: \"cat FILE\"}))"}`},
		editCall: [2]string{"functions__exec", `{"input": "text(await tools.exec_command({cmd: \"sed -i s/ebb/flood/ FILE\"}))"}`},
	},
	{
		name: "claude-search", section: "Claude Code",
		command: `env ENABLE_TOOL_SEARCH=true ` +
			`$BIN/@anthropic-ai/claude-code-linux-*/claude --permission-mode acceptEdits --print "$TASK"`,
		searchArguments: `{"query": "select:NotebookEdit"}`,
		readCall:        [2]string{"Read", `{"file_path": "FILE"}`},
		editCall:        [2]string{"Edit", `{"file_path": "FILE", "old_string": "ebb", "new_string": "flood"}`},
	},
	{
		name: "claude", section: "Claude Code",
		command:  `$BIN/@anthropic-ai/claude-code-linux-*/claude --permission-mode acceptEdits --print "$TASK"`,
		readCall: [2]string{"Read", `{"file_path": "FILE"}`},
		editCall: [2]string{"Edit", `{"file_path": "FILE", "old_string": "ebb", "new_string": "flood"}`},
	},
	{
		name: "gemini", section: "Gemini CLI", configPath: ".gemini/settings.json",
		command:  `$BIN/.bin/gemini --skip-trust --approval-mode auto_edit --prompt "$TASK"`,
		readCall: [2]string{"read_file", `{"file_path": "FILE"}`},
		editCall: [2]string{"replace", `{"file_path": "FILE", "instruction": "Edit it.", "old_string": "ebb", "new_string": "flood"}`},
	},
	{
		name: "opencode", section: "opencode", configPath: ".config/opencode/opencode.json",
		command:  `$(ls $BIN/opencode-linux-*/bin/opencode | head -1) run "$TASK"`,
		readCall: [2]string{"read", `{"filePath": "FILE"}`},
		editCall: [2]string{"edit", `{"filePath": "FILE", "oldString": "ebb", "newString": "flood"}`},
	},
}

// Each agent reads and edits a file. The model is a fake engine with Qwen3's vocabulary and chat template.
func TestCodingAgents(t *testing.T) {
	if testing.Short() {
		t.Skip("the agents need more than 1 GB of downloads")
	}
	nodeModulesPath, vocabulary := installNodeModules(t, "agents"), installVocabulary(t, "qwen3")
	for _, agent := range codingAgents {
		t.Run(agent.name, func(t *testing.T) {
			if enterNetworkNamespace(t) {
				agent.runTask(t, nodeModulesPath, vocabulary)
			}
		})
	}
}

// enterNetworkNamespace returns true if the test runs in a loopback-only network namespace. Otherwise it reruns the test in a child
// process with such a namespace, and returns false.
func enterNetworkNamespace(t *testing.T) bool {
	const namespaceVariable = "LLAMADA_TEST_ISOLATED"
	if os.Getenv(namespaceVariable) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run", "^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), namespaceVariable+"=1"), t.Output(), t.Output()
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		requireNoError(t, cmd.Run())
		return false
	}
	socket, loopback := testutil.Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), testutil.Must(unix.NewIfreq("lo"))
	defer unix.Close(socket)
	loopback.SetUint16(unix.IFF_UP)
	requireNoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
	for _, networkInterface := range testutil.Must(net.Interfaces()) {
		if networkInterface.Flags&net.FlagUp != 0 && networkInterface.Flags&net.FlagLoopback == 0 {
			t.Fatalf("interface %s is up, expected only loopback", networkInterface.Name)
		}
	}
	return true
}

const noteBefore, noteAfter = "The tide is on the ebb.\n", "The tide is on the flood.\n"

func (a codingAgent) runTask(t *testing.T, nodeModulesPath, vocabulary string) {
	home, project := t.TempDir(), t.TempDir()
	notePath := filepath.Join(project, "note.txt")
	writeFile(t, notePath, noteBefore)
	model, engine := fakeengine.NewModel(t, vocabulary, "", agentContextTokens, func(prompt string) []string {
		return a.generateCandidates(prompt, notePath)
	})
	model.Name, model.Aliases = "qwen3", []string{"gemini-*", "gpt-*"}
	serveOn8080(t, model)

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", a.setUp(t, home)+"exec "+a.command)
	cmd.Dir, cmd.WaitDelay = project, time.Second
	cmd.Env = []string{
		"HOME=" + home, "PATH=" + filepath.Dir(testutil.Must(exec.LookPath("node"))) + ":/usr/bin:/bin",
		"BIN=" + nodeModulesPath, "TASK=Read note.txt, and turn the tide in it.",
	}
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "It has turned.") {
		t.Errorf("got error %v and the output %s, expected the final answer", err, output)
	}
	if actual := string(testutil.Must(os.ReadFile(notePath))); actual != noteAfter {
		t.Errorf("the file contains %q, expected %q", actual, noteAfter)
	}

	prompts := engine.TakePrompts()
	turns := slices.DeleteFunc(slices.Clone(prompts), func(prompt string) bool { return !a.isTaskPrompt(prompt) })
	if len(turns) != 3 {
		t.Fatalf("the task took %d turns, expected 3:\n%s", len(turns), strings.Join(prompts, "\n\n"))
	}
	for i, turn := range turns[1:] {
		// With reasoning disabled, the prompt ends in an empty think block that is not rendered in the history.
		if !strings.HasPrefix(turn, strings.TrimSuffix(turns[i], "<think>\n\n</think>\n\n")) {
			t.Errorf("prompt %d does not have the previous prompt as a prefix:\n%s\n\n%s", i+2, turns[i], turn)
		}
	}
	if a.searchArguments != "" && (strings.Contains(turns[0], "notebook_path") || !strings.Contains(turns[1], "notebook_path")) {
		t.Errorf("expected the discovered tool in the second prompt and not in the first; the second is:\n%s", turns[1])
	}
	tokenizer := parseTokenizer(t, filepath.Join(vocabulary, "tokenizer.json"))
	t.Logf("the first prompt has %d tokens", len(tokenizer.Encode(tokenizer.Split(turns[0])...)))
}

// isTaskPrompt distinguishes the task's prompts from auxiliary ones, such as title generation.
func (a codingAgent) isTaskPrompt(prompt string) bool {
	return strings.Contains(prompt, fmt.Sprintf(`{"name": %q, "description"`, a.readCall[0]))
}

// generateCandidates returns the fake model's output. It calls the edit tool only after the prompt contains the file's content.
func (a codingAgent) generateCandidates(prompt, notePath string) []string {
	formatCall := func(c [2]string) []string {
		return []string{formatQwenCall(c[0], strings.ReplaceAll(c[1], "FILE", notePath))}
	}
	switch resultCount := strings.Count(prompt, "</tool_response><|im_end|>"); {
	case !a.isTaskPrompt(prompt):
		return []string{"A note"}
	case resultCount == 0 && a.searchArguments != "":
		return []string{formatCall(a.readCall)[0] + "\n" + formatQwenCall("ToolSearch", a.searchArguments)}
	case resultCount == 0:
		return formatCall(a.readCall)
	case resultCount == 1 && strings.Contains(prompt, strings.TrimSpace(noteBefore)):
		return formatCall(a.editCall)
	default:
		return []string{"It has turned."}
	}
}

// setUp writes the config file from the agent's docs section under home, and returns the section's shell commands.
func (a codingAgent) setUp(t *testing.T, home string) (shellCommands string) {
	_, section, _ := strings.Cut(string(testutil.Must(os.ReadFile("../docs/coding-agents.md"))), "\n## "+a.section+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(section, -1) {
		if block[1] == "sh" {
			shellCommands += block[2]
		} else {
			writeFile(t, filepath.Join(home, a.configPath), block[2])
		}
	}
	return shellCommands
}

func writeFile(t *testing.T, path, text string) {
	requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	requireNoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// serveOn8080 serves model on port 8080. Any rejected POST fails the test, even if the agent recovers from it.
func serveOn8080(t *testing.T, model gateway.Model) {
	handler := api.New(slog.New(slog.NewTextHandler(t.Output(), nil)))
	handler.SetGateway(&gateway.Gateway{Models: []gateway.Model{model}})
	httpServer := &httptest.Server{Listener: testutil.Must(api.Listen("127.0.0.1:8080", false)), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, r)
			if reply.Code != http.StatusOK && r.Method == http.MethodPost {
				t.Errorf("%s: got %d %s, expected 200", r.URL.Path, reply.Code, reply.Body)
			}
			w.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
			w.WriteHeader(reply.Code)
			_, _ = reply.Body.WriteTo(w) // the agent may have disconnected
		}),
	}}
	httpServer.Start()
	t.Cleanup(httpServer.Close)
}
