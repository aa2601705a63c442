package draft

import (
	"encoding/binary"
	"math/bits"
)

const (
	ngramLength    = 6
	maxChainLength = 16   // the occurrences of one n-gram that a search compares
	recentBytes    = 2048 // the end of the text, which is scanned, so that shorter matches are found too
	maxMatchLength = 96
)

// An ngramIndex finds earlier occurrences of a suffix in a growing text, in a time that is independent of the text's length.
// Its entries are only candidates that a search verifies, so indexing text that is later discarded is harmless.
type ngramIndex struct {
	heads    []int32 // by hash, the end offset of the latest n-gram, or 0
	previous []int32 // by end offset, that of the previous n-gram with the same hash
}

// A ngramMatch is an occurrence of the last length bytes of a pattern, before the offset end.
type ngramMatch struct{ end, length int }

// hashNgram returns the index in heads of the last n-gram in text, which has at least 8 bytes.
func (x *ngramIndex) hashNgram(text []byte) uint64 {
	ngram := binary.LittleEndian.Uint64(text[len(text)-8:]) >> (64 - 8*ngramLength)
	return ngram * 0x9e3779b97f4a7c15 >> bits.LeadingZeros64(uint64(len(x.heads)-1))
}

// extendIndex indexes the n-grams of text that are not indexed yet.
func (x *ngramIndex) extendIndex(text []byte) {
	if x.heads == nil {
		x.heads = make([]int32, 1<<max(12, min(bits.Len(uint(len(text)))-1, 16)))
		x.previous = make([]int32, 8, len(text)+recentBytes)
	}
	for end := len(x.previous); end <= len(text); end++ {
		head := &x.heads[x.hashNgram(text[:end])]
		x.previous, *head = append(x.previous, *head), int32(end)
	}
}

// findLongestMatch returns the longest occurrence of a suffix of pattern in text, and the latest among equals.
func (x *ngramIndex) findLongestMatch(text, pattern []byte) (best ngramMatch) {
	if len(pattern) == 0 {
		return best
	}
	compareAt := func(end int) {
		length, limit := 0, min(end, len(pattern))
		for length < limit && text[end-1-length] == pattern[len(pattern)-1-length] {
			length++
		}
		if length > best.length {
			best = ngramMatch{end, length}
		}
	}
	recentStart, lastByte := max(0, len(text)-recentBytes), pattern[len(pattern)-1]
	for i := len(text) - 1; i >= recentStart; i-- {
		if text[i] == lastByte {
			compareAt(i + 1)
			if best.length == len(pattern) {
				return best
			}
		}
	}
	if recentStart == 0 {
		return best
	}
	x.extendIndex(text[:recentStart])
	padded := append(make([]byte, 8-ngramLength, 8+maxMatchLength), pattern...)
	// A frequent n-gram, such as indentation, has more occurrences than are compared, so the one before it is then looked up too.
	for shift := 0; shift+ngramLength <= len(pattern) && best.length < len(pattern); shift += ngramLength {
		end := x.heads[x.hashNgram(padded[:len(padded)-shift])]
		for count := 0; end > 0 && count < maxChainLength; count++ {
			compareAt(min(int(end)+shift, len(text)))
			end = x.previous[end]
		}
		if end == 0 {
			break
		}
	}
	return best
}
