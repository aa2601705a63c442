package token

import (
	"slices"
	"unicode/utf8"
)

// A bpe holds the tables that encode one word. No table entry is a control token.
type bpe struct {
	byteIDs [256]ID
	runeIDs map[rune]ID   // the initial symbols of SentencePiece-style vocabularies
	wordIDs map[string]ID // words that skip merging: every token under ignore_merges, otherwise those that merging produces
	merges  map[tokenPair]merge

	// adjacentBytes records the byte pairs that are adjacent in some merged token. It is set only for a vocabulary without a
	// pre-tokenizer, whose input can be split between any other pair.
	adjacentBytes *[256][256]bool
}

// buildFastPaths builds wordIDs and adjacentBytes, which reduce merging work and do not change the result.
func (b *bpe) buildFastPaths(pieces []Piece, hasPreTokenizer bool) {
	if b.wordIDs != nil {
		return
	}
	var m merger
	var ids []ID
	b.wordIDs = make(map[string]ID, len(pieces))
	for _, piece := range pieces {
		ids = m.applyMerges(ids[:0], b, piece.Text)
		if len(ids) == 1 {
			b.wordIDs[piece.Text] = ids[0]
		}
	}
	if hasPreTokenizer {
		return
	}
	b.adjacentBytes = new([256][256]bool)
	for _, merge := range b.merges {
		text := pieces[merge.result].Text
		for i := 1; i < len(text); i++ {
			b.adjacentBytes[text[i-1]][text[i]] = true
		}
	}
}

type tokenPair struct{ left, right ID }

type merge struct {
	rank   int32
	result ID
}

// measureEncodablePrefix returns the length of text up to the first byte that has no token.
func (b *bpe) measureEncodablePrefix(text string) int {
	for i := range len(text) {
		if b.byteIDs[text[i]] == noToken {
			return i
		}
	}
	return len(text)
}

// A merger applies merge rules in O(n log n) time, lowest rank first and then leftmost first. It reuses its buffers across words.
type merger struct {
	symbols []symbol
	heap    mergeHeap
}

// A symbol is a token in a doubly linked list. Its id is noToken once it has been merged into its predecessor.
type symbol struct {
	id         ID
	prev, next int32
	merge      merge // with the next symbol; result is noToken if no rule applies
}

func (m *merger) appendWord(ids []ID, b *bpe, word string) []ID {
	start := 0
	for i := 1; b.adjacentBytes != nil && i < len(word); i++ {
		if !b.adjacentBytes[word[i-1]][word[i]] && utf8.RuneStart(word[i]) {
			ids, start = m.appendChunk(ids, b, word[start:i]), i
		}
	}
	return m.appendChunk(ids, b, word[start:])
}

func (m *merger) appendChunk(ids []ID, b *bpe, word string) []ID {
	if id, ok := b.wordIDs[word]; ok {
		return append(ids, id)
	}
	return m.applyMerges(ids, b, word)
}

func (m *merger) applyMerges(ids []ID, b *bpe, word string) []ID {
	m.initSymbols(b, word)
	for i := range m.symbols {
		m.enqueueMerge(b, int32(i))
	}
	for len(m.heap) > 0 {
		rank, i := m.heap.pop()
		left := &m.symbols[i]
		if left.id == noToken || left.merge.result == noToken || left.merge.rank != rank {
			continue // stale entry: an adjacent symbol changed after it was queued
		}
		right := &m.symbols[left.next]
		left.id, left.next, right.id = left.merge.result, right.next, noToken
		if int(left.next) < len(m.symbols) {
			m.symbols[left.next].prev = i
		}
		if left.prev >= 0 {
			m.enqueueMerge(b, left.prev)
		}
		m.enqueueMerge(b, i)
	}
	for i := 0; i < len(m.symbols); i = int(m.symbols[i].next) {
		ids = append(ids, m.symbols[i].id)
	}
	return ids
}

// initSymbols creates a symbol for each character of word that has a token, and for each byte of the other characters.
func (m *merger) initSymbols(b *bpe, word string) {
	m.symbols = slices.Grow(m.symbols[:0], len(word))
	for len(word) > 0 {
		id, size := b.byteIDs[word[0]], 1
		if b.runeIDs != nil {
			r, n := utf8.DecodeRuneInString(word)
			if runeID, ok := b.runeIDs[r]; ok && n == utf8.RuneLen(r) {
				id, size = runeID, n
			}
		}
		if id != noToken {
			index := int32(len(m.symbols))
			m.symbols = append(m.symbols, symbol{id: id, prev: index - 1, next: index + 1})
		}
		word = word[size:]
	}
}

// enqueueMerge queues the merge of symbol i with its successor, if a rule applies.
func (m *merger) enqueueMerge(b *bpe, i int32) {
	left := &m.symbols[i]
	left.merge.result = noToken
	if int(left.next) == len(m.symbols) {
		return
	}
	if rule, ok := b.merges[tokenPair{left.id, m.symbols[left.next].id}]; ok {
		left.merge = rule
		m.heap.push(rule.rank, i)
	}
}

// A mergeHeap is a binary min-heap of (rank, position) pairs, each packed into one integer. container/heap would allocate for
// every entry.
type mergeHeap []int64

func (q *mergeHeap) push(rank, position int32) {
	h := append(*q, int64(rank)<<32|int64(position))
	for i := len(h) - 1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*q = h
}

func (q *mergeHeap) pop() (rank, position int32) {
	h := *q
	top, last := h[0], len(h)-1
	h[0] = h[last]
	h = h[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return int32(top >> 32), int32(top)
}
