package family

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
)

// A Family binds a Format to one model's vocabulary and chat template.
type Family struct {
	*Format
	tokenizer *token.Tokenizer
	template  *template.Template // nil when the model has none

	// SupportsReasoning reports whether the model can generate reasoning before its answer.
	SupportsReasoning bool

	usesRenderPrompt bool // Format.RenderPrompt renders the prompt instead of the template
	systemSupport    systemSupport
}

// New binds format to a model. chatTemplate may be nil if format has RenderPrompt.
func New(format *Format, tokenizer *token.Tokenizer, chatTemplate *template.Template) *Family {
	f := &Family{Format: format, tokenizer: tokenizer, template: chatTemplate}
	isFamilyTemplate := chatTemplate == nil || format.matchesTemplate(chatTemplate.Source())
	f.usesRenderPrompt = chatTemplate == nil || format.RenderPrompt != nil && isFamilyTemplate && !format.PrefersTemplate
	if !f.usesRenderPrompt {
		f.systemSupport = probeSystemSupport(chatTemplate)
	}
	opener, closer := strings.TrimSpace(format.Reasoning.Open), strings.TrimSpace(format.Reasoning.Close)
	switch {
	case opener == "":
	case chatTemplate == nil:
		f.SupportsReasoning = f.hasControlToken(opener) || format.RequiresReasoning
	case format.RequiresReasoning, strings.Contains(chatTemplate.Source(), opener), strings.Contains(chatTemplate.Source(), closer):
		f.SupportsReasoning = true
	default:
		// Another family's template does not show whether the model reasons, so the vocabulary decides.
		f.SupportsReasoning = !isFamilyTemplate && len(format.TemplateMarkers) > 0 && f.hasControlToken(opener)
	}
	return f
}

// EndTokens returns the stop token IDs: the template's EOS token and the format's EndMarkers.
func (f *Family) EndTokens() []token.ID {
	markers := f.EndMarkers
	if f.template != nil {
		markers = append([]string{f.template.EOS()}, markers...)
	}
	var ids []token.ID
	for _, marker := range markers {
		if id, ok := f.tokenizer.LookupControl(marker); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// A Stage is a state of a turn in which generation can start. The prompt determines the initial stage. The others resume
// generation after an interruption.
type Stage int

// The stages of a turn.
const (
	BeforeReasoning Stage = iota // the model may open its reasoning
	InReasoning
	AtAnswer // text, JSON or calls come next
	AtName   // a call has been opened and its tool's name comes next
	InText   // the answer's text has begun
)

// detectInitialStage returns the stage in which generation starts, from the end of prompt.
func (f *Family) detectInitialStage(prompt []token.Piece) Stage {
	var suffix string
	for _, piece := range prompt[max(0, len(prompt)-2):] {
		suffix += encodePiece(piece)
	}
	suffix = strings.TrimRight(suffix, whitespace)
	switch {
	case f.RequiresReasoning:
		return BeforeReasoning
	case !f.SupportsReasoning, strings.HasSuffix(suffix, f.encodeMarker(strings.TrimSpace(f.Reasoning.Close))):
		return AtAnswer
	case strings.HasSuffix(suffix, f.encodeMarker(strings.TrimSpace(f.Reasoning.Open))):
		return InReasoning
	default:
		return BeforeReasoning
	}
}

// splitMarker splits marker into control tokens and text.
func (f *Family) splitMarker(marker string) []token.Piece {
	pieces := f.tokenizer.Split(marker)
	for i, piece := range pieces {
		pieces[i].IsControl = piece.IsControl && !slices.Contains(f.PlainTextMarkers, piece.Text)
	}
	return pieces
}

// encodeMarker returns marker in the scanner's representation.
func (f *Family) encodeMarker(marker string) string {
	var encoded strings.Builder
	for _, piece := range f.splitMarker(marker) {
		encoded.WriteString(encodePiece(piece))
	}
	return encoded.String()
}
