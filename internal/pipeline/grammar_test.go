package pipeline

import (
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline/toolset"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func TestGrammarCacheRetainsTheTreesInItsKeys(t *testing.T) {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: family.Qwen3.Name})))
	p := &Pipeline{Family: family.New(family.Qwen3, tokenizer, nil)}
	unusedTree := grammar.Alt() // matches nothing, so the turn's grammar omits it
	pointer := weak.Make(unusedTree)
	rules := family.Rules{HasTools: true, CallableTools: []family.CallableTool{{Name: "f", Arguments: unusedTree}}}
	p.getGrammar(&Plan{request: &llamada.Request{}, tools: &toolset.Set{}}, rules)
	runtime.GC()
	if pointer.Value() == nil {
		t.Error("the tree was garbage collected, expected the cache to retain it")
	}
	runtime.KeepAlive(p)
}

func TestGrammarCacheSeparatesDescriptions(t *testing.T) {
	tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: family.Qwen3.Name})))
	p, arguments := &Pipeline{Family: family.New(family.Qwen3, tokenizer, nil)}, grammar.Literal("{}")
	getTree := func(description string) *grammar.Tree {
		rules := family.Rules{CallableTools: []family.CallableTool{{Name: "f", Description: description, Arguments: arguments}}}
		return p.getGrammar(&Plan{request: &llamada.Request{}, tools: &toolset.Set{}}, rules)
	}
	if first, other, same := getTree("Adds."), getTree("Sorts."), getTree(strings.Clone("Adds.")); first == other || first != same {
		t.Errorf("got the trees %p, %p and %p, expected only the first and the last to be equal", first, other, same)
	}
}
