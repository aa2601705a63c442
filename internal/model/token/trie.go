package token

import (
	"iter"
	"strings"
)

// noToken is the ID that denotes the absence of a token.
const noToken ID = -1

// A tokenTrie finds tokens in text. The zero value is an empty trie.
type tokenTrie struct {
	tokenStrings []string
	isFirstByte  [256]bool
	root         trieNode
}

type trieNode struct {
	edgeLabels string // the byte that labels the edge to each child
	children   []*trieNode
	isTerminal bool
	id         ID
}

func (t *tokenTrie) add(tokenString string, id ID) {
	t.tokenStrings = append(t.tokenStrings, tokenString)
	t.isFirstByte[tokenString[0]] = true
	node := &t.root
	for i := range len(tokenString) {
		if strings.IndexByte(node.edgeLabels, tokenString[i]) < 0 {
			node.edgeLabels, node.children = node.edgeLabels+tokenString[i:i+1], append(node.children, &trieNode{})
		}
		node = node.children[strings.IndexByte(node.edgeLabels, tokenString[i])]
	}
	node.isTerminal, node.id = true, id
}

// matchLongest returns the longest entry that is a prefix of text, or length 0.
func (t *tokenTrie) matchLongest(text string) (id ID, length int) {
	for prefixID, prefixLength := range t.matchPrefixes(text) {
		id, length = prefixID, prefixLength
	}
	return id, length
}

// matchPrefixes yields the ID and length of each entry that is a prefix of text, shortest first.
func (t *tokenTrie) matchPrefixes(text string) iter.Seq2[ID, int] {
	return func(yield func(ID, int) bool) {
		node := &t.root
		for i := range len(text) {
			childIndex := strings.IndexByte(node.edgeLabels, text[i])
			if childIndex < 0 {
				return
			}
			node = node.children[childIndex]
			if node.isTerminal && !yield(node.id, i+1) {
				return
			}
		}
	}
}

// split yields the entries in text, leftmost-longest, and the text between them with the ID noToken. It yields no empty string.
func (t *tokenTrie) split(text string) iter.Seq2[string, ID] {
	return func(yield func(string, ID) bool) {
		start := 0
		for i := t.findCandidate(text, 0); i < len(text); i = t.findCandidate(text, i+1) {
			id, length := t.matchLongest(text[i:])
			if length == 0 {
				continue
			}
			if start < i && !yield(text[start:i], noToken) || !yield(text[i:i+length], id) {
				return
			}
			start = i + length
			i = start - 1
		}
		if start < len(text) {
			yield(text[start:], noToken)
		}
	}
}

// findCandidate returns the first index, at or after offset, whose byte is the first byte of an entry, or len(text).
func (t *tokenTrie) findCandidate(text string, offset int) int {
	if len(t.root.edgeLabels) == 0 {
		return len(text)
	}
	for offset < len(text) && !t.isFirstByte[text[offset]] {
		offset++
	}
	return offset
}
