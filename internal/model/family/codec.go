package family

import (
	"encoding/json/jsontext"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// A codec is a syntax for the arguments of a tool call.
type codec interface {
	// buildGrammar returns the grammar that encodes the values of a JSON grammar in this syntax.
	buildGrammar(s *grammarBuilder, values *grammar.Tree) *grammar.Tree

	// buildTextGrammar returns the grammar of the single argument of a free-text tool.
	buildTextGrammar(f *Family, text *grammar.Tree) (*grammar.Tree, error)

	// parse consumes the arguments and streams them as JSON. values resolves ambiguous types. It reports whether the arguments
	// were complete.
	parse(p *Parser, values *shape.Set) bool
}

// BuildArgumentGrammar returns the grammar of the arguments that satisfy s, in the family's syntax.
func (f *Family) BuildArgumentGrammar(s *schema.Schema) (*grammar.Tree, error) {
	values, err := grammar.JSONObject(s)
	if err != nil {
		return nil, err
	}
	builder := &grammarBuilder{Family: f, valueGrammars: map[*shape.Set]*grammar.Tree{}}
	return f.Arguments.buildGrammar(builder, values), builder.err
}

// jsonCodec is the codec of families that write arguments as a JSON object.
type jsonCodec struct{}

func (jsonCodec) buildGrammar(_ *grammarBuilder, values *grammar.Tree) *grammar.Tree { return values }

func (jsonCodec) parse(p *Parser, _ *shape.Set) bool {
	return p.peek("{") && p.readContainer(p.writeDelta)
}

// A bracketTracker tracks the nesting depth of a JSON object or array. It leaves validation to the validator.
type bracketTracker struct {
	depth               int
	inString, isEscaped bool
}

// advance consumes c, and reports whether the value is still open.
func (tracker *bracketTracker) advance(c byte) bool {
	switch {
	case tracker.isEscaped:
		tracker.isEscaped = false
	case tracker.inString:
		tracker.isEscaped, tracker.inString = c == '\\', c != '"'
	case c == '"':
		tracker.inString = true
	case c == '{' || c == '[':
		tracker.depth++
	case c == '}' || c == ']':
		tracker.depth--
	}
	return tracker.depth > 0
}

// readContainer emits the next JSON object or array, and reports whether it was closed.
func (s *scanner) readContainer(emit func(string)) bool {
	s.skipSpace()
	var tracker bracketTracker
	s.readWhile(tracker.advance, emit)
	if tracker.depth > 0 {
		return false
	}
	emit(s.consume(1))
	return true
}

// peekContainerLength returns the length of the next JSON object or array without consuming it. It returns 0 at a control token,
// at "<" outside a string, at a newline inside a string, and at the end of the output.
func (s *scanner) peekContainerLength() int {
	var tracker bracketTracker
	for offset := 0; s.fillTo(offset); offset++ {
		switch c := s.lookahead[offset]; {
		case c == controlPrefix[0], c == '<' && !tracker.inString, c == '\n' && tracker.inString:
			return 0
		case !tracker.advance(c):
			return offset + 1
		}
	}
	return 0
}

// readRawString emits the text up to closer as a JSON string, and consumes closer. It reports whether closer was found.
func (s *scanner) readRawString(closer string, emit func(string)) bool {
	emit(`"`)
	if s.readUntil(closer, nil, func(text string) { emit(escapeJSON(text)) }) == "" {
		return false
	}
	s.consume(len(closer))
	emit(`"`)
	return true
}

// escapeJSON returns text as a JSON string, without the quotes.
func escapeJSON(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // invalid UTF-8 becomes U+FFFD
	return string(quoted[1 : len(quoted)-1])
}

// An objectWriter streams the keys of a JSON object.
type objectWriter struct {
	emit       func(string)
	hasMembers bool
}

// writeKey starts a member. It writes a duplicate key too, so that the validator rejects the call. Dropping or merging one would
// deliver arguments that differ from the model's output.
func (o *objectWriter) writeKey(key string) {
	if o.hasMembers {
		o.emit(", ")
	}
	o.hasMembers = true
	o.emit(`"` + escapeJSON(key) + `": `)
}

func discardText(string) {}
