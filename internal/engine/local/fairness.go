package local

import (
	"cmp"
	"slices"
)

// computeWeight returns the fraction of the engine that a sequence uses: of the sequence slots or of the KV cache,
// whichever is greater. The unit is 1 / (MaxSequences × CacheTokens).
func (s *scheduler) computeWeight(seq *sequence) int {
	return max(s.capacity.CacheTokens, s.capacity.MaxSequences*len(seq.tokens))
}

// computeShares returns the total weight of each account's running sequences.
func (s *scheduler) computeShares() map[string]int {
	shares := map[string]int{}
	for _, seq := range s.running {
		shares[seq.account] += s.computeWeight(seq)
	}
	return shares
}

// sortWaiting returns the waiting sequences in fair order: by their account's share, then by queue position.
func (s *scheduler) sortWaiting() []*sequence {
	if len(s.waiting) == 0 {
		return nil
	}
	shares := s.computeShares()
	return slices.SortedStableFunc(slices.Values(s.waiting), func(a, b *sequence) int {
		return cmp.Compare(shares[a.account], shares[b.account])
	})
}

// moveToRunning marks seq as running, and moves its account's other sequences to the end of the queue.
func (s *scheduler) moveToRunning(seq *sequence) {
	var otherAccounts, sameAccount []*sequence
	for _, waiting := range s.waiting {
		if waiting.account != seq.account {
			otherAccounts = append(otherAccounts, waiting)
		} else if waiting != seq {
			sameAccount = append(sameAccount, waiting)
		}
	}
	s.running, s.waiting = append(s.running, seq), append(otherAccounts, sameAccount...)
}

// preemptFor preempts one running sequence in favor of seq, and reports whether it did. There are two cases:
//
//   - All running sequences bypassed seq. So a stream of short requests cannot starve a long one.
//   - The account with the greatest share still has at least as much afterwards as seq's account will have.
//     So a preemption is never reversed, and an account's oldest sequence is never preempted for this reason.
func (s *scheduler) preemptFor(seq *sequence) bool {
	if len(s.running) == 0 {
		return false
	}
	newestFirst := slices.Clone(s.running)
	slices.Reverse(newestFirst)
	victim := newestFirst[0]
	if slices.ContainsFunc(s.running, func(other *sequence) bool { return !slices.Contains(other.bypassedSequences, seq) }) {
		shares := s.computeShares()
		victim = slices.MaxFunc(newestFirst, func(a, b *sequence) int { return cmp.Compare(shares[a.account], shares[b.account]) })
		if !s.exceedsFairShare(shares[victim.account]-s.computeWeight(victim), seq) {
			return false
		}
	}
	s.preemptSequence(victim)
	return true
}

// exceedsFairShare reports whether share is at least what the account of waiting will have once that is admitted.
func (s *scheduler) exceedsFairShare(share int, waiting *sequence) bool {
	return share >= s.computeShares()[waiting.account]+s.computeWeight(waiting)
}

// selectOldestPrefill returns one account's oldest prefilling sequence. The accounts rotate from pass to pass.
func (s *scheduler) selectOldestPrefill(prefilling []*sequence) *sequence {
	var oldest []*sequence
	for _, seq := range prefilling {
		if !slices.ContainsFunc(oldest, func(other *sequence) bool { return other.account == seq.account }) {
			oldest = append(oldest, seq)
		}
	}
	s.prefillRound = (s.prefillRound + 1) % len(oldest)
	return oldest[s.prefillRound]
}
