package family

import (
	"context"
	"errors"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// ErrMalformed means that the output violates the call syntax, which is impossible under the grammar.
var ErrMalformed = errors.New("the model wrote a malformed call")

// A Parser parses the output of one generation into parts.
type Parser struct {
	family *Family
	rules  Rules
	scanner
	yield func(llamada.Event, error) bool // nil after the consumer has stopped iterating

	part llamada.Part // the open part, without its text
	text strings.Builder

	// IsInReasoning reports whether the parser is inside a reasoning block.
	IsInReasoning bool

	// IsStopped reports whether a stop string ended the output. StopString is that string.
	IsStopped  bool
	StopString string

	// PartOffset is the byte offset of the latest call's name or of the answer text. Resampling starts there.
	PartOffset int
}

// NewParser returns a parser for output that was generated under the rules.
func (f *Family) NewParser(rules Rules, source Source) *Parser {
	return &Parser{family: f, rules: rules, scanner: scanner{source: source}}
}

// Offset returns the number of output bytes that the parser has consumed.
func (p *Parser) Offset() int { return p.offset }

// Parts is a [llamada.Stream] of open, delta and close events. Calls have no ID yet. The only error that it yields is
// ErrMalformed: the caller that owns the Source handles the source's errors.
func (p *Parser) Parts(yield func(llamada.Event, error) bool) {
	p.yield = yield
	if !p.family.resolveLayout().parse(p) && !p.isTruncated() && p.yield != nil {
		p.yield(llamada.Event{}, ErrMalformed)
	}
}

// readReasoning reads reasoning and consumes closer. A model may also start its calls without closer. A call is part of the
// reasoning only if closer occurs later in the output, or the output is truncated.
func (p *Parser) readReasoning(closer, callOpener string) {
	p.IsInReasoning = true
	p.skipSpace()
	text := textPartWriter{Parser: p, kind: llamada.PartReasoning}
	var openers []string
	if callOpener != "" && len(p.rules.CallableTools) > 0 {
		openers = []string{callOpener}
	}
	found := p.readUntil(closer, openers, text.write)
	if found != "" && found != closer && (p.occursLater(closer) || p.isTruncated()) {
		found = p.readUntil(closer, nil, text.write)
	}
	text.finish(found != "", found == "" && p.isTruncated())
	if found == closer {
		p.consume(len(closer))
	}
	p.IsInReasoning = false
	p.skipSpace()
}

// readText reads the answer text up to marker or a stop string, and reports whether it found marker.
func (p *Parser) readText(marker string) bool {
	text := textPartWriter{Parser: p, kind: llamada.PartText}
	found := p.readUntil(marker, p.rules.Stop, text.write)
	atMarker := found != "" && found == marker
	p.IsStopped = found != "" && !atMarker
	if p.IsStopped {
		p.StopString = found
	}
	text.finish(atMarker, p.IsStopped || !atMarker && p.isTruncated())
	return atMarker
}

// A textPartWriter opens its part at the first non-whitespace text. It drops whitespace that precedes a marker.
type textPartWriter struct {
	*Parser
	kind         llamada.PartKind
	pendingSpace strings.Builder
}

func (t *textPartWriter) write(text string) {
	trimmed := strings.TrimRight(text, whitespace)
	if trimmed != "" {
		t.flush(trimmed)
	}
	t.pendingSpace.WriteString(text[len(trimmed):])
}

func (t *textPartWriter) flush(trimmed string) {
	text := t.pendingSpace.String() + trimmed
	t.pendingSpace.Reset()
	if text != "" && t.part.Kind == "" {
		t.openPart(llamada.Part{Kind: t.kind})
	}
	t.writeDelta(text)
}

func (t *textPartWriter) finish(atMarker, isIncomplete bool) {
	if !atMarker && (t.part.Kind != "" || !t.isTruncated()) { // truncated output that is only whitespace may be a call's padding
		t.flush("")
	}
	if t.part.Kind != "" {
		t.closePart(isIncomplete)
	}
}

// readCall reads a tool name, the separator that afterName consumes, and the arguments. It reports whether the call was complete.
func (p *Parser) readCall(afterName func() bool) bool {
	p.PartOffset = p.offset
	var name strings.Builder
	p.readWhile(IsNameByte, func(text string) { name.WriteString(text) })
	if name.Len() == 0 || !p.fillTo(0) || !afterName() {
		return false
	}
	values := shape.UniversalSet()
	if tool := p.rules.findCallable(name.String()); tool != nil {
		values = tool.Arguments.Value
	}
	p.openPart(llamada.Part{Kind: llamada.PartCall, Tool: name.String()})
	isComplete := p.family.Arguments.parse(p, values)
	p.closePart(!isComplete)
	return isComplete
}

// readLastCall is readCall for a call that ends the turn.
func (p *Parser) readLastCall(afterName func() bool) bool {
	isComplete := p.readCall(afterName)
	if isComplete {
		p.readUntil("", nil, discardText)
	}
	return isComplete
}

// IsNameByte reports whether c is valid in a tool name. No family escapes these bytes, so a name is written verbatim and ends at
// the first other byte.
func IsNameByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("_-.:/", c) >= 0
}

func (p *Parser) openPart(part llamada.Part) {
	p.part = part
	p.text.Reset()
	p.send(llamada.EventOpen, part)
}

func (p *Parser) writeDelta(text string) {
	if text != "" {
		p.text.WriteString(text)
		delta := p.part
		delta.Text = text
		p.send(llamada.EventDelta, delta)
	}
}

func (p *Parser) closePart(isIncomplete bool) {
	finalPart := p.part
	finalPart.Text, finalPart.Incomplete = p.text.String(), isIncomplete
	p.part = llamada.Part{}
	p.send(llamada.EventClose, finalPart)
}

// send yields an event. If the consumer stops iterating, send marks the output as truncated, which makes the parser return.
func (p *Parser) send(kind llamada.EventKind, part llamada.Part) {
	if p.yield != nil && !p.yield(llamada.Event{Kind: kind, Part: part}, nil) {
		p.yield, p.err = nil, context.Canceled
	}
}
