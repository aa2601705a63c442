package draft

import (
	"bytes"
	"strings"
	"unicode"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
)

const (
	controlText  = "\xff" // mask.ControlByte
	maxTurnBytes = 2048
)

// A prompt holds what is derived from a sequence's prompt, whatever its chat template, and the caches that copies of a State share.
type prompt struct {
	vocab        *mask.Vocab
	promptLength int // in bytes

	turn         string // the end of the last message, which most values come from
	lowerTurn    string // turn in lower case, at the same offsets
	isToolResult bool   // turn looks like the result of a tool, not like a user's message
	turnStems    map[string]bool
	candidates   []candidateValue

	ngrams       ngramIndex
	declarations map[grammar.Field]*declaration
	rankedTools  []*grammar.Tool // nil until a name is predicted
}

// newPrompt also returns the text of tokens.
func newPrompt(vocab *mask.Vocab, tokens []token.ID) (*prompt, []byte) {
	text := make([]byte, 0, 4*len(tokens)+1024)
	var endOffsets []int
	for _, id := range tokens {
		piece := vocab.Text(id)
		if piece == "" {
			piece = controlText
			if vocab.IsEnd(id) {
				endOffsets = append(endOffsets, len(text))
			}
		}
		text = append(text, piece...)
	}
	turn := findLastTurn(text, endOffsets)
	p := &prompt{vocab: vocab, promptLength: len(text), declarations: map[grammar.Field]*declaration{}}
	// A user's turn has two control tokens: the end of the previous turn, and its own start.
	p.isToolResult = strings.ContainsAny(turn, "{<") || strings.Count(turn, controlText) > 2
	p.turn = strings.ReplaceAll(turn, controlText, "\n")
	p.lowerTurn, p.turnStems, p.candidates = toLowerASCII(p.turn), collectStems(p.turn), findCandidateValues(p.turn)
	return p, text
}

// findLastTurn returns the end of the last message in text. endOffsets holds the offsets of the end-of-turn tokens.
func findLastTurn(text []byte, endOffsets []int) string {
	// Skip the header of the model's turn, which has only markers, whitespace and role names.
	end := len(text)
	start := bytes.LastIndexByte(text, mask.ControlByte)
	for start > 0 && isHeaderText(text[start+1:end]) {
		start, end = bytes.LastIndexByte(text[:start], mask.ControlByte), start
	}
	// Some templates close every turn with an end token, and then the turn may have other control tokens inside.
	if count := len(endOffsets); count > 0 && endOffsets[count-1] >= end {
		start, end = 0, endOffsets[count-1]
		if count > 1 {
			start = endOffsets[count-2]
		}
	}
	turn := string(text[max(0, start, end-maxTurnBytes):end])
	// Llama's template puts the tools before the first user message, as indented JSON.
	if _, message, found := strings.CutLast(turn, "\n}\n\n"); found {
		return message
	}
	return turn
}

// isHeaderText reports whether text, which lies between control tokens, is short and has no space, digit or capital letter in it.
func isHeaderText(text []byte) bool {
	const maxHeaderBytes = 48
	isMessageRune := func(r rune) bool { return r == ' ' || r > unicode.MaxASCII || unicode.IsUpper(r) || unicode.IsDigit(r) }
	return len(text) <= maxHeaderBytes && !bytes.ContainsFunc(bytes.TrimSpace(text), isMessageRune)
}
