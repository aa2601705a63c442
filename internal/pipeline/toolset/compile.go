package toolset

import (
	"strings"
	"sync"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// A Target describes how a model generates arguments.
type Target struct {
	// BuildArgumentGrammar returns the grammar of a call's arguments. lark is empty unless the tool takes text.
	BuildArgumentGrammar func(arguments *schema.Schema, lark string) (*grammar.Tree, error)

	// IsEnforced reports whether the engine enforces all of a grammar. Nil means that it always does.
	IsEnforced func(*grammar.Tree) bool
}

// A Schema is a compiled JSON Schema.
type Schema struct {
	SizeBytes int // estimated memory use

	stepCount   int // the work of compiling it
	parsed      *schema.Schema
	grammar     *grammar.Tree
	textGrammar *grammar.Tree // the Lark grammar of a tool that takes text

	// isEnforced reports whether the engine can generate only valid values. It is lazy, because a remote engine
	// has to export the grammar to find out, and most tools are never called.
	isEnforced func() bool
}

// A Compiler caches each schema separately, so that changing one tool of many costs one compilation.
// The cache holds up to MaxCompiledBytes. The zero value is ready to use.
type Compiler struct {
	cache ttlcache.Cache[cacheKey, *Schema]
}

type cacheKey struct {
	scope    string
	source   string
	lark     string
	isAnswer bool // false for a call's arguments
}

func (c *Compiler) getSchema(key cacheKey, target Target) (*Schema, error) {
	if compiled, ok := c.cache.Get(key); ok {
		return compiled, nil
	}
	key.lark = strings.Clone(key.lark) // a substring would retain the request body
	compiled, err := compileSchema(key, target)
	if err == nil {
		c.cache.Put(key, compiled, len(key.source)+len(key.lark)+compiled.SizeBytes, MaxCompiledBytes)
	}
	return compiled, err
}

func compileSchema(key cacheKey, target Target) (*Schema, error) {
	parsed, err := schema.Parse([]byte(key.source))
	if err != nil {
		return nil, err
	}
	var tree *grammar.Tree
	if key.isAnswer {
		tree, err = grammar.JSONAnswer(parsed)
	} else {
		tree, err = target.BuildArgumentGrammar(parsed, key.lark)
	}
	if err != nil {
		return nil, err
	}
	if err := parsed.Check(); err != nil {
		return nil, err
	}
	compiled := &Schema{SizeBytes: parsed.Size() + tree.Size(), stepCount: tree.Work, parsed: parsed, grammar: tree}
	compiled.isEnforced = sync.OnceValue(func() bool {
		return len(tree.UnenforcedKeywords()) == 0 && (target.IsEnforced == nil || target.IsEnforced(tree))
	})
	if key.lark != "" {
		compiled.textGrammar, err = grammar.Lark(key.lark)
		if err != nil {
			return nil, err
		}
		compiled.SizeBytes += compiled.textGrammar.Size()
		compiled.stepCount += compiled.textGrammar.Work
	}
	return compiled, nil
}
