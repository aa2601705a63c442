//go:build e2e

package e2e

import (
	"encoding/hex"
	"encoding/json/v2"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A grammarCase is an assistant turn that a grammar must accept or reject.
type grammarCase struct {
	text    string
	tree    *grammar.Tree
	tokens  []token.ID // including the end-of-turn token
	isValid bool
}

// A grammarCorpus is testdata/grammars.json rendered in one model family's format.
type grammarCorpus struct {
	*family.Family
	vocabulary []byte
	tokenizer  *token.Tokenizer
	cases      []grammarCase
}

const echoTemplate = "{% for m in messages %}{{ m.content }}{% endfor %}"

func newGrammarCorpus(t *testing.T, format *family.Format) *grammarCorpus {
	name := format.Name
	c := &grammarCorpus{vocabulary: tinymodel.TokenizerJSON(tinymodel.Options{Family: name})}
	c.tokenizer = testutil.Must(token.Parse(c.vocabulary))
	c.Family = family.New(format, c.tokenizer, testutil.Must(template.Load(func(file string) ([]byte, error) {
		if file != "tokenizer_config.json" {
			return nil, fs.ErrNotExist
		}
		return json.Marshal(map[string]string{"eos_token": "<|im_end|>", "chat_template": echoTemplate})
	}, c.tokenizer)))
	file := gjson.ParseBytes(testutil.Must(os.ReadFile("testdata/grammars.json")))
	parseSchema := func(source gjson.Result) *schema.Schema { return testutil.Must(schema.Parse([]byte(source.Raw))) }
	var tools []family.CallableTool
	for name, source := range file.Get("tools").Map() {
		tools = append(tools, family.CallableTool{Name: name, Arguments: testutil.Must(c.BuildArgumentGrammar(parseSchema(source)))})
	}
	for _, entry := range file.Get("turns").Array() {
		rules := family.Rules{Stage: family.AtAnswer, HasTools: true, CallableTools: tools, MaxCalls: 2,
			MustCall: entry.Get("required").Bool()}
		if entry.Get("json").Bool() {
			rules.JSON = testutil.Must(grammar.JSON(parseSchema(file.Get("answer"))))
		}
		calls := entry.Get("calls").Array()
		text, isValid := c.renderTurn(entry.Get("text").Str, calls), entry.Get("accept").Bool()
		if len(calls) > 1 && (name == "harmony" || name == "llama3") {
			isValid = false // these formats allow one call per turn
		}
		if reasoning := entry.Get("reasoning"); reasoning.Exists() && c.Reasoning.Close == "" {
			continue
		} else if reasoning.Exists() && text == c.renderTurn("", nil) {
			rules.Stage, text = family.InReasoning, reasoning.Str
		} else if reasoning.Exists() {
			rules.Stage, text = family.InReasoning, reasoning.Str+c.Reasoning.Close+text
		}
		tokens := append(c.tokenizer.Encode(c.tokenizer.Split(text)...), c.EndTokens()[0])
		c.cases = append(c.cases, grammarCase{text, c.BuildGrammar(rules), tokens, isValid})
	}
	return c
}

// renderTurn renders text, or calls if there are any. Each call is a pair of a tool name and arguments.
func (c *grammarCorpus) renderTurn(text string, calls []gjson.Result) string {
	if c.Name == "harmony" && len(calls) == 0 {
		return "<|channel|>final<|message|>" + text
	} else if len(calls) == 0 {
		return text
	}
	var renderedCalls []string
	for _, call := range calls {
		name, arguments := call.Get("0").Str, c.renderArguments(call.Get("1"))
		switch c.Name {
		case "harmony":
			renderedCalls = append(renderedCalls, "<|channel|>commentary to=functions."+name+" <|constrain|>json<|message|>"+arguments)
		case "llama3":
			renderedCalls = append(renderedCalls, `{"name": "`+name+`", "parameters": `+arguments+"}")
		default:
			renderedCalls = append(renderedCalls, c.Call.Open+name+c.AfterName+arguments+c.Call.Close)
		}
	}
	return c.Section.Open + strings.Join(renderedCalls, c.Separator) + c.Section.Close
}

var taggedArgumentFormats = map[string]string{
	"qwen3.5":       "<parameter=KEY>\nVALUE\n</parameter>\n",
	"glm":           "<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>",
	"deepseek-v4":   `<｜DSML｜parameter name="KEY" string="FLAG">VALUE</｜DSML｜parameter>` + "\n",
	"deepseek-v4.1": `<｜DSML｜ parameter name="KEY" string="FLAG">VALUE</｜DSML｜ parameter>` + "\n",
}

func (c *grammarCorpus) renderArguments(object gjson.Result) (text string) {
	if c.Name == "gemma4" {
		return renderGemmaValue(object)
	} else if taggedArgumentFormats[c.Name] == "" {
		return object.Raw
	}
	pair := taggedArgumentFormats[c.Name]
	if c.Name == "glm" && c.AfterName == "\n" { // GLM-4.5 and 4.6
		pair = strings.Replace(pair, "><", ">\n<", 1) + "\n"
	}
	for key, value := range object.ForEach {
		replacer := strings.NewReplacer("KEY", key.Str, "FLAG", "false", "VALUE", value.Raw)
		if value.Type == gjson.String {
			replacer = strings.NewReplacer("KEY", key.Str, "FLAG", "true", "VALUE", value.Str)
		}
		text += replacer.Replace(pair)
	}
	return text
}

func renderGemmaValue(value gjson.Result) string {
	if value.Type == gjson.String {
		return `<|"|>` + value.Str + `<|"|>`
	} else if value.Type != gjson.JSON {
		return value.Raw
	}
	var members []string
	for key, member := range value.ForEach {
		members = append(members, strings.TrimPrefix(key.Str+":", ":")+renderGemmaValue(member))
	}
	return value.Raw[:1] + strings.Join(members, ",") + value.Raw[len(value.Raw)-1:]
}

func (c *grammarCorpus) verifyCases(t *testing.T, matcherName string, isAccepted func(i int, testCase grammarCase) bool) {
	t.Helper()
	for i, testCase := range c.cases {
		if isAccepted(i, testCase) != testCase.isValid {
			t.Errorf("%s, %s: accepted is %t for %q, expected %t", c.Name, matcherName, !testCase.isValid, testCase.text, testCase.isValid)
		}
	}
	t.Logf("%s, %s: %d turns", c.Name, matcherName, len(c.cases))
}

func TestGBNFOnLlamaServer(t *testing.T) {
	for _, format := range family.Formats {
		t.Run(format.Name, func(t *testing.T) {
			c := newGrammarCorpus(t, format)
			vocab := mask.NewVocab(c.tokenizer, c.EndTokens())
			c.verifyCases(t, "llamada mask", func(_ int, testCase grammarCase) bool {
				matcher := vocab.NewMatcher(testCase.tree)
				return !slices.ContainsFunc(testCase.tokens, func(id token.ID) bool { return matcher.Accept(id) != nil })
			})
			url, _ := startLlamaServer(t, writeEchoModel(t, c.vocabulary, echoTemplate))
			pool := replica.New(t.Context(), replica.Options{URLs: []string{url}, StallTimeout: time.Minute, Log: slog.Default()})
			echoEngine := &remote.Engine{Kind: remote.LlamaServer, Replicas: pool, Tokenizer: c.tokenizer, EndTokens: c.EndTokens()}
			c.verifyCases(t, "llama-server", func(_ int, testCase grammarCase) bool {
				prompt := slices.Concat(testCase.tokens, slices.Repeat([]token.ID{'.'}, echoPromptTokens-len(testCase.tokens)))
				var outputTokens []token.ID
				for chunk, err := range echoEngine.Generate(t.Context(),
					engine.Request{Prompt: prompt, Grammar: testCase.tree, MaxTokens: len(testCase.tokens) + 1}) {
					outputTokens = append(outputTokens, testutil.Must(chunk, err).Tokens...)
					if chunk.FinishReason == engine.FinishEndOfTurn {
						return slices.Equal(outputTokens, testCase.tokens[:len(testCase.tokens)-1])
					}
				}
				return false
			})
		})
	}
}

func TestStructuralTagsOnXGrammar(t *testing.T) {
	interpreter := installEnginePackages(t)
	var corpora []*grammarCorpus
	var input []map[string]any
	for _, format := range family.Formats {
		c := newGrammarCorpus(t, format)
		var pieces []string
		for id := range token.ID(c.tokenizer.VocabSize()) {
			pieces = append(pieces, hex.EncodeToString([]byte(c.tokenizer.Piece(id).Text)))
		}
		var cases []map[string]any
		for _, testCase := range c.cases {
			tag := testutil.Must(bnf.StructuralTag.Export(remote.AllowEndTokens(testCase.tree, c.EndTokens())))
			cases = append(cases, map[string]any{"tag": tag, "tokens": testCase.tokens})
		}
		corpora, input = append(corpora, c), append(input, map[string]any{"pieces": pieces, "ends": c.EndTokens(), "cases": cases})
	}
	verdicts := gjson.ParseBytes(runCommand(t, testutil.Must(json.Marshal(input)), interpreter, "engines/structural_tags.py")).Array()
	for n, c := range corpora {
		c.verifyCases(t, "xgrammar", func(i int, _ grammarCase) bool { return verdicts[n].Array()[i].Bool() })
	}
}
