package family

import (
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// Harmony is the format of gpt-oss.
var Harmony = &Format{
	Name:              "harmony",
	TemplateMarkers:   []string{"<|start|>", channelMarker, "functions."},
	Layout:            channelLayout{},
	Reasoning:         Pair{Open: channelMarker + "analysis" + messageMarker, Close: endMarker + nextHeader},
	RequiresReasoning: true,
	TextOpen:          channelMarker + "final" + messageMarker,
	Arguments:         jsonCodec{},
	EndMarkers:        []string{"<|return|>", "<|call|>"},
	RenderPrompt:      renderHarmony,
}

const (
	nextHeader        = "<|start|>assistant"
	channelMarker     = "<|channel|>"
	commentaryChannel = channelMarker + "commentary"
	recipientPrefix   = " to=functions."
	jsonConstraint    = " <|constrain|>json"
	messageMarker     = "<|message|>"
	endMarker         = "<|end|>"
)

// channelLayout is the layout in which a turn is a sequence of messages, each with a header that gives its channel. A message with
// a recipient is a tool call, and ends the turn.
type channelLayout struct{}

func (channelLayout) buildGrammar(f *Family, rules Rules) *grammar.Tree {
	// The channel may precede the recipient, follow it, or both.
	buildChannel := func(commentary *grammar.Tree) *grammar.Tree {
		return grammar.Alt(grammar.Seq(), commentary, f.buildMarker(channelMarker+"analysis"))
	}
	contentType := grammar.Alt(grammar.Seq(), f.buildTypicalMarker(jsonConstraint), f.buildMarker(strings.TrimSpace(jsonConstraint)),
		f.buildMarker(" json"), f.buildMarker(" code"))
	bodyOpener := grammar.Seq(contentType, f.buildMarker(messageMarker))
	nameAndArguments := rules.buildCallGrammar(newRule("header", grammar.Seq(buildChannel(f.buildMarker(commentaryChannel)), bodyOpener)))
	if rules.Stage == AtName {
		return nameAndArguments
	}
	if rules.Stage == InText {
		return grammar.Text(endMarker)
	}

	answer := grammar.Seq(buildChannel(f.buildTypicalMarker(commentaryChannel)), f.buildMarker(recipientPrefix), nameAndArguments)
	switch final := f.buildTypicalMarker(channelMarker + "final"); {
	case rules.MustCall:
	case rules.JSON != nil:
		answer = grammar.Alt(grammar.Seq(final, bodyOpener, rules.JSON), answer)
	default:
		preamble := grammar.Seq(f.buildMarker(commentaryChannel+messageMarker),
			f.buildTextThenMarker(endMarker), f.buildMarker(nextHeader))
		text := grammar.Seq(f.buildTypicalMarker(f.TextOpen), grammar.Text(endMarker))
		answer = grammar.Alt(text, grammar.Seq(makeOptional(preamble), answer))
	}
	reasoning := grammar.Seq(f.buildTextThenMarker(endMarker), f.buildMarker(nextHeader))
	switch rules.Stage {
	case BeforeReasoning:
		return grammar.Seq(makeOptional(grammar.Seq(f.buildTypicalMarker(f.Reasoning.Open), reasoning)), answer)
	case InReasoning:
		return grammar.Seq(reasoning, answer)
	default:
		return answer
	}
}

func (channelLayout) parse(p *Parser) bool {
	f := p.family
	end := f.encodeMarker(endMarker)
	readHeader := func() bool {
		rest, ok := p.readThrough(f.encodeMarker(messageMarker))
		return ok && !strings.Contains(rest, "to=") // a recipient here is a built-in tool, such as the browser
	}
	switch p.rules.Stage {
	case AtName:
		return p.readLastCall(readHeader)
	case InReasoning:
		p.readReasoning(end, "")
	case InText:
		p.readText(end)
		return true
	}
	for !p.IsStopped && p.fillTo(0) {
		if p.offset > 0 && !p.skip(f.encodeMarker(nextHeader)) {
			return false
		}
		p.PartOffset = p.offset
		hasChannel := p.skip(f.encodeMarker(channelMarker))
		isAnalysis := hasChannel && p.skip("analysis")
		if hasChannel {
			p.skip("commentary")
		}
		switch {
		case p.skip(recipientPrefix):
			return p.readLastCall(readHeader)
		case hasChannel && !readHeader(), !hasChannel && p.peek("to="):
			return false
		case isAnalysis:
			p.readReasoning(end, "")
		case p.rules.JSON != nil:
			p.readText("")
		case p.readText(end):
			p.skip(end)
		}
	}
	return true
}
