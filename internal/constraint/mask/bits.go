package mask

import (
	"iter"
	"math/bits"

	"github.com/llamada/llamada/internal/model/token"
)

// Bits is a set of tokens: token i is bit i%64 of word i/64.
type Bits []uint64

// Has reports whether id is in the set. It returns false if id is out of range.
func (b Bits) Has(id token.ID) bool {
	word := uint(id) >> 6
	return word < uint(len(b)) && b[word]>>(id&63)&1 != 0
}

func (b Bits) add(id token.ID)    { b[id>>6] |= 1 << (id & 63) }
func (b Bits) remove(id token.ID) { b[id>>6] &^= 1 << (id & 63) }

func (b Bits) addAll(ids []token.ID) {
	for _, id := range ids {
		b.add(id)
	}
}

func (b Bits) removeAll(ids []token.ID) {
	for _, id := range ids {
		b.remove(id)
	}
}

func (b Bits) merge(other Bits) {
	b = b[:len(other)]
	for i, word := range other {
		b[i] |= word
	}
}

// addIntersection adds the tokens that are in both left and right.
func (b Bits) addIntersection(left, right Bits) {
	b, right = b[:len(left)], right[:len(left)]
	for i, word := range left {
		b[i] |= word & right[i]
	}
}

type byteSet [4]uint64

var allBytes = byteSet{1<<64 - 1, 1<<64 - 1, 1<<64 - 1, 1<<64 - 1}

func newByteSet(text string) (s byteSet) {
	for i := range len(text) {
		s.add(text[i])
	}
	return s
}

func (s *byteSet) add(b byte)      { s[b>>6] |= 1 << (b & 63) }
func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

func (s *byteSet) merge(other byteSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s byteSet) all() iter.Seq[byte] {
	return func(yield func(byte) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(byte(i<<6 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}
