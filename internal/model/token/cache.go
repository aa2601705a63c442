package token

import (
	"slices"

	"github.com/llamada/llamada/internal/base/ttlcache"
)

// A segment is a part of a prompt that ends with a control token, so its token IDs do not depend on the adjacent text. A segment
// shorter than minSegmentBytes costs more to cache than to encode.
const (
	minSegmentBytes    = 512
	entryOverheadBytes = 256
	idBytes            = 4
	maxCacheBytes      = 64 << 20
)

// EncodeCached is Encode with a cache of segments, for prompts that repeat tools or extend a conversation. Cache entries are
// isolated by scope.
func (t *Tokenizer) EncodeCached(scope string, pieces []Piece) []ID {
	byteCount := 0
	for _, piece := range pieces {
		byteCount += len(piece.Text)
	}
	e := encoder{Tokenizer: t, ids: make([]ID, 0, byteCount/3)}
	for len(pieces) > 0 {
		pieceCount, byteCount := t.measureSegment(pieces)
		if byteCount < minSegmentBytes {
			e.encodePieces(pieces)
			break
		}
		e.encodeSegment(scope, pieces[:pieceCount])
		pieces = pieces[pieceCount:]
	}
	return e.ids
}

// measureSegment returns the piece count and byte count of the first segment of pieces.
func (t *Tokenizer) measureSegment(pieces []Piece) (pieceCount, byteCount int) {
	for i, piece := range pieces {
		byteCount += len(piece.Text)
		if byteCount >= minSegmentBytes && piece.IsControl {
			if _, ok := t.LookupControl(piece.Text); ok {
				return i + 1, byteCount
			}
		}
	}
	return len(pieces), byteCount
}

func (e *encoder) encodeSegment(scope string, segment []Piece) {
	start := len(e.ids)
	key := ttlcache.Key{Scope: scope}.With(start == 0) // prefixFirst prepends a space only to the first segment
	key = key.With(e.isAfterRightStrip())
	for _, piece := range segment {
		key = key.With(piece)
	}
	if ids, ok := e.segmentCache.Get(key); ok {
		e.ids = append(e.ids, ids...)
		return
	}
	e.encodePieces(segment)
	e.segmentCache.Put(key, slices.Clone(e.ids[start:]), entryOverheadBytes+idBytes*(len(e.ids)-start), maxCacheBytes)
}
