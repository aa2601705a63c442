package family

import (
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// markerLayout is the layout of most families: reasoning, text and then tool calls, delimited by the markers of the Format.
type markerLayout struct{}

func (m markerLayout) buildGrammar(f *Family, rules Rules) *grammar.Tree {
	nameAndArguments := m.buildCallsGrammar(f, rules)
	if rules.Stage == AtName {
		return nameAndArguments
	}
	calls := grammar.Seq(f.buildMarker(strings.TrimPrefix(f.Section.Open+f.Call.Open, f.Trigger)), nameAndArguments)
	answer := m.buildAnswerGrammar(f, rules, calls)
	switch rules.Stage {
	case BeforeReasoning:
		return grammar.Alt(grammar.Seq(f.buildMarker(f.Reasoning.Open), m.buildReasoningGrammar(f, answer, calls)), answer)
	case InReasoning:
		return m.buildReasoningGrammar(f, answer, calls)
	default:
		return answer
	}
}

// buildReasoningGrammar matches free text, the closing marker and answer. Models also start calls without the closing marker, and
// then either end the turn or continue reasoning, in which case the calls are part of the reasoning.
func (markerLayout) buildReasoningGrammar(f *Family, answer, calls *grammar.Tree) *grammar.Tree {
	closer := strings.TrimSpace(f.Reasoning.Close)
	_, closerSuffix, _ := strings.Cut(f.Reasoning.Close, closer)
	closed := grammar.Seq(f.buildTextThenMarker(closer), f.buildMarker(closerSuffix), answer)
	if !f.hasControlToken(f.Trigger) {
		return closed
	}
	return grammar.Alt(closed, grammar.Seq(grammar.Text(closer), f.buildMarker(f.Trigger), calls, makeOptional(closed)))
}

// buildAnswerGrammar matches the output after the reasoning. calls matches the output after the trigger.
func (markerLayout) buildAnswerGrammar(f *Family, rules Rules, calls *grammar.Tree) *grammar.Tree {
	onlyCalls := grammar.Seq(f.buildMarker(f.Trigger), calls)
	if f.TriggerPadding != "" {
		onlyCalls = grammar.Seq(makeOptional(f.buildMarker(f.TriggerPadding)), onlyCalls)
	}
	switch {
	case rules.MustCall:
		return onlyCalls
	case rules.JSON != nil:
		return grammar.Alt(rules.JSON, onlyCalls)
	case len(rules.CallableTools) > 0:
		return grammar.Alt(grammar.Text(f.Trigger), grammar.Seq(f.buildTextThenMarker(f.Trigger), calls))
	case rules.HasTools:
		// Excluding only the complete trigger would let the model write all but its last character.
		_, lastRuneSize := utf8.DecodeLastRuneInString(f.Trigger)
		return grammar.Text(f.Trigger[:len(f.Trigger)-lastRuneSize])
	default:
		return grammar.Text()
	}
}

// buildCallsGrammar matches the output from the first call's name to the end of the turn.
func (markerLayout) buildCallsGrammar(f *Family, rules Rules) *grammar.Tree {
	call := grammar.Seq(rules.buildCallGrammar(f.buildMarker(f.AfterName)), f.buildMarker(f.Call.Close))
	nextCall := grammar.Seq(f.buildMarker(f.Separator+f.Call.Open), call)
	return grammar.Seq(call, grammar.Repeat(nextCall, 0, rules.MaxCalls-1), f.buildMarker(f.Section.Close))
}

func (m markerLayout) parse(p *Parser) bool {
	f, stage := p.family, p.rules.Stage
	opener := f.encodeMarker(f.Section.Open + f.Call.Open)
	if stage == InReasoning || stage == BeforeReasoning && p.skip(f.encodeMarker(f.Reasoning.Open)) {
		p.readReasoning(f.encodeMarker(strings.TrimSpace(f.Reasoning.Close)), opener)
	}
	for atName := stage == AtName; atName || m.readAnswer(p); atName = false {
		if !atName && !p.skip(opener) || !m.readCalls(p) {
			return false
		}
		p.skipSpace()
	}
	return true
}

// readAnswer reads the answer text, and reports whether calls follow.
func (markerLayout) readAnswer(p *Parser) bool {
	p.PartOffset = p.offset
	trigger := p.family.encodeMarker(p.family.Trigger)
	// A JSON answer excludes calls, so a trigger inside one of its strings is data.
	if len(p.rules.CallableTools) == 0 || p.rules.JSON != nil && !p.peek(trigger) {
		trigger = ""
	}
	return p.readText(trigger)
}

// readCalls reads from a call's name to the end of its section, and reports whether the section was complete.
func (markerLayout) readCalls(p *Parser) bool {
	f := p.family
	for p.readCall(func() bool { return p.skip(f.encodeMarker(f.AfterName)) }) && p.skip(f.encodeMarker(f.Call.Close)) {
		if !p.skip(f.encodeMarker(f.Separator + f.Call.Open)) {
			return p.skip(f.encodeMarker(f.Section.Close))
		}
	}
	return false
}
