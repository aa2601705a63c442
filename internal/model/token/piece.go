// Package token implements tokenization and detokenization.
package token

// An ID is a token's index in the vocabulary.
type ID int32

// A Piece is a part of a prompt or of output: one control token, or plain text. Plain text that equals a control token's string
// is still plain text.
type Piece struct {
	Text      string
	IsControl bool
}
