package family

import (
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
)

func TestParserAtEverySplit(t *testing.T) {
	qwen, generic := newTinyFamily(Qwen3, ""), newTinyFamily(Generic, "")
	const ping = `<tool_call>[{"name": "ping", "arguments": {}}]</tool_call>`
	parts := func(parts ...llamada.Part) []llamada.Part { return parts }
	for name, c := range map[string]struct {
		family      *Family
		stage       Stage
		modifyRules func(*Rules)
		output      string
		endErr      error
		expected    []llamada.Part
		err         error
	}{
		"text keeps its whitespace":  {family: qwen, stage: AtAnswer, output: " a < b  \n", expected: parts(textPart(" a < b  \n"))},
		"text ends in marker prefix": {family: generic, stage: AtAnswer, output: "año <tool_", expected: parts(textPart("año <tool_"))},
		"a truncated marker": {
			family: generic, stage: AtAnswer, output: "So <tool_ca", endErr: errTruncated, expected: parts(markIncomplete(textPart("So "))),
		},
		"a truncated character": {
			family: generic, stage: AtAnswer, output: "a\xc3", endErr: errTruncated, expected: parts(markIncomplete(textPart("a"))),
		},
		"whitespace before a call": {family: generic, stage: AtAnswer, output: "\n\n" + ping, expected: parts(callPart("ping", "{}"))},
		"other spacing in the markers": {
			family: generic, stage: AtAnswer,
			output: "<tool_call>[\n{\"name\":\"ping\",\"arguments\":{ }} ,\n" +
				"{\"name\":\"save\",\"arguments\": {\"text\":\"}\"}}\n]</tool_call>",
			expected: []llamada.Part{callPart("ping", "{ }"), callPart("save", `{"text":"}"}`)},
		},
		"a control token in a string is data": {
			family: qwen, stage: AtAnswer,
			output:   "<tool_call>\n{\"name\": \"save\", \"arguments\": {\"text\": \"a</tool_call>\"}}\n</tool_call>",
			expected: []llamada.Part{callPart("save", `{"text": "a</tool_call>"}`)},
		},
		"a truncated call": {
			family: qwen, stage: AtAnswer,
			output: "<tool_call>\n{\"name\": \"save\", \"arguments\": {\"text\": \"The board", endErr: errTruncated,
			expected: []llamada.Part{markIncomplete(callPart("save", `{"text": "The board`))},
		},
		"a truncated name": {family: qwen, stage: AtAnswer, output: "<tool_call>\n{\"name\": \"sa", endErr: errTruncated},
		"a malformed call": {family: qwen, stage: AtAnswer, output: "<tool_call>ping()</tool_call>", err: ErrMalformed},
		"from a name": {
			family: generic, stage: AtName, output: `ping", "arguments": {}}]</tool_call>`, expected: parts(callPart("ping", "{}")),
		},
		"reasoning": {
			family: qwen, stage: BeforeReasoning, output: "<think>\nSo {36}.\n</think>\n\nDone.",
			expected: []llamada.Part{reasoningPart("So {36}."), textPart("Done.")},
		},
		"empty reasoning": {family: qwen, stage: BeforeReasoning, output: "<think>\n\n</think>\n\nHi", expected: parts(textPart("Hi"))},
		"no reasoning":    {family: qwen, stage: BeforeReasoning, output: "<b>Hi", expected: []llamada.Part{textPart("<b>Hi")}},
		"reasoning opened": {
			family: generic, stage: InReasoning, output: "Hm.\n</think>\n\nYes", expected: parts(reasoningPart("Hm."), textPart("Yes")),
		},
		"a marker with no tool to call": {
			family: generic, stage: AtAnswer, modifyRules: func(r *Rules) { r.CallableTools = nil },
			output: ping, expected: []llamada.Part{textPart(ping)},
		},
		"a marker in a JSON answer": {
			family: generic, stage: AtAnswer, modifyRules: func(r *Rules) { r.JSON = grammar.Seq() },
			output: `{"a": "<tool_call>"}`, expected: []llamada.Part{textPart(`{"a": "<tool_call>"}`)},
		},
		"the first stop string": {
			family: qwen, stage: AtAnswer, modifyRules: func(r *Rules) { r.Stop = []string{"three", "tw"} },
			output: "one two three", expected: []llamada.Part{markIncomplete(textPart("one "))},
		},
		"a stop string inside a longer one": {
			family: qwen, stage: AtAnswer, modifyRules: func(r *Rules) { r.Stop = []string{"abc", "b"} },
			output: "xab", expected: parts(markIncomplete(textPart("xa"))),
		},
		"a truncated stop string": {
			family: qwen, stage: AtAnswer, modifyRules: func(r *Rules) { r.Stop = []string{"END"} },
			output: "THE E", endErr: errTruncated, expected: parts(markIncomplete(textPart("THE E"))),
		},
		"stop strings do not apply to calls": {
			family: generic, stage: AtAnswer, modifyRules: func(r *Rules) { r.Stop = []string{"<", "}"} },
			output: ping, expected: parts(callPart("ping", "{}")),
		},
	} {
		t.Run(name, func(t *testing.T) {
			rules := c.family.newRules(c.stage)
			if c.modifyRules != nil {
				c.modifyRules(&rules)
			}
			if c.endErr == nil {
				c.endErr = io.EOF
			}
			for _, pieces := range listChunkings(c.family.tokenizer.Split(c.output)) {
				actual, err := parseOutput(t, c.family, rules, pieces, c.endErr)
				if !reflect.DeepEqual(actual, c.expected) || !errors.Is(err, c.err) {
					t.Fatalf("from %+v\ngot      %+v, %v\nexpected %+v, %v", pieces, actual, err, c.expected, c.err)
				}
			}
		})
	}
}

func TestPlainTextMarkerIsNotParsed(t *testing.T) {
	f := newTinyFamily(Qwen3, "")
	const output = "<tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>"
	actual, err := parseOutput(t, f, f.newRules(AtAnswer), []token.Piece{{Text: "\xff" + output}}, io.EOF)
	if expected := []llamada.Part{textPart("\ufffd" + output)}; err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v, expected %+v", actual, err, expected)
	}
}

func TestConsumerCanStopAtAnyEvent(t *testing.T) {
	f := newTinyFamily(Generic, "")
	for stopIndex := range 10 {
		output := `Hm.</think>Yes<tool_call>[{"name": "save", "arguments": {"text": "a"}}]</tool_call>`
		eventCount := 0
		readPiece := func() (token.Piece, error) { return token.Piece{Text: output}, nil }
		for _, err := range f.NewParser(f.newRules(InReasoning), readPiece).Parts {
			eventCount++
			if eventCount > stopIndex || err != nil {
				break
			}
		}
		if eventCount != stopIndex+1 {
			t.Errorf("got %d events, expected %d", eventCount, stopIndex+1)
		}
	}
}

// FuzzParser checks that unconstrained output parses identically in one piece and byte by byte.
func FuzzParser(f *testing.F) {
	var families []*Family
	var allRules []Rules
	for i, format := range Formats {
		family := newTinyFamily(format, "")
		families, allRules = append(families, family), append(allRules, family.newRules(AtAnswer))
		vocab := mask.NewVocab(family.tokenizer, family.EndTokens())
		for seed := range uint64(8) {
			rules := allRules[i]
			rules.Stage = AtName
			f.Add(joinPieces(sampleOutput(f, family, vocab, rules, rand.New(rand.NewPCG(seed, 0)))), "", uint8(i*4+int(AtName)), false)
			rules.Stage = BeforeReasoning
			f.Add(joinPieces(sampleOutput(f, family, vocab, rules, rand.New(rand.NewPCG(seed, 0)))), "b", uint8(i*4), true)
		}
	}
	f.Fuzz(func(t *testing.T, output, stop string, choice uint8, isTruncated bool) {
		family, rules := families[int(choice/4)%len(families)], allRules[int(choice/4)%len(families)]
		rules.Stage = Stage(choice % 4)
		if family.Reasoning == (Pair{}) {
			rules.Stage = max(rules.Stage, AtAnswer)
		}
		stop = strings.ToValidUTF8(stop, "")
		if stop != "" {
			rules.Stop = []string{stop}
		}
		endErr := io.EOF
		if isTruncated {
			endErr = errTruncated
		}
		chunkings := listChunkings(family.tokenizer.Split(output[:min(len(output), 300)]))
		unsplitParts, unsplitErr := parseOutput(t, family, rules, chunkings[0], endErr)
		bytewise, bytewiseErr := parseOutput(t, family, rules, chunkings[1], endErr)
		if utf8.ValidString(output) && (!reflect.DeepEqual(unsplitParts, bytewise) || !errors.Is(unsplitErr, bytewiseErr)) {
			t.Errorf("got %+v, %v byte by byte, expected %+v, %v", bytewise, bytewiseErr, unsplitParts, unsplitErr)
		}
	})
}
