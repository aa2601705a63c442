package family

import (
	"testing"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func buildLabeledGrammar(format *Format) (*grammar.Tree, *token.Tokenizer) {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: format.Name})))
	f := New(format, tokenizer, nil)
	tool := f.newCallable("go", `{"properties": {"to": {"type": "string"}, "by": {"enum": ["air", "sea"]},
		"legs": {"type": "array", "items": {"type": "object", "properties": {"km": {"type": "integer"}}}}}}`)
	return f.BuildGrammar(Rules{HasTools: true, MaxCalls: 2, CallableTools: []CallableTool{tool}}), tokenizer
}

// removeLabels copies t without its labels. copies holds the nodes copied so far.
func removeLabels(t *grammar.Tree, copies map[*grammar.Tree]*grammar.Tree) *grammar.Tree {
	if t.Op == grammar.OpLabel {
		return removeLabels(t.Parts[0], copies)
	}
	if copies[t] == nil {
		clone := new(*t)
		copies[t], clone.Parts = clone, nil
		for _, part := range t.Parts {
			clone.Parts = append(clone.Parts, removeLabels(part, copies))
		}
	}
	return copies[t]
}

func TestLabelsDoNotChangeExports(t *testing.T) {
	for _, format := range Formats {
		tree, _ := buildLabeledGrammar(format)
		for _, target := range []bnf.Target{bnf.GBNF, bnf.StructuralTag} {
			expected := testutil.Must(target.Export(removeLabels(tree, map[*grammar.Tree]*grammar.Tree{})))
			if actual := testutil.Must(target.Export(tree)); actual != expected {
				t.Errorf("%s: got\n%s\nexpected\n%s", format.Name, actual, expected)
			}
		}
	}
}

func TestMatcherReportsToolKeyAndPhase(t *testing.T) {
	for _, c := range []struct {
		format            *Format
		output, tool, key string
		phase             mask.Phase
	}{
		{Qwen3, `Say {"to": "`, "", "", mask.InText},
		{Qwen3, "<tool_call>\n{\"name\": \"g", "", "", mask.InName},
		{Llama3, `{"name": "go", "parameters": {"to": "R`, "go", "to", mask.InString},
		{Qwen35, "<tool_call>\n<function=go>\n<parameter=to>\nR", "go", "to", mask.InRawText},
		{GLM, `<tool_call>go<arg_key>by</arg_key><arg_value>a`, "go", "by", mask.InRawText},
		{GLM, `<tool_call>go<arg_key>legs</arg_key><arg_value>[`, "go", "legs", mask.BeforeValue},
		{GLM, `<tool_call>go<arg_key>legs</arg_key><arg_value>[{"km": 1`, "go", "km", mask.InScalar},
		{Gemma4, `<|tool_call>call:go{legs:[{km:`, "go", "km", mask.BeforeValue},
		{Gemma4, `<|tool_call>call:go{to:<|"|>R<|"|>`, "go", "", mask.InSyntax},
	} {
		tree, tokenizer := buildLabeledGrammar(c.format)
		matcher := mask.NewVocab(tokenizer, nil).NewMatcher(tree)
		for _, id := range tokenizer.Encode(tokenizer.Split(c.output)...) {
			testutil.Must(0, matcher.Accept(id))
		}
		position, tool := matcher.Position(), ""
		if position.Tool != nil {
			tool = position.Tool.Name
		}
		if tool != c.tool || position.Field.Key != c.key || position.Phase != c.phase {
			t.Errorf("after %q: got tool %q, key %q and phase %d, expected %q, %q and %d",
				c.output, tool, position.Field.Key, position.Phase, c.tool, c.key, c.phase)
		}
	}
}
