package draft

import (
	"strings"

	"github.com/llamada/llamada/internal/constraint/mask"
)

// repeatFeatures lists the features of a repeat by its length in bytes. A longer repeat is more likely to continue.
var repeatFeatures = []struct {
	minLength       int
	inProse, inCall feature
}{
	{maxMatchLength, feature{"repeat in prose: maximum", 60}, feature{"repeat in a call: maximum", 4}},
	{48, feature{"repeat in prose: 48 bytes", 8}, feature{"repeat in a call: 48 bytes", 4}},
	{24, feature{"repeat in prose: 24 bytes", 2}, feature{"repeat in a call: 24 bytes", 2}},
	{12, feature{"repeat in prose: 12 bytes", 0.7}, feature{"repeat in a call: 12 bytes", 1}},
	{6, feature{"repeat in prose: 6 bytes", 0.25}, feature{"repeat in a call: 6 bytes", 0.6}},
	{1, feature{"repeat in prose: 1 byte", 0.1}, feature{"repeat in a call: 1 byte", 0.25}},
}

// proposeRepeat proposes what followed the longest earlier occurrence of the end of the text (prompt lookup decoding).
// In a string or in free text, that occurrence may also be in the other form: raw if the output is escaped, and vice versa.
func (p *proposer) proposeRepeat() {
	if len(p.text) == 0 {
		return
	}
	source, pattern := p.text[:len(p.text)-1], p.text[max(0, len(p.text)-maxMatchLength):]
	directMatch := p.ngrams.findLongestMatch(source, pattern)
	if !p.isInString() && p.position.Phase != mask.InText {
		p.addRepeat(p.readExcerpt(directMatch.end), directMatch.length)
		return
	}

	content := string(p.text[max(p.phaseStart, len(p.text)-maxMatchLength):])
	convertedContent, convertSource, writtenEscape := escapeText(content), unescapeText, ""
	if p.position.Phase == mask.InString {
		if endsInEscape(content) {
			writtenEscape = `\`
		}
		convertedContent, convertSource = unescapeText(strings.TrimSuffix(content, writtenEscape)), escapeText
	}
	convertedMatch := directMatch
	if convertedContent != content {
		convertedMatch = p.ngrams.findLongestMatch(source, []byte(convertedContent))
	}
	directRest := p.readExcerpt(directMatch.end)
	convertedRest, canConvert := strings.CutPrefix(convertSource(p.readExcerpt(convertedMatch.end)), writtenEscape)
	// A match that covers an escape, or a character that needs one, shows the form of the source.
	coversEscape := func(text string, m ngramMatch) bool {
		return strings.ContainsAny(text[max(0, len(text)-m.length):], "\\\"\n\r\t")
	}
	isDirect, isConverted := coversEscape(content, directMatch), coversEscape(convertedContent, convertedMatch) || writtenEscape != ""
	switch {
	case canConvert && isConverted && convertedMatch.length+len(content) > directMatch.length+len(convertedContent):
		p.addRepeat(convertedRest, convertedMatch.length)
	case !canConvert || isDirect || p.encodeFirstToken(directRest) == p.encodeFirstToken(convertedRest):
		p.addRepeat(directRest, directMatch.length)
	case p.position.Phase != mask.InString:
		p.addRepeat(convertedRest, convertedMatch.length)
	case !p.addRepeat(directRest, directMatch.length):
		p.addRepeat(convertedRest, convertedMatch.length)
	default:
		p.addRepeat(convertedRest, convertedMatch.length, feature{"repeat: source may be raw", 0.9})
	}
}

// addRepeat proposes rest, which followed a match of matchLength bytes, and reports whether the grammar allows it.
func (p *proposer) addRepeat(rest string, matchLength int, features ...feature) bool {
	for _, tier := range repeatFeatures {
		switch {
		case matchLength < tier.minLength:
		case p.isInLongText():
			return p.addProposal(rest, append(features, tier.inProse)...)
		case p.value == "" && (p.isInString() || p.position.Phase == mask.BeforeValue):
			return p.addProposal(rest, append(features, tier.inCall, feature{"repeat into a new value", 0.2})...)
		default:
			return p.addProposal(rest, append(features, tier.inCall)...)
		}
	}
	return false
}

// readExcerpt returns the text of a few tokens from offset on.
func (p *proposer) readExcerpt(offset int) string {
	return string(p.text[offset:min(offset+lookaheadBytes, len(p.text))])
}
