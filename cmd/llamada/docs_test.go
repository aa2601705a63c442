package main

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/testutil/snippets"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

const repositoryRoot = "../.."

// Snippets that need a real model or an SDK are tested in e2e/docs_test.go.
func TestDocsSnippets(t *testing.T) {
	source := tinymodel.Write(t, tinymodel.Options{Markers: true})
	baseURL, _ := startServer(t, "--config", writeTempFile(t, fmt.Sprintf("[[model]]\nsource = %q\naliases = ['*']", source)))
	for _, page := range snippets.ReadPages(t, repositoryRoot) {
		for _, snippet := range page.Snippets {
			if err := checkSnippet(t, baseURL, snippet); err != nil {
				t.Errorf("%s:%d: %v", page.Path, snippet.Line, err)
			}
		}
	}
	for _, invalidSnippet := range []snippets.Snippet{
		{Language: "toml", Code: "lisen = '127.0.0.1:8080'"},
		{Language: "json", Code: `{"a": 1,}`},
		{Language: "json", Code: `{"messages": [{"role": "user", "content": "Hi"}], "tool_choice": "required"}`},
		{Language: "go", Code: "agent.Missing()"},
		{Language: "go", Code: "package main\nfunc main() { missing() }"},
		{Language: "sh", Code: "echo 'open"},
		{Language: "sh", Code: "KEY=1 llamada serve --port 80"},
		{Language: "sh", Code: "key=$(llamada account delete)"},
		{Language: "sh", Code: "llamada account credit ACCOUNT"},
		{Language: "ruby", Code: "puts 1"},
	} {
		if checkSnippet(t, baseURL, invalidSnippet) == nil {
			t.Errorf("got no error for the invalid snippet %s", invalidSnippet.Code)
		}
	}
}

func checkSnippet(t *testing.T, baseURL string, snippet snippets.Snippet) error {
	switch snippet.Language {
	case "toml":
		return checkTOML(t, snippet)
	case "json":
		return checkJSON(baseURL, snippet.Code)
	case "go":
		return checkGo(t, snippet.Code)
	case "sh":
		return checkShell(snippet.Code)
	case "python", "js", "nginx", "text", "":
		return nil
	}
	return fmt.Errorf("no test checks the language %s; label it text, and state that it was not run", snippet.Language)
}

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "snippet")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// fragmentPrefix completes a config that shows only a model's keys, or tables that need billing.
const fragmentPrefix = "[billing]\n[[model]]\nsource = 'owner/name'\n"

func checkTOML(t *testing.T, snippet snippets.Snippet) error {
	if strings.HasPrefix(snippet.File, "~/") { // another program's config
		return toml.Unmarshal([]byte(snippet.Code), new(map[string]any))
	}
	_, fileError := config.Load(writeTempFile(t, snippet.Code))
	_, fragmentError := config.Load(writeTempFile(t, fragmentPrefix+snippet.Code))
	if fileError != nil && fragmentError != nil {
		return errors.Join(fileError, fragmentError)
	}
	return nil
}

// checkJSON sends a request to the API that its fields indicate.
func checkJSON(baseURL, code string) error {
	if err := json.Unmarshal([]byte(code), new(any)); err != nil {
		return err
	}
	for _, dialect := range []struct{ fieldPath, route string }{
		{"tools.0.input_schema", "/messages"}, {"messages", "/chat/completions"},
		{"input", "/responses"}, {"contents", "/models/any:generateContent"},
	} {
		if !gjson.Get(code, dialect.fieldPath).Exists() {
			continue
		}
		response, err := http.Post(baseURL+dialect.route, "application/json", strings.NewReader(code))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s responded with %s, expected status 200", dialect.route, reply)
		}
		return err
	}
	return nil
}

// checkGo compiles a complete file. A fragment must be an excerpt of an example, which other tests run.
func checkGo(t *testing.T, code string) error {
	if clause := regexp.MustCompile(`^package (\w+)`).FindStringSubmatch(code); clause != nil {
		// The overlay adds the snippet to the internal package of that name, or else to a new directory.
		directory := filepath.Join(repositoryRoot, "internal", clause[1])
		if matches, _ := filepath.Glob(filepath.Join(repositoryRoot, "internal", "*", clause[1])); len(matches) > 0 {
			directory = matches[0]
		}
		overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{directory + "/snippet.go": writeTempFile(t, code)}})
		build := exec.Command("go", "build", "-overlay", writeTempFile(t, string(overlay)), "-o", os.DevNull, directory)
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	}
	for _, pattern := range []string{"examples/*/*.go", "*/example_test.go", "*/*/example_test.go"} {
		paths, _ := filepath.Glob(filepath.Join(repositoryRoot, pattern))
		for _, path := range paths {
			if example, err := os.ReadFile(path); err != nil || isExcerpt(code, string(example)) {
				return err
			}
		}
	}
	return errors.New("no example has these lines")
}

// isExcerpt reports whether all lines of excerpt occur in source, in order, ignoring whitespace.
func isExcerpt(excerpt, source string) bool {
	rest := strings.Split(source, "\n")
	for line := range strings.Lines(excerpt) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		index := slices.IndexFunc(rest, func(other string) bool { return slices.Equal(strings.Fields(other), words) })
		if index < 0 {
			return false
		}
		rest = rest[index+1:]
	}
	return true
}

// checkShell parses a script, and then each of its calls to llamada as the program would.
func checkShell(script string) error {
	lines, err := snippets.ParseStatements(script)
	for _, line := range lines {
		for _, command := range line.Commands {
			if args, ok := snippets.GetArguments(command); ok {
				if argumentError := checkArguments(args); argumentError != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", line.Text, argumentError))
				}
			}
		}
	}
	return err
}

func checkArguments(args []string) error {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	cmd, args, err := root.Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

func TestDocsLinks(t *testing.T) {
	code, link := regexp.MustCompile("`[^`\n]*`"), regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	for _, page := range snippets.ReadPages(t, repositoryRoot) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(page.Prose, ""), -1) {
			path, anchor := page.Path, match[2]
			if match[1] != "" {
				path = filepath.Join(filepath.Dir(page.Path), match[1])
			}
			if _, err := os.Stat(filepath.Join(repositoryRoot, path)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page.Path, path)
			} else if anchor != "" && !slices.Contains(listAnchors(snippets.ReadPage(t, repositoryRoot, path)), anchor) {
				t.Errorf("%s links to %s, which has no heading for #%s", page.Path, path, anchor)
			}
		}
	}
}

// listAnchors returns the names that GitHub gives to a page's headings.
func listAnchors(page snippets.Page) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page.Prose, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestShippedConfigsLoad(t *testing.T) {
	for _, path := range []string{"deploy/llamada.toml", "examples/twelve.toml"} {
		if _, err := config.Load(filepath.Join(repositoryRoot, path)); err != nil {
			t.Error(err)
		}
	}
}
