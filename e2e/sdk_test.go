//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/serve/gateway"
	api "github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var dialects = []string{"chat", "responses", "messages", "gemini"}

// serveScenarios returns the URL of a real gateway with a fake engine.
func serveScenarios(t *testing.T) string {
	model, _ := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "", scenarioContextTokens,
		generateScenarioOutput)
	handler := api.New(slog.New(slog.NewTextHandler(t.Output(), nil)))
	handler.SetGateway(&gateway.Gateway{Models: []gateway.Model{model}})
	httpServer := httptest.NewServer(handler)
	t.Cleanup(httpServer.Close)
	return httpServer.URL
}

func TestSDKs(t *testing.T) { runSDKScenarios(t, serveScenarios(t), "scripted", scenarios) }

func runSDKScenarios(t *testing.T, url, model string, scenarios []scenario) {
	t.Run("python", func(t *testing.T) {
		runJobs(t, newJobs(url, model, dialects, scenarios), installPython(t, "sdk"), "sdk/scenarios.py")
	})
	t.Run("node", func(t *testing.T) {
		t.Setenv("NODE_PATH", installNodeModules(t, "sdk"))
		runJobs(t, newJobs(url, model, append(dialects, "gemini-1.30"), scenarios), "node", "sdk/scenarios.js")
	})
}

func TestFrameworks(t *testing.T) {
	if testing.Short() {
		t.Skip("the frameworks are slow to install")
	}
	clients := []string{"openai-agents/chat", "openai-agents/responses"}
	for _, dialect := range dialects {
		clients = append(clients, "langchain/"+dialect, "pydantic-ai/"+dialect)
	}
	frameworkScenarios := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !s.runsInFrameworks })
	runJobs(t, newJobs(serveScenarios(t), "scripted", clients, frameworkScenarios), installPython(t, "frameworks"),
		"frameworks/scenarios.py")
}

// A clientJob is a scenario for one client, streamed or not.
type clientJob struct {
	scenario
	Client string         `json:"client"`
	Stream bool           `json:"stream"`
	URL    string         `json:"url"`
	Model  string         `json:"model"`
	Tools  jsontext.Value `json:"tools"`
	Result string         `json:"result"`
}

func newJobs(url, model string, clients []string, scenarios []scenario) (jobs []clientJob) {
	for _, client := range clients {
		for _, s := range scenarios {
			s.Choice, s.Limit = cmp.Or(s.Choice, "auto"), cmp.Or(s.Limit, 300)
			if dialect, _, _ := strings.Cut(client, "-"); s.apis == "" || strings.Contains(s.apis, dialect) {
				for _, stream := range []bool{false, true} {
					jobs = append(jobs, clientJob{s, client, stream, url, model, []byte(toolsJSON), toolResult})
				}
			}
		}
	}
	return jobs
}

// A jobResult is a client's result for a job.
type jobResult struct {
	Error string `json:"error"`
	Turns []struct {
		Text        string   `json:"text"`
		Reasoning   string   `json:"reasoning"`
		Calls       [][2]any `json:"calls"`
		IsTruncated bool     `json:"is_truncated"`

		// A count is 0 if the client does not report it.
		PromptTokens  int `json:"prompt_tokens"`
		CachedTokens  int `json:"cached_tokens"`
		CountedTokens int `json:"counted_tokens"`
	} `json:"turns"`
}

func (d jobResult) String() string {
	if d.Error != "" {
		return "error: " + d.Error
	}
	var text strings.Builder
	for _, turn := range d.Turns {
		if turn.Reasoning != "" {
			text.WriteString("(" + turn.Reasoning + ")")
		}
		text.WriteString(turn.Text)
		for _, call := range turn.Calls {
			arguments, _ := json.Marshal(call[1], json.Deterministic(true)) // the value was decoded from JSON
			fmt.Fprintf(&text, "%s%s ", call[0], arguments)
		}
		if turn.IsTruncated {
			text.WriteString("<truncated>")
		}
	}
	return text.String()
}

func runJobs(t *testing.T, jobs []clientJob, program, script string) {
	var outcomes []jobResult
	output := runCommand(t, testutil.Must(json.Marshal(jobs)), program, script)
	if err := json.Unmarshal(output, &outcomes); err != nil || len(outcomes) != len(jobs) {
		t.Fatalf("got error %v and the output %s, expected %d outcomes", err, output, len(jobs))
	}
	for i, job := range jobs {
		name, actual := fmt.Sprintf("%s, %s, stream %t", job.Client, job.title, job.Stream), outcomes[i]
		if !regexp.MustCompile("(?s)^" + job.expected + "$").MatchString(actual.String()) {
			t.Errorf("%s: got %s, expected %s", name, actual, job.expected)
		}
		if len(actual.Turns) == 0 || job.Search { // with tool search, the usage is the sum over several prompts
			continue
		}
		firstTurn := actual.Turns[0]
		if firstTurn.CountedTokens != 0 && firstTurn.CountedTokens != firstTurn.PromptTokens {
			t.Errorf("%s: the token counting route returned %d, expected the prompt's %d",
				name, firstTurn.CountedTokens, firstTurn.PromptTokens)
		}
		// Without billing, the cached count is rounded down to a message boundary, which excludes Qwen's generation prompt.
		minCachedTokens := firstTurn.PromptTokens - 8
		if len(actual.Turns) > 1 && actual.Turns[1].CachedTokens < minCachedTokens {
			t.Errorf("%s: %d tokens were cached, expected at least %d", name, actual.Turns[1].CachedTokens, minCachedTokens)
		}
	}
	t.Logf("%d conversations", len(jobs))
}
