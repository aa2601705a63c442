//go:build e2e && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/testutil/snippets"
)

// runShell runs script in directory and returns its trimmed standard output.
func runShell(t *testing.T, directory, script string) string {
	t.Helper()
	return strings.TrimSpace(string(runCommand(t, nil, "sh", "-ec", `cd "$0"; `+script, directory)))
}

// cloneRepository clones HEAD into a temporary directory, and returns that directory and the abbreviated commit hash.
func cloneRepository(t *testing.T) (directory, commit string) {
	if testing.Short() {
		t.Skip("building a clone is slow")
	}
	t.Setenv("GOFLAGS", "-buildvcs=auto") // Go's default, which the environment may have overridden
	directory = t.TempDir()
	runShell(t, "..", `git clone --quiet "file://$PWD" `+directory)
	return directory, runShell(t, directory, "git rev-parse --short=7 HEAD")
}

// verifyInstallation deletes cloneDirectory, and checks the version and one tool call of binary from an empty working directory.
func verifyInstallation(t *testing.T, cloneDirectory, binary, version string) {
	requireNoError(t, os.RemoveAll(cloneDirectory))
	data := getCachePath(t, "data")
	t.Chdir(t.TempDir())
	if output := runShell(t, ".", binary+" version"); !strings.Contains(output, version) || strings.Contains(output, "dirty") {
		t.Errorf("the version is %q, expected it to contain %q", output, version)
	}
	reply := runShell(t, ".", startServerBinary(t, binary, "--data", data).curlCommand)
	if call := gjson.Get(reply, "choices.0.message.tool_calls.0.function"); call.Get("name").Str != "get_order_status" ||
		gjson.Get(call.Get("arguments").Str, "order_id").Str != "A-1042" {
		t.Errorf("the banner's curl command returned %s, expected a get_order_status call for A-1042", reply)
	}
}

func TestInstallFromAClone(t *testing.T) {
	cloneDirectory, commit := cloneRepository(t)
	bin := t.TempDir()
	runShell(t, cloneDirectory, "GOBIN="+bin+" go install ./cmd/llamada")
	if tag := runShell(t, cloneDirectory, "git tag --points-at HEAD"); tag != "" {
		commit = tag
	}
	verifyInstallation(t, cloneDirectory, filepath.Join(bin, "llamada"), commit)
}

func TestInstallFromAnArchive(t *testing.T) {
	cloneDirectory, _ := cloneRepository(t)
	runShell(t, cloneDirectory, fmt.Sprintf("make release TARGETS=%s/%s", runtime.GOOS, runtime.GOARCH))
	version, downloads := runShell(t, cloneDirectory, "git describe --tags --always"), t.TempDir()
	runShell(t, downloads, "cp "+cloneDirectory+"/dist/* .; shasum -a 256 --check SHA256SUMS; tar -xzf llamada-*.tar.gz")

	unpackedDirectory := filepath.Join(downloads, fmt.Sprintf("llamada-%s-%s-%s", version, runtime.GOOS, runtime.GOARCH))
	notices := runShell(t, unpackedDirectory, "cat LICENSE NOTICES.txt")
	for _, module := range strings.Fields(runShell(t, unpackedDirectory,
		`go version -m llamada | awk '$1 == "dep" {print $2 "@" $3}' | grep .`)) {
		if !strings.Contains(notices, "=== "+module+",") {
			t.Errorf("there is no notice for %s", module)
		}
	}
	verifyInstallation(t, cloneDirectory, filepath.Join(unpackedDirectory, "llamada"), version)
}

func TestInstallTheGoPackages(t *testing.T) {
	cloneDirectory, _ := cloneRepository(t)
	isGoSnippet := func(s snippets.Snippet) bool { return s.Language == "go" }
	isModEditSnippet := func(s snippets.Snippet) bool { return strings.Contains(s.Code, "go mod edit") }
	readme, install := snippets.ReadPage(t, cloneDirectory, "README.md").Snippets,
		snippets.ReadPage(t, cloneDirectory, "docs/install.md").Snippets

	module, baseURL := t.TempDir(), startServer(t, "--model", installGreedyModel(t)).baseURL
	code := strings.ReplaceAll(readme[slices.IndexFunc(readme, isGoSnippet)].Code, docsAddress+"/v1", baseURL)
	requireNoError(t, os.WriteFile(filepath.Join(module, "main.go"), []byte(code), 0o600))
	script := strings.ReplaceAll(install[slices.IndexFunc(install, isModEditSnippet)].Code, "PATH_OF_CLONE", cloneDirectory)
	if output := runShell(t, module, script); !strings.Contains(output, "Friday") {
		t.Errorf("the example printed %q, expected it to contain Friday", output)
	}
}
