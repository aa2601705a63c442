package draft

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var tools = []struct{ name, description, properties, required string }{
	{"get_weather", "The forecast for a city.",
		`"city": {"type": "string"}, "days": {"type": "integer"}, "unit": {"enum": ["celsius", "fahrenheit"]}`, `"city", "days"`},
	{"get_area", "Measures a rectangle.", `"width": {"type": "number"}, "height": {"type": "number"}`, `"width", "height"`},
	{"add_up", "Sums numbers.", `"terms": {"type": "array", "items": {"type": "number"}}`, `"terms"`},
	{"book_table", "Reserves a restaurant.", `"guests": {"type": "integer", "default": 2},
		"area": {"type": "string", "description": "Such as 'patio'."}, "meal": {"type": "string", "examples": ["lunch"]}`,
		`"guests", "area", "meal"`},
	{"log", "", `"entry": {}`, ``},
}

// A fixture is a family's vocabulary and its grammar for calls of the tools.
type fixture struct {
	vocab *mask.Vocab
	tree  *grammar.Tree
}

func newFixture(format *family.Format, stage family.Stage) fixture {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: format.Name})))
	modelFamily := family.New(format, tokenizer, nil)
	rules := family.Rules{Stage: stage, HasTools: true, MustCall: stage == family.AtAnswer, MaxCalls: 2}
	for _, tool := range tools {
		source := `{"type": "object", "properties": {` + tool.properties + `}, "required": [` + tool.required + `]}`
		arguments := testutil.Must(modelFamily.BuildArgumentGrammar(testutil.Must(schema.Parse([]byte(source)))))
		callable := family.CallableTool{Name: tool.name, Description: tool.description, Arguments: arguments}
		rules.CallableTools = append(rules.CallableTools, callable)
	}
	endToken, _ := tokenizer.LookupControl("<|im_end|>")
	return fixture{mask.NewVocab(tokenizer, []token.ID{endToken}), modelFamily.BuildGrammar(rules)}
}

func (f fixture) encodeText(text string) []token.ID {
	return f.vocab.Tokenizer().Encode(f.vocab.Tokenizer().Split(text)...)
}

func (f fixture) encodePrompt(system, question string) []token.ID {
	return f.encodeText("<|im_start|>system\n" + system + "<|im_end|>\n" +
		"<|im_start|>user\n" + question + "<|im_end|>\n<|im_start|>assistant\n")
}

func (f fixture) newState(prompt []token.ID) *State {
	return new(NewState(f.vocab, prompt, f.vocab.NewMatcher(f.tree)))
}

func appendTokens(s *State, tokens ...token.ID) {
	matcher := s.matcher.Clone()
	for _, id := range tokens {
		testutil.Must(0, matcher.Accept(id))
	}
	s.Append(tokens, matcher)
}

// predictOutput follows the best proposals until one has a probability below 0.2.
func predictOutput(s *State) (output string) {
	for range 300 {
		tokens := s.matcher.ForcedTokens()
		if len(tokens) == 0 {
			id, probability := new(AcceptanceModel).SelectBest(s.Propose())
			if probability < 0.2 {
				break
			}
			tokens = []token.ID{id}
		}
		appendTokens(s, tokens...)
		for _, id := range tokens {
			output += s.vocab.Tokenizer().Piece(id).Text
		}
	}
	return output
}

func TestSimpleCallsArePredictedEntirely(t *testing.T) {
	f := newFixture(family.Generic, family.AtAnswer)
	for question, calls := range map[string]string{
		"The weather in San Juan for 10 days, in fahrenheit?": `{"name": "get_weather", "arguments": ` +
			`{"city": "San Juan", "days": 10, "unit": "fahrenheit"}}`,
		"How large is a rectangle of height 2.5 and width 1,200?": `{"name": "get_area", "arguments": {"width": 1200, "height": 2.5}}`,
		"Sum the terms 4, -17 and 9.":                             `{"name": "add_up", "arguments": {"terms": [4, -17, 9]}}`,
		"A rectangle is 3 by 4, another 5 by 6.": `{"name": "get_area", "arguments": {"width": 3, "height": 4}}, ` +
			`{"name": "get_area", "arguments": {"width": 5, "height": 6}}`,
		"Find a restaurant.": `{"name": "book_table", "arguments": {"guests": 2, "area": "patio", "meal": "lunch"}}`,
	} {
		expected := "<tool_call>[" + calls + "]</tool_call>"
		if actual := predictOutput(f.newState(f.encodePrompt("", question))); actual != expected {
			t.Errorf("%s\ngot      %s\nexpected %s", question, actual, expected)
		}
	}
}

func TestValuesAreRecordedInEveryNotation(t *testing.T) {
	expected := []string{nameKey + "=get_weather", `city=a"b`, "days=12", "unit=celsius", nameKey + "=log", "x=true", "x=y"}
	for format, output := range map[*family.Format]string{
		family.Mistral: `[TOOL_CALLS]get_weather[ARGS]{"city": "a\"b", "days": 12, "unit": "celsius"}` +
			`[TOOL_CALLS]log[ARGS]{"entry": {"x": [true, "y"]}}`,
		family.Qwen35: "<tool_call>\n<function=get_weather>\n<parameter=city>\na\"b\n</parameter>\n<parameter=days>\n12\n</parameter>\n" +
			"<parameter=unit>\ncelsius\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=log>",
		family.Gemma4: `<|tool_call>call:get_weather{city:<|"|>a"b<|"|>,days:12,unit:<|"|>celsius<|"|>}<tool_call|><|tool_call>call:log{`,
	} {
		f := newFixture(format, family.AtAnswer)
		s := f.newState(nil)
		appendTokens(s, f.encodeText(output)...)
		var actual []string
		for _, value := range s.values {
			actual = append(actual, value.key+"="+value.text)
		}
		expectedCount := 5
		if format == family.Mistral {
			expectedCount = len(expected)
		}
		if !slices.Equal(actual, expected[:expectedCount]) {
			t.Errorf("%s: got %q, expected %q", format.Name, actual, expected[:expectedCount])
		}
	}
}

func TestLastTurnIsFoundInAnyTemplate(t *testing.T) {
	f := newFixture(family.Mistral, family.AtAnswer)
	for _, prompt := range []string{
		"<|im_start|>system\nTools<|im_end|><|im_start|>To Oslo<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
		"<s>[AVAILABLE_TOOLS]{Tools}[/AVAILABLE_TOOLS][INST]To Oslo[/INST]",
		"<s>Tools<|im_end|>To Oslo<s>[THINK]",
		"<|im_start|>user\n{\n    \"name\": \"Tool\"\n}\n\nTo Oslo<|im_end|><|im_start|>assistant",
	} {
		if actual := strings.TrimSpace(f.newState(f.encodeText(prompt)).turn); actual != "To Oslo" {
			t.Errorf("%q: got %q, expected %q", prompt, actual, "To Oslo")
		}
	}
}

func TestCandidateValuesAreFoundAndNormalized(t *testing.T) {
	const turn = `Send Ana Ruiz's 'big box' (A-1042, 5kg) to a.b@c.org by 2027-03-09. Pay 1,250.50 or -3% of two million on 1st May 2027.`
	var actual []string
	for _, c := range findCandidateValues(turn) {
		actual = append(actual, strings.TrimSuffix(c.text+"="+c.normalized, "="))
	}
	expected := []string{
		"Ana Ruiz", "big box", "A-1042", "5", "a.b@c.org", "2027-03-09", "1250.50", "-3=-0.03", "2=2000000", "1st May 2027=2027-05-01",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestIndexFindsOldMatchThatEndsInFrequentNgram(t *testing.T) {
	formatLine := func(i int) string { return fmt.Sprintf("%012x is next:\n        ", uint64(i)*0x9e3779b97f4a7c15>>16) }
	var text []byte
	for i := range 2000 {
		text = append(text, formatLine(i)...)
	}
	var index ngramIndex
	for line := 1; line < 2000; line += 37 {
		pattern := formatLine(line)
		expected := ngramMatch{strings.Index(string(text), pattern) + len(pattern), len(pattern)}
		if actual := index.findLongestMatch(text, []byte(pattern)); actual != expected {
			t.Errorf("%q: got %+v, expected %+v", pattern, actual, expected)
		}
	}
}

func TestAcceptanceModelLearnsHitRates(t *testing.T) {
	model, proposals := new(AcceptanceModel), []Proposal{{1, []feature{{"overrated", 20}}}, {2, []feature{{"underrated", 0.2}}}}
	for i := range 500 {
		model.Update(proposals, []token.ID{2, 2, 1, 2, 3}[i%5])
	}
	if id, probability := model.SelectBest(proposals); id != 2 || probability < 0.5 || probability > 0.7 {
		t.Errorf("got token %d at %.2f, expected 2 at 0.6", id, probability)
	}
}

// checkProposals returns the proposals, and fails the test if the grammar rejects one.
func checkProposals(t *testing.T, s *State) []Proposal {
	proposals := s.Propose()
	for _, proposal := range proposals {
		if !s.matcher.Allows(proposal.id) {
			t.Fatalf("after %q, token %d is proposed, expected an allowed one", s.text, proposal.id)
		}
	}
	return proposals
}

// The decode loop recovers from a panic in the drafter, and so would lose its drafts unnoticed.
func TestProposalsAreAllowedOnRandomWalks(t *testing.T) {
	for _, format := range family.Formats {
		f, random := newFixture(format, family.BeforeReasoning), rand.New(rand.NewPCG(1, 1))
		prompt := f.encodePrompt("", "Log 'a \\ b' and \"É\" for 5% of İstanbul.")
		for range 12 {
			s := f.newState(prompt)
			for step := 0; step < 80 && !s.matcher.MustEnd(); step++ {
				id := token.ID(random.IntN(f.vocab.Size()))
				if proposals := checkProposals(t, s); len(proposals) > 0 && random.IntN(4) > 0 {
					id = proposals[random.IntN(len(proposals))].id
				}
				for f.vocab.IsEnd(id) || !s.matcher.Allows(id) {
					id = (id + 1) % token.ID(f.vocab.Size())
				}
				appendTokens(s, id)
			}
		}
	}
}

func FuzzProposals(f *testing.F) {
	f.Add("It's 5% of 'É', İstanbul \xff", `{"a": [1, "x\"y", {"b": true}], "a": "İs"}`)
	f.Add("", `[[], {}, ["", -1e3]]`)
	f.Add("a\\nb", "<tool_call>\n<function=log>\n<parameter=entry>\na\nb\n</parameter>\n")
	calls := newFixture(family.Qwen35, family.BeforeReasoning)
	anyJSON := testutil.Must(grammar.JSON(testutil.Must(schema.Parse([]byte(`{}`)))))
	trees := []*grammar.Tree{calls.tree, anyJSON, grammar.Text(), testutil.Must(grammar.Regex(`[ -~]*`))}
	f.Fuzz(func(t *testing.T, prompt, output string) {
		for _, tree := range trees {
			s := fixture{calls.vocab, tree}.newState(calls.vocab.Tokenizer().EncodeContinuation(prompt))
			for _, id := range calls.encodeText(output) {
				checkProposals(t, s)
				if !s.matcher.Allows(id) || calls.vocab.IsEnd(id) {
					break
				}
				appendTokens(s, id)
			}
		}
	})
}

// BenchmarkCall measures NewState and the drafts of a short turn, with the matcher's work on them.
func BenchmarkCall(b *testing.B) {
	for _, format := range []*family.Format{family.Qwen3, family.Qwen35, family.Gemma4} {
		f := newFixture(format, family.AtAnswer)
		for _, promptLength := range []int{400, 100_000} {
			var system strings.Builder
			for i := range promptLength / 10 {
				fmt.Fprintf(&system, "Rule %d applies to the tool.\n", i)
			}
			prompt := f.encodePrompt(system.String(), "Get the weather in San Juan for 10 days, in fahrenheit.")
			prompt = prompt[len(prompt)-promptLength:]
			b.Run(fmt.Sprintf("%s/%d", format.Name, promptLength), func(b *testing.B) {
				var output string
				for b.Loop() {
					output = predictOutput(f.newState(prompt))
				}
				b.ReportMetric(float64(len(f.encodeText(output))), "tokens/op")
			})
		}
	}
}
