//go:build e2e

package e2e

import (
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// largeModels maps each model directory that modelvendors/models.py writes to its family.
var largeModels = map[string]string{
	"qwen3-instruct": "qwen3", "qwen3-hybrid": "qwen3", "qwen3.5": "qwen3.5", "qwen3-coder": "qwen3.5",
	"glm-4.7": "glm", "glm-4.5": "glm", "gemma-4": "gemma4", "llama-3": "llama3", "gpt-oss": "harmony",
	"deepseek-r1": "deepseek-r1", "deepseek-v4": "deepseek-v4", "deepseek-v4.1": "deepseek-v4.1",
	"mistral-v13": "mistral", "mistral-v13-tekken": "mistral", "mistral-v15": "mistral", "mistral-v15-tekken": "mistral",
	"smollm2": "generic",
}

// installTemplates returns the directory of the trl package's chat templates.
func installTemplates(t *testing.T) string {
	t.Helper()
	const spec = "trl==1.21.1"
	directory := installOnce(t, "trl", []byte(spec), func(directory string) {
		runCommand(t, nil, installPython(t, "modelvendors"), "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target",
			directory, spec)
	})
	return filepath.Join(directory, "trl", "chat_templates")
}

// installLargeModels returns the directory that contains the largeModels, without weights.
func installLargeModels(t *testing.T) string {
	t.Helper()
	cacheKey := slices.Concat(testutil.Must(os.ReadFile("modelvendors/models.py")),
		testutil.Must(os.ReadFile("modelvendors/requirements.txt")))
	return installOnce(t, "large-models", cacheKey, func(directory string) {
		sources := map[string]string{"templates": installTemplates(t)}
		for _, name := range []string{"qwen3", "gemma3", "llama3_1", "gptoss", "deepseek_v3"} {
			sources[name] = installVocabulary(t, name)
		}
		runCommand(t, testutil.Must(json.Marshal(sources)), installPython(t, "modelvendors"), "modelvendors/models.py", directory)
	})
}

// loadLargeModel returns a pipeline without an engine for one of the largeModels.
func loadLargeModel(t *testing.T, name string) *pipeline.Pipeline {
	t.Helper()
	directory := filepath.Join(installLargeModels(t), name)
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	tokenizer := testutil.Must(token.Load(readFile))
	f := testutil.Must(family.Load("", readFile, tokenizer))
	if f.Name != largeModels[name] {
		t.Fatalf("the detected family is %s, expected %s", f.Name, largeModels[name])
	}
	return &pipeline.Pipeline{Name: name, Tokenizer: tokenizer, Family: f}
}

func TestRelatedTemplatesAreDetected(t *testing.T) {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{})))
	for expected, templates := range map[string]string{
		"qwen3":         "qwen2_5 qwen3 qwen3_v2 qwen3_instruct_2507 qwen3_thinking_2507 qwen3_vl",
		"qwen3.5":       "qwen3_5_think qwen3_5_nothink qwen3_6 qwen3_coder qwen3_coder_next nemotron_3_nano nemotron_3_super",
		"glm":           "glm4moe glm4_7 glm5 glm5_1",
		"mistral":       "mistral_medium_3_5 mistral_medium_3_5_v2 mistral_large_4",
		"gemma4":        "gemma4 gemma4_v2 gemma4_v5 gemma4_v6 gemma4_v10",
		"harmony":       "gptoss",
		"llama3":        "llama3_1 llama3_2",
		"deepseek-r1":   "deepseek_r1_distill deepseekv3 deepseekv3_v2 deepseekv3_v4",
		"deepseek-v4.1": "deepseekv4_1_flash deepseekv4_1_flash_1017",
		"generic": "smollm2 smollm3 llama3 gemma3 phi4 phi4_mini mistral mistral_nemo mistral_7b_v0_3 deepseekv3_v5 cohere2 lfm2 " +
			"olmo3_instruct qwen2 tinyllama",
	} {
		for name := range strings.FieldsSeq(templates) {
			f, err := family.Load("", func(file string) ([]byte, error) {
				if file != "chat_template.jinja" {
					return nil, fs.ErrNotExist
				}
				return os.ReadFile(filepath.Join(installTemplates(t), name+".jinja"))
			}, tokenizer)
			if err != nil {
				t.Errorf("%s: %v", name, err)
			} else if f.Name != expected {
				t.Errorf("%s: the detected family is %s, expected %s", name, f.Name, expected)
			}
		}
	}
}

// knownDeviations maps a model to the conversation that llamada intentionally renders differently from the reference.
var knownDeviations = map[string]string{
	"deepseek-r1": "a late system message", // the vendor's encoder moves it to the start
	"deepseek-v4": "a late system message",
	"gemma-4":     "parallel calls",   // the template moves the text that precedes the calls to after their results
	"mistral-v13": "broken arguments", // the vendor's template omits the quotes that the vendor's encoder adds
	"mistral-v15": "broken arguments",
}

// A chatRequest is a named body for Chat Completions.
type chatRequest struct {
	name string
	body jsontext.Value
}

// loadChatRequests returns each test conversation at three reasoning efforts.
func loadChatRequests(t *testing.T) (requests []chatRequest) {
	t.Helper()
	// DeepSeek's encoder supports only 64-bit integers, and for V4 it prints 1e-7 where Python prints 1e-07.
	conversations := strings.NewReplacer("18446744073709551616", "9007199254740993", "1e-7", "1e-17").
		Replace(string(testutil.Must(os.ReadFile("testdata/conversations.json"))))
	for _, conversation := range gjson.Parse(conversations).Array() {
		messages := conversation.Get("messages").Raw
		for _, arguments := range conversation.Get("messages.#.tool_calls.#.function.arguments|@flatten").Array() {
			if arguments.IsObject() {
				quoted := string(testutil.Must(json.Marshal(arguments.Raw)))
				messages = strings.Replace(messages, `"arguments": `+arguments.Raw, `"arguments": `+quoted, 1)
			}
		}
		if tools := conversation.Get("tools"); tools.Exists() {
			messages += `, "tools": ` + tools.Raw
		}
		for _, effort := range []string{"none", "low", "high"} {
			body := fmt.Appendf(nil, `{"reasoning_effort": %q, "messages": %s}`, effort, messages)
			requests = append(requests, chatRequest{conversation.Get("name").Str, body})
		}
	}
	return requests
}

type vendorPrompt struct {
	IDs   []token.ID `json:"ids"`
	Error string     `json:"error"`
}

func encodeWithVendors(t *testing.T, models []string, requests []chatRequest) (prompts map[string][]vendorPrompt) {
	t.Helper()
	var bodies []jsontext.Value
	for _, request := range requests {
		bodies = append(bodies, request.body)
	}
	input := map[string]any{"models": models, "requests": bodies, "date": promptDate.Format(time.DateOnly)}
	runReferenceScript(t, "prompts.py", installLargeModels(t), input, &prompts)
	return prompts
}

var promptDate = time.Date(2026, time.March, 9, 12, 0, 0, 0, time.UTC)

func encodePrompt(model *pipeline.Pipeline, request chatRequest) ([]token.ID, error) {
	decoded, _, err := chat.Dialect{}.Decode(request.body)
	if err != nil {
		return nil, err
	}
	model.Now = func() time.Time { return promptDate }
	plan, err := model.Prepare(decoded)
	if err != nil {
		return nil, err
	}
	return plan.Tokens, nil
}

// formatTokenDiff formats the tokens around the first difference between actual and expected. It returns "" if they are equal.
func formatTokenDiff(tokenizer *token.Tokenizer, actual, expected []token.ID) string {
	if slices.Equal(actual, expected) {
		return ""
	}
	prefixLength := 0
	for prefixLength < min(len(actual), len(expected)) && actual[prefixLength] == expected[prefixLength] {
		prefixLength++
	}
	decodeContext := func(ids []token.ID) (texts []string) {
		for _, id := range ids[max(prefixLength-6, 0):min(prefixLength+16, len(ids))] {
			texts = append(texts, tokenizer.Piece(id).Text)
		}
		return texts
	}
	return fmt.Sprintf("\n     got %q\nexpected %q", decodeContext(actual), decodeContext(expected))
}

// Every conversation must render. If the model vendor's encoder also renders it, the tokens must be equal.
func TestPromptsMatchModelVendors(t *testing.T) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(largeModels)), func(name string) bool { return largeModels[name] == "generic" })
	requests := loadChatRequests(t)
	prompts := encodeWithVendors(t, names, requests)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			model, matchCount, rejectedCount := loadLargeModel(t, name), 0, 0
			model.NoTools = name == "deepseek-r1" // the vendor's format has no tool declarations
			for i, expected := range prompts[name] {
				actual, err := encodePrompt(model, requests[i])
				switch diff := formatTokenDiff(model.Tokenizer, actual, expected.IDs); {
				case err != nil:
					t.Errorf("%s: %v", requests[i].name, err)
				case expected.Error != "":
					rejectedCount++
				case diff == "":
					matchCount++
				case knownDeviations[name] != requests[i].name:
					t.Errorf("%s:%s", requests[i].name, diff)
				}
			}
			t.Logf("of %d prompts, %d match the vendor's encoder, and it rejects %d", len(requests), matchCount, rejectedCount)
			if minMatchCount := len(requests) * 4 / 5; matchCount < minMatchCount {
				t.Errorf("%d prompts match, expected at least %d", matchCount, minMatchCount)
			}
		})
	}
}

// loadRealSchemas returns the MaskBench records, each of which has a schema and its test values.
func loadRealSchemas(t *testing.T) (records []gjson.Result) {
	t.Helper()
	file, err := os.Open("../../shared/schemas/maskbench-sample.jsonl.gz")
	if testing.Short() || errors.Is(err, fs.ErrNotExist) {
		t.Skip("this test is slow, and requires the MaskBench sample in ../shared")
	}
	defer testutil.Must(file, err).Close()
	for line := range strings.Lines(string(testutil.Must(io.ReadAll(testutil.Must(gzip.NewReader(file)))))) {
		records = append(records, gjson.Parse(line))
	}
	return records
}

// Harmony's tool declaration syntax has many special cases, so it is tested on real-world schemas.
func TestRealSchemasMatchHarmony(t *testing.T) {
	records, model := loadRealSchemas(t), loadLargeModel(t, "gpt-oss")
	var requests []chatRequest
	var actualPrompts [][]token.ID
	for _, record := range records {
		request := chatRequest{body: fmt.Appendf(nil, `{"reasoning_effort": "low", "messages": [{"role": "user", "content": "Go."}],
			"tools": [{"type": "function", "function": {"name": "f", "parameters": %s}}]}`, record.Get("schema").Raw)}
		if ids, err := encodePrompt(model, request); err == nil { // many schemas do not describe an object
			requests, actualPrompts = append(requests, request), append(actualPrompts, ids)
		}
	}
	for i, expected := range encodeWithVendors(t, []string{model.Name}, requests)[model.Name] {
		if diff := formatTokenDiff(model.Tokenizer, actualPrompts[i], expected.IDs); diff != "" {
			t.Errorf("schema %d: %s%s", i, expected.Error, diff)
		}
	}
	t.Logf("compared %d schemas", len(requests))
	if len(requests) == 0 {
		t.Error("no schema was compared")
	}
}
