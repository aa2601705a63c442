package draft

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/mask"
)

// A candidateSet is a bitmask of indexes in prompt.candidates.
type candidateSet uint64

const maxCandidates = 64

func (s candidateSet) has(index int) bool { return s>>index&1 != 0 }

// A candidateUsage records which candidate values the output has used.
type candidateUsage struct {
	usedCandidates candidateSet
	nextIndex      int // one past the index of the last that was used
}

func (u candidateUsage) withCandidate(index int) candidateUsage {
	return candidateUsage{u.usedCandidates | 1<<index, index + 1}
}

// computeCandidateUsage returns the usage once the current value is complete as value. A value uses one candidate that it equals,
// or else those that it contains, as a date contains numbers.
func (s *State) computeCandidateUsage(value string) candidateUsage {
	u := s.candidateUsage
	if value == "" || s.position.Phase == mask.InName {
		return u
	}
	integer := strings.TrimSuffix(value, ".0")
	for offset := range s.candidates {
		i := (u.nextIndex + offset) % len(s.candidates)
		if c := &s.candidates[i]; !u.usedCandidates.has(i) &&
			(strings.EqualFold(integer, c.text) || value == c.text || value == c.normalized) {
			return u.withCandidate(i)
		}
	}
	for i := 0; i < len(s.candidates) && s.isInString(); i++ {
		if before, after, found := strings.Cut(value, s.candidates[i].text); found && !u.usedCandidates.has(i) {
			u, value = u.withCandidate(i), before+after
		}
	}
	return u
}

// countRemainingCandidates counts the candidates after the last used one that are of a used kind. They suggest another call.
func (p *prompt) countRemainingCandidates(u candidateUsage) (count int) {
	usedKinds := 0
	for i := range p.candidates {
		if kind := p.candidates[i].kind; u.usedCandidates.has(i) {
			usedKinds, count = usedKinds|1<<kind, 0
		} else if usedKinds>>kind&1 != 0 {
			count++
		}
	}
	return count
}

// isListContinued reports whether the last used candidate and the next are adjacent items of a list in the last turn.
func (p *prompt) isListContinued(u candidateUsage) bool {
	const maxSeparatorLength = len("', and '")
	if u.nextIndex == 0 || u.nextIndex == len(p.candidates) {
		return false
	}
	last, next := &p.candidates[u.nextIndex-1], &p.candidates[u.nextIndex]
	separator := p.turn[last.end:next.start]
	return last.kind == next.kind && len(separator) <= maxSeparatorLength && !strings.ContainsAny(separator, ")]")
}

// findLabeledCandidates returns the numbers and the other candidates that have a word of key beside them.
func (p *prompt) findLabeledCandidates(key string) (numberCandidates, stringCandidates candidateSet) {
	stems := collectStems(key)
	isLabel := func(word string) bool { return stems[word[:min(len(word), maxStemLength)]] }
	for i, c := range p.candidates {
		switch {
		case !isLabel(c.nextWord) && !slices.ContainsFunc(c.previousWords, isLabel):
		case c.kind == kindNumber:
			numberCandidates |= 1 << i
		default:
			stringCandidates |= 1 << i
		}
	}
	return numberCandidates, stringCandidates
}
