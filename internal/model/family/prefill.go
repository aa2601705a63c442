package family

import "github.com/llamada/llamada/internal/model/token"

// AppendPrefill appends text to prompt as the start of the answer. Generation then starts in the stage InText.
func (f *Family) AppendPrefill(prompt []token.Piece, stage Stage, text string) []token.Piece {
	if stage == InReasoning {
		prompt = append(prompt, f.tokenizer.Split(f.Reasoning.Close)...)
	}
	prompt = append(prompt, f.tokenizer.Split(f.TextOpen)...)
	return append(prompt, token.Piece{Text: text})
}
