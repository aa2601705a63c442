package draft

import (
	"strings"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
)

// lookaheadBytes is the length of the prefix of a text that determines its first token.
const lookaheadBytes = 24

const noToken token.ID = -1

// A proposer collects the proposals at one position.
type proposer struct {
	*State
	value           string // State.currentValue
	proposals       []Proposal
	endingProposals []Proposal // one for each path; nil until needed
}

// A valueOption is a possible value, with the features that predict it.
type valueOption struct {
	text     string
	features []feature
}

// Propose returns the tokens that may come next. The grammar allows each of them.
func (s *State) Propose() []Proposal {
	p := proposer{State: s, value: s.currentValue()}
	switch s.position.Phase {
	case mask.InText:
		p.proposeMarkers()
	case mask.InSyntax:
		p.proposeEndings(feature{"between values", 30})
	case mask.InKey:
		p.proposeUndeclaredKey()
	case mask.InName:
		p.proposeNames()
	case mask.BeforeValue:
		p.proposeValueStart()
	case mask.InString, mask.InRawText, mask.InScalar:
		p.proposeValueContent()
	}
	p.proposeRepeat()
	if len(p.proposals) == 0 && p.value != "" {
		p.proposeEndings(feature{"no other proposal", 0.1})
	}
	return p.proposals
}

// addProposal proposes the first token of text, and reports whether the grammar allows it.
func (p *proposer) addProposal(text string, features ...feature) bool {
	return p.addToken(p.encodeFirstToken(text), features...)
}

func (p *proposer) addToken(id token.ID, features ...feature) bool {
	isAllowed := p.matcher.Allows(id)
	if isAllowed {
		p.proposals = append(p.proposals, Proposal{id, features})
	}
	return isAllowed
}

// encodeFirstToken returns noToken if text is empty or starts with a control token.
func (p *proposer) encodeFirstToken(text string) token.ID {
	text, _, _ = strings.Cut(text[:min(len(text), lookaheadBytes)], controlText)
	if tokens := p.vocab.Tokenizer().EncodeContinuation(text); len(tokens) > 0 {
		return tokens[0]
	}
	return noToken
}
