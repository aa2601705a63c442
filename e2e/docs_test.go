//go:build e2e && unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/snippets"
)

// docsAddress is the server address that the docs use.
const docsAddress = "http://127.0.0.1:8080"

var (
	// The commands to run: HTTP requests, and llamada commands that terminate.
	runnablePattern = regexp.MustCompile(`^(curl .*` + docsAddress +
		`|llamada (check|render|eval|run|version|account|key|report|audit|backup|prices)\b)`)
	// The commands to skip, because they need a blockchain node, a price list or a user-supplied value.
	excludedPattern = regexp.MustCompile(`topup|refresh|KEY_ID|\.\.\.| /etc/`)
	// The serve commands that need only the default model.
	servePattern         = regexp.MustCompile(`^(go run ./cmd/)?llamada serve( --config llamada.toml)?$`)
	slowPattern          = regexp.MustCompile(`^llamada (eval|run) `)
	authenticatedPattern = regexp.MustCompile(`LLAMADA_API_KEY|/v1/account`)
)

// A docsRunner runs the docs' snippets against two servers with the default model, one without billing and one with it.
type docsRunner struct {
	openURL, billingURL string
	dataDirectory       string
	config              string // the billing server's config
	accountID           string
}

// Snippets that need no model are tested in cmd/llamada/docs_test.go.
func TestDocs(t *testing.T) {
	r := newDocsRunner(t)
	for _, page := range snippets.ReadPages(t, "..") {
		if !slices.ContainsFunc(page.Snippets, func(s snippets.Snippet) bool {
			return s.Language == "sh" || s.Language == "python" || s.Language == "js"
		}) {
			continue
		}
		t.Run(page.Path, func(t *testing.T) {
			directory := r.createPageDirectory(t, page)
			for _, snippet := range page.Snippets {
				switch snippet.Language {
				case "python":
					r.runSnippet(t, page, directory, snippet.Code, installPython(t, "sdk"), "-c")
				case "js":
					runShell(t, directory, fmt.Sprintf("ln -sf %q .", installNodeModules(t, "sdk"))) // import does not read NODE_PATH
					r.runSnippet(t, page, directory, snippet.Code, "node", "--eval")
				case "sh":
					r.runShellSnippet(t, page, directory, snippet.Code)
				}
			}
		})
	}
}

func newDocsRunner(t *testing.T) *docsRunner {
	binary, directory := testutil.Must(filepath.Abs(buildBinary(t))), t.TempDir()
	settings := fmt.Sprintf("data = %q\n[[model]]\nsource = %q\n", directory, installGreedyModel(t)) +
		"aliases = ['*']\nprice = {input = '1', output = '1'}\n[tools.code_execution]\n"
	r := &docsRunner{dataDirectory: directory, config: settings + "[billing]\nsignup = true\n"}

	// The database is private to this test, and the quantized weights are shared with other tests.
	weights := filepath.Join(getCachePath(t, "data"), "models")
	runShell(t, directory, fmt.Sprintf("mkdir -p %q; ln -s %[1]q .", weights))
	startWithConfig := func(config string) string {
		writeTextFile(t, directory, "llamada.toml", config)
		return strings.TrimSuffix(startServer(t, "--config", filepath.Join(directory, "llamada.toml"), "--data", directory).baseURL, "/v1")
	}
	r.openURL, r.billingURL = startWithConfig(settings), startWithConfig(r.config)

	createdAccount := runShell(t, directory, binary+" account create --config llamada.toml --credit 5 --json")
	r.accountID = gjson.Get(createdAccount, "account").Str
	t.Setenv("LLAMADA_API_KEY", gjson.Get(createdAccount, "key").Str)
	t.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH"))
	return r
}

func writeTextFile(t *testing.T, directory, name, text string) {
	requireNoError(t, os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600))
}

// createPageDirectory returns a directory with the examples, a request file, the JSON files in page, and the billing server's config.
func (r *docsRunner) createPageDirectory(t *testing.T, page snippets.Page) string {
	directory := t.TempDir()
	runShell(t, "..", fmt.Sprintf("cp -R examples %q; cp examples/order.json %[1]q/request.json", directory))
	writeTextFile(t, directory, "llamada.toml", r.config)
	for _, snippet := range page.Snippets {
		if snippet.Language == "json" && snippet.File == filepath.Base(snippet.File) {
			writeTextFile(t, directory, snippet.File, snippet.Code)
		}
	}
	return directory
}

func (r *docsRunner) runShellSnippet(t *testing.T, page snippets.Page, directory, script string) {
	for _, line := range testutil.Must(snippets.ParseStatements(script)) {
		if servePattern.MatchString(line.Text) && r.tryStartServer(t, page, line) {
			continue
		}
		code := strings.Replace(line.Text, "llamada run ", "llamada run --url "+docsAddress+"/v1 ", 1)
		usesOtherHost := strings.Count(code, "://") > strings.Count(code, docsAddress)
		if !runnablePattern.MatchString(code) || excludedPattern.MatchString(code) || usesOtherHost || testing.Short() &&
			slowPattern.MatchString(code) {
			t.Logf("not run: %s", line.Text)
			continue
		}
		code = strings.Replace(code, "curl ", "curl --silent --show-error --fail ", 1)
		r.runSnippet(t, page, directory, strings.ReplaceAll(code, "ACCOUNT", r.accountID), "sh", "-c")
	}
}

// tryStartServer starts a server, with the page's config if line has --config, and stops it once it is ready. It returns false
// without starting one if that config needs another host or model.
func (r *docsRunner) tryStartServer(t *testing.T, page snippets.Page, line snippets.Statement) (isStarted bool) {
	args := []string{"--data", r.dataDirectory}
	if strings.Contains(line.Text, "--config") {
		index := slices.IndexFunc(page.Snippets, func(s snippets.Snippet) bool { return s.File == "llamada.toml" })
		if index < 0 || strings.Contains(page.Snippets[index].Code, "://") || !strings.Contains(page.Snippets[index].Code, defaultModel) {
			return false
		}
		directory := t.TempDir()
		writeTextFile(t, directory, "llamada.toml", page.Snippets[index].Code)
		args = append(args, "--config", filepath.Join(directory, "llamada.toml"))
	}
	t.Run("serve", func(t *testing.T) { startServer(t, args...) })
	return true
}

// runSnippet runs code with interpreter. A nonzero exit status is accepted only if page contains the command's output.
func (r *docsRunner) runSnippet(t *testing.T, page snippets.Page, directory, code, interpreter, flag string) {
	address := r.openURL
	if authenticatedPattern.MatchString(code) {
		address = r.billingURL
	}
	if !strings.Contains(code, docsAddress) && interpreter != "sh" {
		t.Fatalf("the snippet cannot run, because it does not use %s:\n%s", docsAddress, code)
	}
	cmd := exec.CommandContext(t.Context(), interpreter, flag, strings.ReplaceAll(code, docsAddress, address))
	cmd.Dir, cmd.Stderr = directory, t.Output()
	output, err := cmd.Output()
	t.Logf("ran: %s\n%s", code, output)
	if err != nil && (len(output) == 0 || !strings.Contains(page.Text, string(output))) {
		t.Error(err)
	}
}
