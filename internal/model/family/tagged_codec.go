package family

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// taggedCodec is the codec of families that write each argument as
//
//	Key.Open KEY Key.Close Value.Open VALUE Value.Close Suffix
//
// A string is raw text, and any other value is JSON.
type taggedCodec struct {
	Key, Value Pair
	Suffix     string

	// StringOpen replaces Value.Open before a string. If it is empty, the schema determines the type: the text is a string unless it
	// is the JSON of another value that the schema allows.
	StringOpen string

	// AllowsPythonLiterals allows True, False and None.
	AllowsPythonLiterals bool

	// EmptyArguments is an optional placeholder for a call without arguments.
	EmptyArguments string
}

var (
	pythonLiterals = [...]string{shape.Null: "None", shape.True: "True", shape.False: "False"}
	jsonLiterals   = [...]string{shape.Null: "null", shape.True: "true", shape.False: "false"}

	taggedKeys = mustCompileRegex(`[^<>"\n]+`).Automaton
)

func (t taggedCodec) buildGrammar(b *grammarBuilder, values *grammar.Tree) *grammar.Tree {
	syntax := memberSyntax{
		buildKey:       func(name string) *grammar.Tree { return b.buildLiteral(name, t.Key.Close) },
		additionalKeys: taggedKeys,
		buildMember: func(key *grammar.Tree, value *shape.Set) *grammar.Tree {
			suffix := b.buildMarker(t.Suffix).WithLabel(grammar.Label{Kind: grammar.LabelValue})
			return grammar.Seq(b.buildMarker(t.Key.Open), key, b.buildMarker(t.Key.Close), t.buildValue(b, value), suffix)
		},
		separator: grammar.Seq(),
	}
	var objects []*grammar.Tree
	for _, object := range values.Value.Shapes {
		objects = append(objects, b.buildMembers(object, syntax))
		if t.EmptyArguments != "" && object.RequiredCount == 0 && object.Min == 0 {
			objects = append(objects, b.buildMarker(t.EmptyArguments))
		}
	}
	if t.StringOpen == "" && len(values.Value.Shapes) > 1 {
		b.markUnenforced("anyOf") // the parser may apply the type that another branch gives the same key
	}
	return values.WithEncoding(grammar.Alt(objects...), b.unenforcedKeywords, b.computeCost())
}

func (t taggedCodec) buildValue(b *grammarBuilder, values *shape.Set) *grammar.Tree {
	if b.valueGrammars[values] == nil {
		b.valueGrammars[values] = t.buildAlternatives(b, values).WithLabel(grammar.Label{Kind: grammar.LabelValue})
	}
	return b.valueGrammars[values]
}

func (t taggedCodec) buildAlternatives(b *grammarBuilder, values *shape.Set) *grammar.Tree {
	var rawStrings []*grammar.Tree
	nonStrings := []*grammar.Tree{buildJSONGrammar(values, func(kind shape.Kind) bool { return kind != shape.String })}
	for _, option := range values.Shapes {
		if option.Kind == shape.String {
			rawStrings = append(rawStrings, b.buildRawString(option, t.Value.Close))
		} else if t.AllowsPythonLiterals && int(option.Kind) < len(pythonLiterals) {
			literal := grammar.Literal(pythonLiterals[option.Kind])
			nonStrings = append(nonStrings, literal.WithLabel(grammar.Label{Kind: grammar.LabelScalar}))
		}
	}
	nonString := grammar.Seq(grammar.Alt(nonStrings...), b.buildMarker(t.Value.Close))
	if t.StringOpen == "" {
		return grammar.Seq(b.buildMarker(t.Value.Open), grammar.Alt(append(rawStrings, nonString)...))
	}
	return grammar.Alt(grammar.Seq(b.buildMarker(t.StringOpen), grammar.Alt(rawStrings...)),
		grammar.Seq(b.buildMarker(t.Value.Open), nonString))
}

func (t taggedCodec) parse(p *Parser, objects *shape.Set) bool {
	f, members := p.family, objectWriter{emit: p.writeDelta}
	p.writeDelta("{")
	for p.skip(f.encodeMarker(t.Key.Open)) {
		key, ok := p.readThrough(f.encodeMarker(t.Key.Close))
		if !ok {
			return false
		}
		members.writeKey(key)
		if !t.readValue(p, collectPropertyValues(objects, key), p.writeDelta) {
			return false
		}
	}
	if !p.peek(f.encodeMarker(f.Call.Close)) {
		return false
	}
	p.writeDelta("}")
	return true
}

// collectPropertyValues returns the union of the values that objects allow for key.
func collectPropertyValues(objects *shape.Set, key string) *shape.Set {
	values := &shape.Set{}
	for _, object := range objects.Shapes {
		if object.Kind == shape.Object {
			values.Shapes = append(values.Shapes, object.Property(key).Shapes...)
		}
	}
	if len(values.Shapes) == 0 {
		return shape.UniversalSet()
	}
	return values
}

func (t taggedCodec) readValue(p *Parser, values *shape.Set, emit func(string)) bool {
	closer := p.family.encodeMarker(t.Value.Close)
	if t.StringOpen != "" && p.skip(p.family.encodeMarker(t.StringOpen)) {
		return p.readRawString(closer, emit)
	}
	if !p.skip(p.family.encodeMarker(t.Value.Open)) {
		return false
	}
	if t.StringOpen == "" && allowsKind(values, shape.String) {
		return t.readUnion(p, values, closer, emit)
	}
	if p.peek("{") || p.peek("[") {
		return p.readContainer(emit) && p.skip(closer)
	}
	text, ok := p.readThrough(closer)
	if ok {
		encoded, _ := t.convertToJSON(strings.TrimSpace(text))
		emit(encoded)
	}
	return ok
}

// readUnion reads a value that may be a string. It buffers the text only while the value may have another type.
func (t taggedCodec) readUnion(p *Parser, values *shape.Set, closer string, emit func(string)) bool {
	if !slices.ContainsFunc(values.Shapes, func(option *shape.Shape) bool { return option.Kind != shape.String }) {
		return p.readRawString(closer, emit)
	}
	length := 0
	if p.hasTextAt(0, "{") && allowsKind(values, shape.Object) || p.hasTextAt(0, "[") && allowsKind(values, shape.Array) {
		length = p.peekContainerLength()
	}
	for p.fillTo(length) && isScalarByte(p.lookahead[length]) {
		length++
	}
	if p.hasTextAt(length, closer) {
		if encoded, value := t.convertToJSON(p.lookahead[:length]); value != nil && values.Has(value) {
			p.consume(length + len(closer))
			emit(encoded)
			return true
		}
	}
	return p.readRawString(closer, emit)
}

// isScalarByte reports whether c can occur in a number or in a literal such as null or True.
func isScalarByte(c byte) bool { return strings.IndexByte("0123456789+-.EaeflnorstuFNT", c) >= 0 }

// convertToJSON returns the JSON and the parsed value of text. If text is not a valid value, it returns text as a JSON string and
// nil.
func (t taggedCodec) convertToJSON(text string) (string, *schema.Value) {
	encoded := text
	if kind := slices.Index(pythonLiterals[:], text); t.AllowsPythonLiterals && kind >= 0 {
		encoded = jsonLiterals[kind]
	}
	if value, err := schema.ParseValue([]byte(encoded)); err == nil {
		return encoded, value
	}
	return `"` + escapeJSON(text) + `"`, nil
}

func allowsKind(values *shape.Set, kind shape.Kind) bool {
	return slices.ContainsFunc(values.Shapes, func(option *shape.Shape) bool { return option.Kind == kind })
}
