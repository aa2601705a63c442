package family

import (
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
)

func TestRandomWalksSatisfyLarkGrammar(t *testing.T) {
	const lark = `start: "\"a\\\n" item
item: "(" item ")" | /[x"\\\n\t\x01é]{1,4}/`
	expectedPattern := regexp.MustCompile(`^"a\\\n(\(*)[x"\\\n\t\x01é]{1,4}(\)*)$`)
	arguments := testutil.Must(schema.Parse([]byte(`{"properties": {"input": {"type": "string"}}, "required": ["input"]}`)))
	var allInputs string
	for _, format := range Formats {
		for _, f := range []*Family{newTinyFamily(format, ""), newPlainTextFamily(format)} {
			tool := CallableTool{Name: "run", Arguments: testutil.Must(f.BuildTextGrammar(arguments, lark))}
			rules := Rules{Stage: AtAnswer, MustCall: true, MaxCalls: 1, CallableTools: []CallableTool{tool}}
			vocab := mask.NewVocab(f.tokenizer, f.EndTokens())
			for seed := range uint64(40) {
				pieces := sampleOutput(t, f, vocab, rules, rand.New(rand.NewPCG(seed, 0)))
				parts, err := parseOutput(t, f, rules, pieces, io.EOF)
				if err != nil || len(parts) != 1 {
					t.Fatalf("%s: got %+v, %v from %q, expected one call", format.Name, parts, err, joinPieces(pieces))
				}
				input := gjson.Get(parts[0].Text, "input").Str
				if match := expectedPattern.FindStringSubmatch(input); match == nil || len(match[1]) != len(match[2]) {
					t.Fatalf("%s: got %q from %q, expected a match of %s", format.Name, input, joinPieces(pieces), expectedPattern)
				}
				allInputs += input
			}
		}
	}
	if !strings.Contains(allInputs, "(") || !strings.Contains(allInputs, "\x01") || !strings.Contains(allInputs, "\t") {
		t.Errorf(`got %q from all walks, expected it to contain "(", U+0001 and a tab`, allInputs)
	}
}
