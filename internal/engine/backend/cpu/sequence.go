package cpu

import (
	"math"
	"slices"

	"github.com/llamada/llamada/internal/model/token"
)

// A sequence implements [backend.Sequence] as a block table.
type sequence struct {
	cache      *pagedCache
	scope      string
	blockTable []*page
	length     int
}

func (s *sequence) Length() int { return s.length }

func (s *sequence) NextCheckpoint() int { return math.MaxInt }

func (s *sequence) Reserve(tokenCount int) bool {
	missingPageCount := CountPages(tokenCount) - len(s.blockTable)
	if missingPageCount > s.cache.countAvailablePages() {
		return false
	}
	for range missingPageCount {
		s.blockTable = append(s.blockTable, s.cache.allocatePage())
	}
	return true
}

// Commit adds the new tokens to the prefix tree. A rejected draft needs no rollback, since the next pass overwrites it.
func (s *sequence) Commit(tokens []token.ID) error {
	for s.length < len(tokens) {
		i := s.length / pageTokens
		p, end := s.blockTable[i], min((i+1)*pageTokens, len(tokens))
		p.tokens = append(p.tokens, tokens[s.length:end]...)
		s.length = end
		if p.parent == nil {
			p.scope, p.parent = s.scope, &s.cache.root
			if i > 0 {
				p.parent = s.blockTable[i-1]
			}
			p.parent.children = append(p.parent.children, p)
		}
		if len(p.tokens) == pageTokens {
			s.blockTable[i] = s.cache.deduplicatePage(p)
		}
	}
	return nil
}

func (s *sequence) Release() {
	if s.length%pageTokens != 0 {
		lastIndex := s.length / pageTokens
		s.blockTable[lastIndex] = s.cache.deduplicatePage(s.blockTable[lastIndex])
	}
	for _, p := range slices.Backward(s.blockTable) {
		s.cache.releasePage(p)
		if p.parent == nil {
			s.cache.freePage(p)
		}
	}
	s.blockTable, s.length = nil, 0
}

// listPageIDs returns the IDs of the pages that hold the first tokenCount tokens.
func (s *sequence) listPageIDs(tokenCount int) []int {
	ids := make([]int, CountPages(tokenCount))
	for i := range ids {
		ids[i] = s.blockTable[i].id
	}
	return ids
}
