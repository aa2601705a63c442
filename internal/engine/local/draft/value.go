package draft

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// booleanOptions has Python's spelling too, which some grammars allow.
var booleanOptions = []valueOption{
	{"true", []feature{{"true", 10}}}, {"false", []feature{{"false", 1}}},
	{"True", []feature{{"True", 11}}}, {"False", []feature{{"False", 1}}},
}

// proposeValueStart proposes the opener of a string or a container, or the first token of a scalar.
func (p *proposer) proposeValueStart() {
	whitespace := ""
	for _, path := range p.listPaths() {
		whitespace = path.Text[:len(path.Text)-len(strings.TrimLeft(path.Text, " \n"))]
		if path.Text != whitespace {
			p.addToken(p.encodePath(path), feature{"opener of a value", 40})
			break
		}
	}
	allowsKind := func(kind shape.Kind) bool {
		values := p.position.Values
		return values != nil && slices.ContainsFunc(values.Shapes, func(s *shape.Shape) bool { return s.Kind == kind })
	}
	switch {
	case allowsKind(shape.Number):
		if whitespace != "" {
			p.addProposal(whitespace+"1", feature{"whitespace before a number", 40})
		}
		p.proposeOptions(whitespace, p.listOptions(p.listCandidateOptions()))
	case allowsKind(shape.True) || allowsKind(shape.False):
		p.proposeOptions(whitespace, p.listOptions(slices.Clip(booleanOptions)))
	}
}

// proposeValueContent proposes the next token of a string or a scalar, or its end.
func (p *proposer) proposeValueContent() {
	if p.position.MarkerLength > 0 {
		if p.position.MarkerLength == 1 && strings.Contains(p.value, "\n") {
			p.proposeEndings(feature{"first byte of a closer in multiline text", 0.1})
		} else {
			p.proposeEndings(feature{"rest of a closer", 20})
		}
		return
	}
	options := p.listOptions(p.listCandidateOptions())
	if !p.isInString() && p.value != "" {
		options = append(options, booleanOptions...)
	}
	isKnown := p.proposeOptions("", options)
	isCopy := p.value != "" && p.isInString() && p.proposeTurnCopy()
	switch {
	case p.value == "" || isCopy || isKnown:
	case !p.isInString():
		p.proposeEndings(feature{"end of an unknown number", 0.7})
	case len(p.value) <= lookaheadBytes:
		p.proposeEndings(feature{"end of an unknown string", 0.3})
	}
}

// proposeOptions proposes the rest of each option that starts with the current value, and reports whether there is one.
// whitespace precedes a value that has not begun.
func (p *proposer) proposeOptions(whitespace string, options []valueOption) (hasMatch bool) {
	for _, o := range options {
		rest, ok := strings.CutPrefix(o.text, p.value)
		switch features := slices.Clip(o.features); {
		case !ok:
			continue
		case p.value == "":
			p.addContent(whitespace+rest, features...)
		case rest == "":
			p.proposeEndings(append(features, feature{"complete value", 8})...)
		default:
			p.addContent(rest, append(features, feature{"partial value", 25})...)
		}
		hasMatch = true
	}
	return hasMatch
}

// addContent proposes the first token of the unescaped content text, in the form that the current value has.
func (p *proposer) addContent(text string, features ...feature) {
	if p.position.Phase == mask.InString {
		text = escapeText(text[:min(len(text), lookaheadBytes)])
	}
	p.addProposal(text, features...)
}

// maxUnrequestedOptions limits the listed values that are proposed although the last turn does not contain them.
const maxUnrequestedOptions = 8

// listOptions appends to options the values that the member's schema lists, and the previous value in this slot.
func (p *proposer) listOptions(options []valueOption) []valueOption {
	d := p.getDeclaration(p.position.Field)
	requestedFeatures := []feature{{"listed, and in the turn", 20}}
	if value := d.defaultValue; value != nil && (value.Kind == schema.String) == p.isInString() {
		features := []feature{{"default value", 1}}
		if p.isRequested(listedValue{value.Text, p.isInTurn(value.Text)}) {
			features = requestedFeatures
		}
		options = append(options, valueOption{value.Text, features})
	}
	unrequestedCount := 0
	for _, value := range d.listedValues {
		switch {
		case !p.isInString() || !strings.HasPrefix(value.text, p.value):
		case p.isRequested(value):
			options = append(options, valueOption{value.text, requestedFeatures})
		case unrequestedCount < maxUnrequestedOptions:
			options = append(options, valueOption{value.text, []feature{{"listed", 0.3}}})
			unrequestedCount++
		}
	}
	if i := p.findLastValue(p.currentSlot(), len(p.values)); i >= 0 && p.values[i].isString == p.isInString() {
		options = append(options, valueOption{p.values[i].text, []feature{{"same value as before", 3}}})
	}
	return options
}

var kindFeatures = [...]feature{
	kindQuotation: {"quotation", 2}, kindDate: {"date", 0.3}, kindIdentifier: {"identifier", 1},
	kindNumber: {"number", 2}, kindProperName: {"proper name", 1},
}

// listCandidateOptions returns the candidate values that start with the current value. Models mostly use them in order.
func (p *proposer) listCandidateOptions() (options []valueOption) {
	isInString, d := p.isInString(), p.getDeclaration(p.position.Field)
	labeledCandidates := d.labeledNumbers
	if isInString {
		labeledCandidates = d.labeledStrings
	}
	previousIndex := -1
	if i := p.findLastValue(p.currentSlot(), len(p.values)); i >= 0 {
		previousIndex = p.values[i].candidateIndex
	}
	isFirstUnused, isNextUnused := true, true
	for i := range p.candidates {
		c := &p.candidates[i]
		if c.kind != kindNumber && !isInString {
			continue
		}
		order := feature{"later unused candidate", 0.15}
		switch {
		case p.candidateUsage.usedCandidates.has(i):
			order = feature{"used candidate", 0.03}
		case isFirstUnused:
			order = feature{"first unused candidate", 2}
		case isNextUnused && i >= p.candidateUsage.nextIndex:
			order = feature{"next unused candidate", 2}
		}
		if !p.candidateUsage.usedCandidates.has(i) && (c.kind == kindNumber) != isInString {
			isFirstUnused, isNextUnused = false, isNextUnused && i < p.candidateUsage.nextIndex
		}
		if !strings.HasPrefix(c.text, p.value) && !strings.HasPrefix(c.normalized, p.value) {
			continue
		}
		features := []feature{kindFeatures[c.kind], order}
		if c.kind == kindNumber && isInString {
			features[0] = feature{"number in a string", 0.1}
		}
		if labeledCandidates.has(i) {
			features = append(features, feature{"labeled with the key", 5})
		} else if labeledCandidates&^p.candidateUsage.usedCandidates != 0 {
			features = append(features, feature{"another candidate is labeled", 0.3})
		}
		if previousIndex >= 0 && previousIndex < i && c.hasSameContext(&p.candidates[previousIndex]) {
			features = append(features, feature{"same context as the previous value", 15})
		}
		options = append(options, valueOption{c.text, features})
		if c.normalized != "" {
			options = append(options, valueOption{c.normalized, append(slices.Clip(features), feature{"normalized", 3})})
		}
	}
	return options
}

// proposeTurnCopy continues or ends a string that occurs in the last turn, ignoring case. It reports whether the string does.
func (p *proposer) proposeTurnCopy() bool {
	suffix := toLowerASCII(p.value[max(0, len(p.value)-lookaheadBytes):])
	start := -1
	for isFound := false; !isFound; {
		offset := strings.Index(p.lowerTurn[start+1:], suffix)
		if offset < 0 {
			return false
		}
		start += offset + 1
		isFound = start == 0 || len(suffix) == lookaheadBytes || !isWordByte(p.lowerTurn[start-1])
	}
	rest := p.turn[start+len(suffix):]
	nextRune, _ := utf8.DecodeRuneInString(strings.TrimLeft(rest, " "))
	nextWord, _, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	switch {
	case len(rest) > 0 && isWordByte(rest[0]) || len(rest) > 1 && rest[0] != ' ' && isWordByte(rest[1]):
		p.addContent(rest, feature{"copy: rest of a word", 8})
	case len(p.value) > lookaheadBytes:
		p.addContent(rest, feature{"copy: long, continues", 8})
		p.proposeEndings(feature{"copy: long, ends", 0.7})
	case !unicode.IsLetter(nextRune) && !unicode.IsDigit(nextRune):
		p.addContent(rest, feature{"copy: continues with punctuation", 0.7})
		p.proposeEndings(feature{"copy: ends at punctuation", 4})
	case len(nextWord) < minWordLength:
		p.addContent(rest, feature{"copy: continues with a short word", 0.5})
		p.proposeEndings(feature{"copy: ends before a short word", 4})
	default:
		p.addContent(rest, feature{"copy: continues with a long word", 2})
		p.proposeEndings(feature{"copy: ends before a long word", 2})
	}
	return true
}
