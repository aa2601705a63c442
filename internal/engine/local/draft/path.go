package draft

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
)

// These features are indexed by the number of remaining candidate values: none, one or more.
var (
	endFeatures         = [3]feature{{"end, no candidate", 2}, {"end, one candidate", 0.4}, {"end, more candidates", 0.1}}
	newObjectFeatures   = [3]feature{{"object, no candidate", 0.1}, {"object, one candidate", 0.6}, {"object, more candidates", 1}}
	optionalKeyFeatures = [3]feature{{"key, no candidate", 0.7}, {"key, one candidate", 1}, {"key, more candidates", 1}}
	anotherCallFeatures = [3]feature{{"call, no candidate", 0.005}, {"call, one candidate", 0.05}, {"call, more candidates", 0.3}}
)

var alternativeFeature = feature{"alternative syntax", 0.2}

// proposeEndings proposes each way to end the current value, if there is one, and to continue to the next.
func (p *proposer) proposeEndings(features ...feature) {
	if p.endingProposals == nil {
		p.endingProposals = p.scorePaths(p.listPaths())
	}
	for _, ending := range p.endingProposals {
		if ending.id != noToken {
			p.proposals = append(p.proposals, Proposal{ending.id, slices.Concat(features, ending.features)})
		}
	}
}

// proposeMarkers proposes the markers that may end free text.
func (p *proposer) proposeMarkers() {
	features := []feature{{"marker in text", 0.1}}
	switch isAtStart := p.isAtTextStart(); {
	case isAtStart && p.phaseStart > p.promptLength:
		features[0] = feature{"marker before later text", 1}
	case isAtStart && p.isToolResult:
		features[0] = feature{"marker after a tool result", 0.7}
	case isAtStart:
		features[0] = feature{"marker after a message", 4}
	case p.position.MarkerLength > 0:
		features[0] = feature{"rest of a marker", 100}
	}
	for _, path := range p.listPaths() {
		pathFeatures := features
		if path.Target != mask.TargetCall {
			pathFeatures = append(features, feature{"marker that starts no call", 1})
		}
		p.addToken(p.encodePath(path), pathFeatures...)
	}
}

// proposeUndeclaredKey proposes the key that came next in an earlier object, or else the end of the key.
func (p *proposer) proposeUndeclaredKey() {
	nextKey, _ := p.findNextKey()
	if rest, ok := strings.CutPrefix(nextKey, p.position.Field.Key); ok && rest != "" {
		p.addProposal(rest, feature{"same next key", 100})
	}
	p.proposeEndings(feature{"end of an undeclared key", 30})
}

func (p *proposer) listPaths() []mask.Path {
	nextKey, hasNextKey := p.findNextKey()
	return p.matcher.ListPaths(func(field grammar.Field) int {
		switch {
		case field.Key == "":
			return 5
		case hasNextKey && field.Key == nextKey:
			return 0
		case field.IsRequired:
			return 1
		case p.isKeyWritten(field.Key):
			return 4 // some grammars do not track optional keys
		case p.getDeclaration(field).isKeyInTurn || p.hasRequestedValue(field):
			return 2
		default:
			return 3
		}
	})
}

// isKeyWritten reports whether the current call has a value for key.
func (p *proposer) isKeyWritten(key string) bool {
	for _, value := range slices.Backward(p.recentValues()) {
		if value.key == key || value.key == nameKey {
			return value.key == key
		}
	}
	return p.position.Field.Key == key
}

// findNextKey returns the key that followed the previous value in the slot of the current value or, between values, of the last.
func (p *proposer) findNextKey() (key string, found bool) {
	current, end := p.currentSlot(), len(p.values)
	if !p.position.Phase.IsInValue() {
		if end == 0 {
			return "", false
		}
		current, end = p.values[end-1].valueSlot, end-1
	}
	switch i := p.findLastValue(current, end); {
	case i < 0:
		return "", false
	case i+1 < len(p.values):
		return p.values[i+1].key, true
	default:
		return current.key, true
	}
}

// encodePath returns the first token of path.
func (p *proposer) encodePath(path mask.Path) token.ID {
	switch {
	case strings.HasPrefix(path.Text, controlText):
		return path.ControlToken
	case path.Target == mask.TargetCall && len(path.Text) < lookaheadBytes:
		return p.encodeFirstToken(path.Text + p.listNames(path.Tools, "")[0].text) // a token may span the start of the name
	default:
		return p.encodeFirstToken(path.Text)
	}
}

// scorePaths returns a proposal for each path. It has noToken if the path is empty or the grammar rejects its token.
func (p *proposer) scorePaths(paths []mask.Path) []Proposal {
	usage := p.computeCandidateUsage(p.value)
	remainingCount := min(p.countRemainingCandidates(usage), 2)
	nextKey, hasNextKey := p.findNextKey()
	hasOneTarget := !slices.ContainsFunc(paths, func(path mask.Path) bool { return path.Target != paths[0].Target })
	canEnd := slices.ContainsFunc(paths, func(path mask.Path) bool { return path.Text == "" })

	endings := make([]Proposal, len(paths))
	for i, path := range paths {
		ending := &endings[i]
		ending.id = p.encodePath(path)
		if !p.matcher.Allows(ending.id) {
			ending.id = noToken
		}
		switch {
		case hasOneTarget:
			ending.features = []feature{{"only target", 2}}
		case canEnd && path.Target == mask.TargetCall && !p.position.Phase.IsInValue():
			// The end token is not proposed, so the odds are against it directly.
			ending.features = []feature{anotherCallFeatures[remainingCount]}
		default:
			ending.features = []feature{p.scoreTarget(path, usage, remainingCount)}
			if hasNextKey {
				ending.features = append(ending.features, p.compareWithPrevious(path, nextKey))
			}
		}
		isEquivalent := func(other mask.Path) bool { return other.Target == path.Target && other.LastKey == path.LastKey }
		if slices.ContainsFunc(paths[:i], isEquivalent) {
			ending.features = append(ending.features, alternativeFeature)
		}
	}
	return endings
}

func (p *proposer) scoreTarget(path mask.Path, usage candidateUsage, remainingCount int) feature {
	switch {
	case path.Target == mask.TargetEnd:
		return endFeatures[remainingCount]
	case path.Target == mask.TargetCall, path.Target == mask.TargetObject:
		return newObjectFeatures[remainingCount]
	case path.Target == mask.TargetItem && p.isListContinued(usage):
		return feature{"item: list continues in the turn", 15}
	case path.Target == mask.TargetItem:
		return feature{"item", 0.5}
	case path.Field.Key == "":
		return feature{"key: undeclared", 0.01}
	case p.hasRequestedValue(path.Field):
		return feature{"key: value in the turn", 5}
	case p.getDeclaration(path.Field).isKeyInTurn:
		return feature{"key: in the turn", 2}
	default:
		return optionalKeyFeatures[remainingCount]
	}
}

// compareWithPrevious reports, as a feature, whether path leads to nextKey, as the previous value in this slot did.
// A call that was followed by another is no evidence of a third, so both ways to end a call count as the same.
func (p *proposer) compareWithPrevious(path mask.Path, nextKey string) feature {
	key := cmp.Or(path.LastKey, p.position.Field.Key)
	if path.Target == mask.TargetEnd || path.Target == mask.TargetCall {
		key = nameKey
	}
	if key == nextKey {
		return feature{"same ending as before", 4}
	}
	return feature{"different ending than before", 0.1}
}
