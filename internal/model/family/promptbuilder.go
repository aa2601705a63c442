package family

import (
	"cmp"
	"strings"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
)

// A promptBuilder accumulates the output of Format.RenderPrompt. Client input must go through writeText, which never produces a
// control token.
type promptBuilder struct {
	*Family
	pieces      []token.Piece
	pendingText strings.Builder // the text since the last control token
	err         error
}

func (p *promptBuilder) writeText(texts ...string) {
	for _, text := range texts {
		p.pendingText.WriteString(strings.ToValidUTF8(text, "\uFFFD"))
	}
}

// writeTrusted writes constant text, in which control token strings become control tokens.
func (p *promptBuilder) writeTrusted(trusted ...string) {
	for _, piece := range p.tokenizer.Split(strings.Join(trusted, "")) {
		if piece.IsControl {
			p.pieces = append(p.flush(), piece)
		} else {
			p.pendingText.WriteString(piece.Text)
		}
	}
}

// flush ends the pending text piece, and returns all pieces.
func (p *promptBuilder) flush() []token.Piece {
	if p.pendingText.Len() > 0 {
		p.pieces = append(p.pieces, token.Piece{Text: p.pendingText.String()})
		p.pendingText.Reset()
	}
	return p.pieces
}

func (p *promptBuilder) writeEnclosed(opener, text, closer string) {
	p.writeTrusted(opener)
	p.writeText(text)
	p.writeTrusted(closer)
}

// formatArguments formats raw as Python does, but preserves the text of numbers.
func (p *promptBuilder) formatArguments(raw string) string {
	return p.recordError(template.FormatPythonJSON([]byte(raw)))
}

// formatSchema formats raw as a round trip through Python's json module does.
func (p *promptBuilder) formatSchema(raw string) string {
	return p.recordError(template.FormatRoundTripJSON([]byte(raw)))
}

func (p *promptBuilder) recordError(text string, err error) string {
	p.err = cmp.Or(p.err, err)
	return text
}

// writeCalls writes past calls with the format's markers.
func (p *promptBuilder) writeCalls(calls []template.Call, writeArguments func(string)) {
	for i, call := range calls {
		p.writeEnclosed(selectString(i == 0, p.Section.Open, p.Separator)+p.Call.Open, call.Name, p.AfterName)
		writeArguments(string(call.Arguments))
		p.writeTrusted(p.Call.Close, selectString(i == len(calls)-1, p.Section.Close, ""))
	}
}

func selectString(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}
