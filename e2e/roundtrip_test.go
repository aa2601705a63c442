//go:build e2e

package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

var roundTripTools = []llamada.Tool{
	{Name: "ping", Parameters: []byte(`{"type": "object", "properties": {}}`)},
	{Name: "ping.all-2", Parameters: []byte(`{"type": "object", "$defs": {"id": {"type": "integer"}},
		"required": ["text", "id"], "properties": {
		"text": {"type": "string"}, "id": {"$ref": "#/$defs/id"}, "ratio": {"type": ["number", "null"]}, "on": {"type": "boolean"},
		"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "side": {"enum": ["1", "true", " left"]},
		"rows": {"type": "array", "items": {"type": "object", "properties": {"a b": {"type": "string"}, "n": {"type": "array"}}}}}}`)},
}

// A turnGenerator generates random tool calls that are hard to parse.
type turnGenerator struct {
	*rand.Rand
	fragments []string
}

func (g turnGenerator) pickOption(options ...string) string { return options[g.IntN(len(options))] }

func (g turnGenerator) generateJSONString() string {
	var text string
	for range g.IntN(4) {
		text += g.pickOption(g.fragments...)
	}
	quoted, _ := json.Marshal(text, jsontext.EscapeForHTML(true))
	return string(quoted)
}

func (g turnGenerator) generateCall() llamada.Part {
	if g.IntN(5) == 0 {
		return llamada.Part{Kind: llamada.PartCall, Tool: "ping", Text: "{}"}
	}
	members := []string{`"text": ` + g.generateJSONString(), `"id": ` + g.pickOption("0", "-7", "123456789012345678901234567890")}
	for _, optional := range []string{
		`"ratio": ` + g.pickOption("null", "2.50", "20.0", "1e-7"), `"on": ` + g.pickOption("true", "false"), `"side": ` +
			g.pickOption(`"1"`, `"true"`, `" left"`),
		`"note": ` + g.pickOption("null", `"27001"`, `"null "`, `"nul"`, `"[1]"`, `""`),
		`"rows": ` + g.pickOption("[]", "[{}]",
			`[{"a b": `+g.generateJSONString()+`}, {"n": [true, null, 1.0, {"k": `+g.generateJSONString()+`}]}]`),
	} {
		if g.IntN(2) == 0 {
			members = append(members, optional)
		}
	}
	g.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return llamada.Part{Kind: llamada.PartCall, Tool: "ping.all-2", Text: "{" + strings.Join(members, ", ") + "}"}
}

// The model's chat template renders a turn, the token mask must accept it, and the parser must return it for every split of the stream.
func TestRenderedCallsRoundTrip(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(largeModels)) {
		t.Run(name, func(t *testing.T) {
			model := loadLargeModel(t, name)
			f, rules := model.Family, family.Rules{HasTools: true, MaxCalls: 3}
			for _, tool := range roundTripTools {
				arguments := testutil.Must(f.BuildArgumentGrammar(testutil.Must(schema.Parse(tool.Parameters))))
				rules.CallableTools = append(rules.CallableTools, family.CallableTool{Name: tool.Name, Arguments: arguments})
			}
			vocab := mask.NewVocab(model.Tokenizer, f.EndTokens())
			for seed := range uint64(25) {
				parts := generateTurn(f, seed)
				var turn []token.Piece
				turn, rules.Stage = renderAssistantTurn(t, f, model.Tokenizer, parts)
				matcher, allowed := vocab.NewMatcher(f.BuildGrammar(rules)), vocab.NewBits()
				for _, id := range append(model.Tokenizer.Encode(turn...), f.EndTokens()[0]) {
					if matcher.ComputeMask(allowed) != nil || !allowed.Has(id) || matcher.Accept(id) != nil {
						t.Fatalf("the mask rejects %q in %+v", model.Tokenizer.Piece(id).Text, turn)
					}
				}
				expected := canonicalizeParts(t, parts)
				for pieces := range generateSplits(turn) {
					if actual := canonicalizeParts(t, parseTurn(t, f, rules, pieces)); !reflect.DeepEqual(actual, expected) {
						t.Fatalf("parsing %+v\n     got %q\nexpected %q", pieces, actual, expected)
					}
				}
			}
		})
	}
}

// In each non-JSON argument format, every test value of a real schema that the mask accepts must parse to a valid value. The mask must
// also accept more than 90% of the values that the JSON mask accepts.
func TestRealSchemasInEachArgumentFormat(t *testing.T) {
	records := loadRealSchemas(t)
	for _, name := range []string{"qwen3.5", "deepseek-v4", "gemma-4"} {
		t.Run(name, func(t *testing.T) {
			model := loadLargeModel(t, name)
			f, vocab := model.Family, mask.NewVocab(model.Tokenizer, model.Family.EndTokens())
			isAccepted := func(tree *grammar.Tree, pieces ...token.Piece) bool {
				matcher := vocab.NewMatcher(tree)
				ids := append(model.Tokenizer.Encode(pieces...), f.EndTokens()[0])
				return !slices.ContainsFunc(ids, func(id token.ID) bool { return matcher.Accept(id) != nil })
			}
			var schemaCount, unenforcedCount, valueCount, acceptedCount int
			for _, record := range records {
				parsed, err := schema.Parse([]byte(record.Get("schema").Raw))
				if err != nil || parsed.Check() != nil {
					continue
				}
				jsonGrammar, err := grammar.JSONObject(parsed)
				if err != nil {
					continue
				}
				arguments := testutil.Must(f.BuildArgumentGrammar(parsed))
				schemaCount++
				if len(arguments.UnenforcedKeywords()) > 0 {
					unenforcedCount++
				}
				for _, value := range record.Get("tests.#.data").Array() {
					if !value.IsObject() {
						continue
					}
					rules := family.Rules{MaxCalls: 1, CallableTools: []family.CallableTool{{Name: "f", Arguments: arguments}}}
					var turn []token.Piece
					turn, rules.Stage = renderAssistantTurn(t, f, model.Tokenizer, []llamada.Part{
						{Kind: llamada.PartReasoning, Text: "So."}, {Kind: llamada.PartCall, Tool: "f", Text: value.Raw},
					})
					isTurnAccepted := isAccepted(f.BuildGrammar(rules), turn...)
					if isTurnAccepted && len(arguments.UnenforcedKeywords()) == 0 {
						if parsedValue := parseTurn(t, f, rules, turn)[1].Text; parsed.Validate([]byte(parsedValue)) != nil {
							t.Errorf("%s: the parsed value %.300s violates the schema", record.Get("name"), parsedValue)
						}
					}
					if isAccepted(jsonGrammar, token.Piece{Text: value.Raw}) {
						valueCount++
						if isTurnAccepted {
							acceptedCount++
						}
					}
				}
			}
			t.Logf("%d of %d schemas have unenforced keywords; %d of %d values are accepted",
				unenforcedCount, schemaCount, acceptedCount, valueCount)
			if acceptedCount <= valueCount*9/10 {
				t.Errorf("%d values are accepted, expected more than %d", acceptedCount, valueCount*9/10)
			}
		})
	}
}

// generateTurn returns a random assistant turn with the kinds of parts that family f renders in a history.
func generateTurn(f *family.Family, seed uint64) (parts []llamada.Part) {
	generator := turnGenerator{rand.New(rand.NewPCG(seed, 0)), []string{
		" ", "\n", "\t\t", "word", "ñ🌊", "123", "null", "True", `{"a": [`, "}", `"`, `\`, "&amp;", "```",
		"<", "</parameter", "x</parameter>",
		"</tool_call>", "</think>", "<|end|>", "<|im_end|>", "[ARGS]", `<|"`, "</arg_", "</｜DSML｜",
	}}
	if f.SupportsReasoning && f.Name != "deepseek-r1" {
		parts = append(parts, llamada.Part{Kind: llamada.PartReasoning, Text: "Hm, {a} < b.\n\nSo."})
	}
	if generator.IntN(2) == 0 && f.Name != "llama3" {
		parts = append(parts, llamada.Part{Kind: llamada.PartText, Text: "On it <now>,\nseñor."})
	}
	callCount := 1 + generator.IntN(3)
	if f.Name == "llama3" || f.Name == "harmony" {
		callCount = 1
	}
	for range callCount {
		parts = append(parts, generator.generateCall())
	}
	return parts
}

// renderAssistantTurn returns the pieces that an assistant turn with parts appends to its prompt, and the stage at which the turn starts.
func renderAssistantTurn(t *testing.T, f *family.Family, tokenizer *token.Tokenizer, parts []llamada.Part) ([]token.Piece, family.Stage) {
	t.Helper()
	request := &llamada.Request{Tools: roundTripTools, Effort: llamada.EffortHigh, Messages: []llamada.Message{
		{Role: llamada.RoleUser, Parts: []llamada.Part{{Kind: llamada.PartText, Text: "Go."}}},
	}}
	prompt, stage, err := f.Render(request, promptDate)
	requireNoError(t, err)
	answer, results := llamada.Message{Role: llamada.RoleAssistant, Parts: parts}, llamada.Message{Role: llamada.RoleTool}
	for _, call := range answer.Calls() {
		results.Parts = append(results.Parts, llamada.Part{Kind: llamada.PartResult, Tool: call.Tool, Text: "Done."})
	}
	request.Messages = append(request.Messages, answer, results)
	history, _, err := f.Render(request, promptDate)
	lastIndex := len(prompt) - 1
	if err != nil || !slices.Equal(history[:lastIndex], prompt[:lastIndex]) ||
		!strings.HasPrefix(history[lastIndex].Text, prompt[lastIndex].Text) {
		t.Fatalf("error %v; expected %+v\nto be a prefix of %+v", err, prompt, history)
	}
	turn := history[lastIndex:]
	turn[0] = token.Piece{Text: turn[0].Text[len(prompt[lastIndex].Text):]}
	return turn[:slices.IndexFunc(turn, func(piece token.Piece) bool {
		id, _ := tokenizer.LookupControl(piece.Text)
		return piece.IsControl && slices.Contains(f.EndTokens(), id)
	})], stage
}

// generateSplits yields pieces split in two at every byte offset, and finally split into single bytes.
func generateSplits(pieces []token.Piece) func(func([]token.Piece) bool) {
	return func(yield func([]token.Piece) bool) {
		var bytewise []token.Piece
		for i, piece := range pieces {
			if piece.IsControl {
				bytewise = append(bytewise, piece)
				continue
			}
			for index := range len(piece.Text) {
				bytewise = append(bytewise, token.Piece{Text: piece.Text[index : index+1]})
				if !yield(slices.Concat(pieces[:i], []token.Piece{{Text: piece.Text[:index]}, {Text: piece.Text[index:]}}, pieces[i+1:])) {
					return
				}
			}
		}
		yield(bytewise)
	}
}

// parseTurn assembles parts from the open and delta events only, as a streaming client does.
func parseTurn(t *testing.T, f *family.Family, rules family.Rules, pieces []token.Piece) (parts []llamada.Part) {
	t.Helper()
	readPiece := func() (piece token.Piece, err error) {
		if len(pieces) == 0 {
			return piece, io.EOF
		}
		piece, pieces = pieces[0], pieces[1:]
		return piece, nil
	}
	for event, err := range f.NewParser(rules, readPiece).Parts {
		switch {
		case err != nil || event.Part.Incomplete:
			t.Fatalf("%v after %+v", err, parts)
		case event.Kind == llamada.EventOpen:
			parts = append(parts, event.Part)
		case event.Kind == llamada.EventDelta:
			parts[len(parts)-1].Text += event.Part.Text
		}
	}
	return parts
}

// canonicalizeParts formats parts for comparison. Argument keys are sorted, and number literals are preserved.
func canonicalizeParts(t *testing.T, parts []llamada.Part) (texts []string) {
	t.Helper()
	for _, part := range parts {
		if part.Kind == llamada.PartCall {
			arguments := jsontext.Value(part.Text)
			if err := arguments.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)); err != nil {
				t.Fatalf("the arguments %s are not valid JSON: %v", part.Text, err)
			}
			part.Text = string(arguments)
		}
		texts = append(texts, string(part.Kind)+" "+part.Tool+" "+part.Text)
	}
	return texts
}
