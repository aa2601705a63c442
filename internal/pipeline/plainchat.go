package pipeline

import (
	"context"
	"strings"

	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
)

// In plain chat the grammar only excludes stray control tokens and requires reasoning to be closed. A model rarely violates
// that, so an engine may ignore the grammar, which is faster. At the first violation the token is discarded and decoding
// continues with the grammar, so the result is the same as that of constrained decoding throughout.

// isPlainChat reports whether a violation of the grammar of rules can be detected from a single token.
func (p *Pipeline) isPlainChat(rules family.Rules) bool {
	hasMessageHeaders := p.Family.TextOpen != ""
	hasMultiTokenOpening := rules.Stage == family.BeforeReasoning && len(p.Tokenizer.Split(strings.TrimSpace(p.Family.Reasoning.Open))) > 1
	return !rules.HasTools && rules.JSON == nil && !hasMessageHeaders && !hasMultiTokenOpening
}

// isStrayMarker reports whether piece is a control token that the grammar of plain chat does not allow next.
func (g *generation) isStrayMarker(piece token.Piece) bool {
	switch {
	case !piece.IsControl:
		return false
	case g.parser.IsInReasoning:
		return !strings.Contains(g.Family.Reasoning.Close, piece.Text)
	default:
		return g.getCurrentStage() != family.BeforeReasoning || !strings.Contains(g.Family.Reasoning.Open, piece.Text)
	}
}

func (g *generation) getCurrentStage() family.Stage {
	switch {
	case g.parser.IsInReasoning:
		return family.InReasoning
	case len(g.output) == g.startIndex:
		return g.stage
	default:
		return family.InText
	}
}

// restartWithGrammar aborts the engine request, and continues from the same output with the grammar enforced.
// The parser keeps its state.
func (g *generation) restartWithGrammar(ctx context.Context) error {
	if len(g.output) >= g.maxTokens {
		return errTokenLimit
	}
	g.abortRequest()
	g.isGrammarOptional = false
	return g.startRequest(ctx, g.getCurrentStage())
}
