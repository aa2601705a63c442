package mask

import (
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/token"
)

// maxForcedLength bounds the bytes and tokens that one call looks ahead.
const maxForcedLength = 4096

// A transition is one way to advance: a byte, the token of an OpToken node, or the end of the output.
type transition struct {
	kind  transitionKind
	byte  byte
	token token.ID
}

type transitionKind uint8

const (
	transitionByte transitionKind = iota
	transitionToken
	transitionEnd
)

// findTransitions returns one possible transition, and their count, capped at 2.
func (w *walker) findTransitions(threads []thread) (found transition, count int) {
	addTransition := func(m transition) {
		if count == 0 || m != found {
			found, count = m, min(count+1, 2)
		}
	}
	for i := range threads {
		if leaf := threads[i].leaf; leaf == nil {
			addTransition(transition{kind: transitionEnd})
		} else if leaf.Op == grammar.OpToken {
			addTransition(transition{kind: transitionToken, token: leaf.Token})
		} else if leaf.Op == grammar.OpText && !leaf.EndsWithMarker {
			return transition{}, 2
		}
	}
	for b := range computeFirstSet(threads).all() {
		if count == 2 {
			break
		}
		if w.canRead(threads, b) {
			addTransition(transition{byte: b})
		}
	}
	return found, count
}

func (w *walker) canRead(threads []thread, b byte) bool {
	for _, t := range threads {
		if t.leaf != nil {
			if canContinue, canEnd := w.stepThread(&t, b); canContinue || canEnd {
				return true
			}
		}
	}
	return false
}

// A lookahead is output beyond the matcher's position: final tokens, followed by text that is not yet tokenized.
type lookahead struct {
	*walker
	threads []thread
	ids     []token.ID
	text    []byte
}

// applyTransition applies next, and reports whether the lookahead can continue.
func (la *lookahead) applyTransition(next transition) bool {
	switch next.kind {
	case transitionByte:
		threads := la.step(la.threads, next.byte)
		if len(threads) == 0 || la.work > maxWork {
			return false
		}
		la.threads, la.text = threads, append(la.text, next.byte)
		return true
	case transitionToken:
		ids := la.tokenizer.EncodeContinuation(string(la.text))
		ids, size := la.truncateTokens(ids, len(la.text))
		if size < len(la.text) || !la.isValidID(next.token) || la.IsEnd(next.token) {
			return false
		}
		la.ids, la.text = append(append(la.ids, ids...), next.token), la.text[:0]
		la.threads = la.stepToken(la.threads, next.token, la.texts[next.token])
		return true
	default:
		return false
	}
}

// truncateTokens returns the leading text tokens of ids that fit in maxBytes, and their size in bytes.
func (v *Vocab) truncateTokens(ids []token.ID, maxBytes int) ([]token.ID, int) {
	size := 0
	for i, id := range ids {
		if v.texts[id] == "" || size+len(v.texts[id]) > maxBytes {
			return ids[:i], size
		}
		size += len(v.texts[id])
	}
	return ids, size
}

// ForcedTokens returns the tokens that must come next, in their canonical tokenization, for jump-forward decoding.
// It omits trailing tokens that some valid continuation would tokenize differently, and never returns an end token.
// It does not advance the matcher.
func (m *Matcher) ForcedTokens() []token.ID {
	la := lookahead{walker: m.vocab.acquireWalker(), threads: m.threads}
	defer la.release()
	for len(la.ids)+len(la.text) < maxForcedLength {
		if next, n := la.findTransitions(la.threads); n != 1 || !la.applyTransition(next) {
			break
		}
	}
	return append(la.ids, la.tokenizeStablePrefix()...)
}

// tokenizeStablePrefix returns the leading tokens of the pending text that no valid continuation changes.
func (la *lookahead) tokenizeStablePrefix() []token.ID {
	if len(la.text) == 0 {
		return nil
	}
	text := string(la.text)
	ids, _ := la.truncateTokens(la.tokenizer.EncodeContinuation(text), len(text))
	keepCommonPrefix := func(other string) {
		otherIDs := la.tokenizer.EncodeContinuation(other)
		n := 0
		for n < len(ids) && n < len(otherIDs) && ids[n] == otherIDs[n] {
			n++
		}
		ids = ids[:n]
	}
	// A token that starts in the text and extends past its end changes the tokenization of the text before it.
	for start := max(0, len(text)-la.maxTokenBytes); start < len(text) && len(ids) > 0; start++ {
		if n := la.allTokens.findNode(text[start:]); n != nil && la.canReachToken(la.threads, n) {
			keepCommonPrefix(text[:start])
		}
	}
	// Pre-tokenization splits text into words, and how it splits whitespace depends on the next character.
	if last := text[len(text)-1]; last <= ' ' {
		isClassChecked := [2]bool{}
		for b := range computeFirstSet(la.threads).all() {
			if class := min(int(b)/(' '+1), 1); b < utf8.RuneSelf && !isClassChecked[class] && la.canRead(la.threads, b) {
				isClassChecked[class] = true
				keepCommonPrefix(text + string(b))
			}
		}
	}
	return ids
}

// canReachToken reports whether threads can read the remaining bytes of some token below n.
func (w *walker) canReachToken(threads []thread, n *node) bool {
	for i, b := range w.allTokens.labels[n.firstChild : n.firstChild+n.childCount] {
		if child := &w.allTokens.nodes[int(n.firstChild)+i]; w.canRead(threads, b) &&
			(child.terminalEnd > child.start || w.canReachToken(w.step(threads, b), child)) {
			return true
		}
	}
	return false
}
