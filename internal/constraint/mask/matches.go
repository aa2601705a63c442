package mask

import (
	"sync"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

var byteVocab = sync.OnceValue(func() *Vocab { return NewVocab(token.NewByteTokenizer(), nil) })

// Matches reports whether tree matches text. It is meant for trees without OpToken nodes.
func Matches(tree *grammar.Tree, text string) bool {
	m := byteVocab().NewMatcher(tree)
	for _, b := range []byte(text) {
		if m.Accept(token.ID(b)) != nil {
			return false
		}
	}
	return hasFinishedThread(m.threads)
}
