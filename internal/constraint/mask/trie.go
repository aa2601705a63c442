package mask

import (
	"bytes"
	"math/bits"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/model/token"
)

// A trie indexes tokens by their bytes. A node's children are contiguous, and so are the tokens of a subtree.
type trie struct {
	nodes  []node // the root first
	labels []byte // the byte that leads to each node
	ids    []token.ID
}

type node struct {
	firstChild, childCount  int32
	start, terminalEnd, end int32 // ids[start:terminalEnd] end at this node, and ids[terminalEnd:end] below it
	height                  uint8 // the length of the longest path below this node
	charSet                 dfa.CharSet
}

type trieEntry struct {
	text string
	id   token.ID
}

// newTrie requires entries to be sorted.
func newTrie(entries []trieEntry) *trie {
	t := &trie{nodes: make([]node, 1, 1+len(entries)*9/4), labels: []byte{0}, ids: make([]token.ID, len(entries))}
	for i, e := range entries {
		t.ids[i] = e.id
	}
	t.nodes[0].end = int32(len(entries))
	t.buildSubtree(entries, 0, 0, partialChar{})
	return t
}

const allCharSets = 1<<dfa.CharSetCount - 1

var asciiCharSets = func() (table [128]uint8) {
	for r := range rune(len(table)) {
		table[r] = dfa.FindCharSets(r, r)
	}
	return table
}()

// readCharSets reads the byte b, and returns the bitmask of the character sets that contain the character it ends.
func readCharSets(char *partialChar, b byte, endsToken bool) uint8 {
	switch r := char.readUTF8(b); {
	case r == malformedChar:
		*char = partialChar{}
		return 0
	case r == incompleteChar && endsToken:
		return dfa.FindCharSets(char.lo, char.hi)
	case r == incompleteChar:
		return allCharSets
	case r < rune(len(asciiCharSets)):
		return asciiCharSets[r]
	default:
		return dfa.FindCharSets(r, r)
	}
}

func findSmallestCharSet(charSets uint8) dfa.CharSet {
	return min(dfa.CharSet(bits.TrailingZeros8(charSets)), dfa.CharSetCount)
}

// buildSubtree builds the subtree at nodeIndex, and returns the bitmask of the character sets that contain all of it.
func (t *trie) buildSubtree(entries []trieEntry, nodeIndex int32, depth int, char partialChar) uint8 {
	n := t.nodes[nodeIndex]
	for n.terminalEnd = n.start; n.terminalEnd < n.end && len(entries[n.terminalEnd].text) == depth; {
		n.terminalEnd++
	}
	n.firstChild = int32(len(t.nodes))
	for i := n.terminalEnd; i < n.end; i++ {
		if b := entries[i].text[depth]; i == n.terminalEnd || b != t.labels[len(t.labels)-1] {
			t.nodes, t.labels = append(t.nodes, node{start: i}), append(t.labels, b)
			n.childCount++
		}
		t.nodes[len(t.nodes)-1].end = i + 1
	}
	charSets := uint8(allCharSets)
	for i := n.firstChild; i < n.firstChild+n.childCount; i++ {
		next := char
		edgeCharSets := readCharSets(&next, t.labels[i], len(entries[t.nodes[i].start].text) == depth+1)
		charSets &= edgeCharSets & t.buildSubtree(entries, i, depth+1, next)
		if edgeCharSets == 0 {
			t.nodes[i].charSet = dfa.CharSetCount // the character boundaries are unknown here
		}
		n.height = max(n.height, min(t.nodes[i].height, dfa.MaxSafeLength-1)+1)
		if n.height == dfa.MaxSafeLength {
			charSets = 0
		}
	}
	n.charSet = findSmallestCharSet(charSets)
	t.nodes[nodeIndex] = n
	return charSets
}

// findChild returns the child of n for the byte b, or nil.
func (t *trie) findChild(n *node, b byte) *node {
	if i := bytes.IndexByte(t.labels[n.firstChild:n.firstChild+n.childCount], b); i >= 0 {
		return &t.nodes[int(n.firstChild)+i]
	}
	return nil
}

// findNode returns the node that text leads to from the root, or nil.
func (t *trie) findNode(text string) *node {
	n := t.root()
	for i := 0; i < len(text) && n != nil; i++ {
		n = t.findChild(n, text[i])
	}
	return n
}

func (t *trie) root() *node                       { return &t.nodes[0] }
func (t *trie) terminalTokens(n *node) []token.ID { return t.ids[n.start:n.terminalEnd] }
func (t *trie) subtreeTokens(n *node) []token.ID  { return t.ids[n.start:n.end] }
