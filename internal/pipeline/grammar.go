package pipeline

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// The approximate sizes of a turn's grammar, and of the nodes that it has for each tool, without schemas and descriptions.
const (
	grammarOverheadBytes = 16 << 10
	toolOverheadBytes    = 1<<10 + toolset.MaxNameBytes
)

// A grammarEntry retains its rules, because the cache key contains the addresses of their trees. Otherwise a tree that the
// grammar does not reference could be freed, and its address reused.
type grammarEntry struct {
	tree  *grammar.Tree
	rules family.Rules
}

// getGrammar returns the same tree for equal rules, so that an engine can cache what it derives from the tree.
func (p *Pipeline) getGrammar(plan *Plan, rules family.Rules) *grammar.Tree {
	key := ttlcache.Key{Scope: plan.request.CacheScope}.With(struct {
		stage                    family.Stage
		hasTools, isCallRequired bool
		maxCalls                 int
		answer                   *grammar.Tree
	}{rules.Stage, rules.HasTools, rules.MustCall, rules.MaxCalls, rules.JSON})
	for _, tool := range rules.CallableTools {
		key = key.With(tool)
	}
	entry, ok := p.grammars.Get(key)
	if !ok {
		rules.CallableTools, rules.Stop = slices.Clone(rules.CallableTools), nil
		sizeBytes := grammarOverheadBytes + plan.tools.SizeBytes
		for i, tool := range rules.CallableTools {
			// A substring would retain the request body.
			rules.CallableTools[i].Name, rules.CallableTools[i].Description = strings.Clone(tool.Name), strings.Clone(tool.Description)
			sizeBytes += toolOverheadBytes + len(tool.Description)
		}
		entry = grammarEntry{p.Family.BuildGrammar(rules), rules}
		p.grammars.Put(key, entry, sizeBytes, toolset.MaxCompiledBytes)
	}
	return entry.tree
}
