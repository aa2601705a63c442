package bnf_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/schematest"
)

var xgrammarPython = flag.String("xgrammar-python", "", "regenerate "+goldenPath+" with this Python interpreter, which must have xgrammar")

const goldenPath = "testdata/xgrammar.jsonl"

// A comparisonCase is a tree with texts, grouped by whether our mask and xgrammar are expected to accept them.
type comparisonCase struct {
	name                 string
	tree                 *grammar.Tree
	accepted, rejected   []string // by both
	exportOnly, maskOnly []string // accepted by only one
}

func (c comparisonCase) listTexts() []string {
	return slices.Concat(c.accepted, c.rejected, c.exportOnly, c.maskOnly)
}

func buildComparisonCases() []comparisonCase {
	formatIndented := func(byteCount int) string { return "[\n" + strings.Repeat(" ", byteCount) + "1]" }
	sevenKeys := `"p0":0,"p1":1,"p2":2,"p3":3,"p4":4,"p5":5,"p6":6`
	cases := []comparisonCase{{
		name: "any value", tree: compileSchema(`{}`),
		accepted: []string{`{"a": [1, {"b": null}]}`, "{\r\n\t\"a\":-1.5e+3\r\n}", `"\ud83c\udf0a\/"`,
			formatIndented(grammar.MaxIndentBytes(1))},
		rejected:   []string{``, ` 1`, `[1,]`, `{  }`, "[\n\n]", `01`, `1e309`, `"\ud83c"`, "\"\n\"", `{"a" :1}`, formatIndented(33)},
		exportOnly: []string{`{"a":1,"a":2}`, formatIndented(grammar.MaxIndentBytes(1) + 1), formatIndented(32)},
	}, {
		name: "tracked keys", tree: compileSchema(buildObjectSchema(3, 1)),
		accepted: []string{`{"p2":2,"p0":0}`},
		rejected: []string{`{"p0":0,"p0":0}`, `{"p0":0,"p1":1,"p1":1}`, `{"p1":1}`},
		maskOnly: []string{`{"p0":0,"undeclared":1}`},
	}, {
		name: "untracked keys", tree: compileSchema(buildObjectSchema(9, 7)),
		accepted:   []string{`{"p8":8,` + sevenKeys + `,"p7":7}`},
		rejected:   []string{`{` + sevenKeys + `,"p6":6}`, `{"p0":0}`},
		exportOnly: []string{`{` + sevenKeys + `,"p7":7,"p7":7}`},
		maskOnly:   []string{`{` + sevenKeys[len(`"p0":0,`):] + `,"p0":0}`},
	}, {
		name: "long string", tree: compileSchema(`{"type":"string","minLength":1,"maxLength":20}`),
		accepted:   []string{`"` + strings.Repeat("é", 20) + `"`},
		rejected:   []string{`""`},
		exportOnly: []string{`"` + strings.Repeat("é", 21) + `"`},
	}, {
		name: "left-recursive Lark", tree: testutil.Must(grammar.Lark("start: start \"+\" INT | INT\n%import common.INT")),
		accepted: []string{"1", "12+3+45"},
		rejected: []string{"", "1+", "+1"},
	}, {
		name: "text or call",
		tree: grammar.Alt(grammar.Text("<call>"),
			grammar.Seq(grammar.TextUntil("<call>"), compileSchema(buildObjectSchema(1, 1)), grammar.Token('#'))),
		accepted: []string{"", "a <cal> é", `<<call>{"p0":0}#`},
		rejected: []string{"<call>", `<call>{"p0":0}`, `<call>{"p0":1}#`},
	}}
	for _, builtin := range schematest.LoadBuiltin() {
		c := comparisonCase{name: builtin.Name, tree: compileSchema(string(builtin.Schema))}
		for _, instance := range builtin.Tests {
			if instance.IsValid || instance.Outcome == "validator" {
				c.accepted = append(c.accepted, string(instance.Data))
			} else {
				c.rejected = append(c.rejected, string(instance.Data))
			}
		}
		cases = append(cases, c)
	}
	return cases
}

func regenerateGoldenFile(t *testing.T, cases []comparisonCase) {
	var input bytes.Buffer
	for _, c := range cases {
		tag := testutil.Must(bnf.StructuralTag.Export(c.tree))
		fmt.Fprintf(&input, "%s\n", testutil.Must(json.Marshal(map[string]any{"name": c.name, "tag": tag, "texts": c.listTexts()})))
	}
	command := exec.CommandContext(t.Context(), *xgrammarPython, "testdata/xgrammar_verdicts.py")
	command.Stdin, command.Stderr = &input, os.Stderr
	testutil.Must(0, os.WriteFile(goldenPath, testutil.Must(command.Output()), 0o600))
}

func TestMaskAgreesWithRecordedXGrammarVerdicts(t *testing.T) {
	const regenerationHint = "regenerate " + goldenPath + " with -xgrammar-python"
	cases := buildComparisonCases()
	if *xgrammarPython != "" {
		regenerateGoldenFile(t, cases)
	}
	lines := slices.Collect(bytes.Lines(testutil.Must(os.ReadFile(goldenPath))))
	if len(lines) != len(cases) {
		t.Fatalf("got %d records, expected %d: %s", len(lines), len(cases), regenerationHint)
	}
	for i, c := range cases {
		var record struct {
			TagSHA256 string          `json:"tag_sha256"`
			Accepted  map[string]bool `json:"accepted"`
		}
		testutil.Must(0, json.Unmarshal(lines[i], &record))
		if hash := fmt.Sprintf("%x", sha256.Sum256([]byte(testutil.Must(bnf.StructuralTag.Export(c.tree))))); hash != record.TagSHA256 {
			t.Errorf("%s: the export has the hash %s, expected %s: %s", c.name, hash, record.TagSHA256, regenerationHint)
			continue
		}
		for _, text := range c.listTexts() {
			isAccepted := slices.Contains(c.accepted, text)
			if actual, expected := mask.Matches(c.tree, text), isAccepted || slices.Contains(c.maskOnly, text); actual != expected {
				t.Errorf("%s: the mask accepts %q: %t, expected %t", c.name, text, actual, expected)
			}
			actual, isRecorded := record.Accepted[text]
			if !isRecorded {
				t.Errorf("%s: found no verdict for %q, expected one: %s", c.name, text, regenerationHint)
			} else if expected := isAccepted || slices.Contains(c.exportOnly, text); actual != expected {
				t.Errorf("%s: xgrammar accepts %q: %t, expected %t", c.name, text, actual, expected)
			}
		}
	}
}
