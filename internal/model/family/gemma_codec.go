package family

import (
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// gemmaCodec is JSON without whitespace, with unquoted keys, and with strings that are raw text between two Quote markers.
type gemmaCodec struct{ Quote string }

// unquotedKeys matches the keys that need no quotes.
var unquotedKeys = mustCompileRegex(`[^:,{}<\s]([^:,{}<\n]*[^:,{}<\s])?`).Automaton

// maxNestingDepth is the parser's depth limit. The grammar of a recursive schema has no such limit.
const maxNestingDepth = 256

func (g gemmaCodec) buildGrammar(b *grammarBuilder, values *grammar.Tree) *grammar.Tree {
	encoded := g.buildValue(b, values.Value)
	return values.WithEncoding(encoded, b.unenforcedKeywords, b.computeCost())
}

func (g gemmaCodec) buildValue(b *grammarBuilder, values *shape.Set) *grammar.Tree {
	if len(values.Shapes) == 0 {
		return grammar.Alt()
	}
	if cached := b.valueGrammars[values]; cached != nil {
		return cached
	}
	value := &grammar.Tree{Op: grammar.OpRule, Text: "value"}
	b.valueGrammars[values] = value
	options := []*grammar.Tree{buildJSONGrammar(values, func(kind shape.Kind) bool { return kind < shape.String })}
	for _, option := range values.Shapes {
		switch option.Kind {
		case shape.String:
			options = append(options, grammar.Seq(b.buildMarker(g.Quote), b.buildRawString(option, g.Quote)))
		case shape.Array:
			options = append(options, grammar.Seq(grammar.Literal("["), g.buildItems(b, option), grammar.Literal("]")))
		case shape.Object:
			options = append(options, grammar.Seq(grammar.Literal("{"), g.buildMembers(b, option), grammar.Literal("}")))
		}
	}
	value.Parts = []*grammar.Tree{grammar.Alt(options...).WithLabel(grammar.Label{Kind: grammar.LabelValue})}
	return value
}

func (g gemmaCodec) buildItems(b *grammarBuilder, array *shape.Shape) *grammar.Tree {
	if array.IsUnique {
		b.markUnenforced("uniqueItems")
	}
	comma := grammar.Literal(",")
	prefixCount := min(max(len(array.Prefix), 1), array.Max) // the leading items, which get individual rules
	maxRepeatCount := array.Max - prefixCount
	if array.Max == schema.Unbounded {
		maxRepeatCount = -1
	}
	rest := grammar.Repeat(grammar.Seq(comma, g.buildValue(b, array.Items)), max(array.Min-prefixCount, 0), maxRepeatCount)
	for i := prefixCount - 1; i >= 0; i-- {
		rest = grammar.Seq(g.buildValue(b, array.Item(i)), rest)
		if i > 0 {
			rest = grammar.Seq(comma, rest)
		}
		if i >= array.Min {
			rest = makeOptional(rest)
		}
	}
	return rest
}

func (g gemmaCodec) buildMembers(b *grammarBuilder, object *shape.Shape) *grammar.Tree {
	return b.buildMembers(object, memberSyntax{
		buildKey: func(name string) *grammar.Tree {
			if unquotedKeys.Matches(name) {
				return grammar.Literal(name)
			}
			return grammar.Seq(b.buildMarker(g.Quote), b.buildLiteral(name, g.Quote), b.buildMarker(g.Quote))
		},
		additionalKeys: unquotedKeys,
		buildMember: func(key *grammar.Tree, value *shape.Set) *grammar.Tree {
			return grammar.Seq(key, grammar.Literal(":"), g.buildValue(b, value))
		},
		separator: grammar.Literal(","),
		isSorted:  true,
	})
}

func (g gemmaCodec) parse(p *Parser, _ *shape.Set) bool {
	return p.peek("{") && gemmaReader{&p.scanner, p.family.encodeMarker(g.Quote)}.readValue(p.writeDelta, 0)
}

type gemmaReader struct {
	*scanner
	quote string
}

func (r gemmaReader) readValue(emit func(string), depth int) bool {
	switch r.skipSpace(); {
	case depth > maxNestingDepth:
		return false
	case r.skip(r.quote):
		return r.readRawString(r.quote, emit)
	case r.skip("{"):
		members := objectWriter{emit: emit}
		return r.readList("{", "}", emit, func() bool {
			key, ok := r.readKey()
			if !ok {
				return false
			}
			members.writeKey(key)
			return r.readValue(emit, depth+1)
		})
	case r.skip("["):
		separator := ""
		return r.readList("[", "]", emit, func() bool {
			emit(separator)
			separator = ", "
			return r.readValue(emit, depth+1)
		})
	default:
		startOffset := r.offset
		r.readWhile(isScalarByte, emit)
		return r.offset > startOffset
	}
}

// readList reads the comma-separated elements and the closer that follow an opening bracket.
func (r gemmaReader) readList(opener, closer string, emit func(string), readElement func() bool) bool {
	emit(opener)
	for hasMore := !r.peek(closer); hasMore; hasMore = r.skip(",") {
		if !readElement() {
			return false
		}
	}
	if !r.skip(closer) {
		return false
	}
	emit(closer)
	return true
}

func (r gemmaReader) readKey() (string, bool) {
	if r.skip(r.quote) {
		key, ok := r.readThrough(r.quote)
		return key, ok && r.skip(":")
	}
	key, ok := r.readThrough(":")
	return strings.Trim(key, whitespace), ok
}
