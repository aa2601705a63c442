package replica

import (
	"hash/maphash"
	"slices"

	"github.com/llamada/llamada/internal/base/ttlcache"
)

// An affinityTable maps each prompt prefix to the replica that last received it.
// It stores only hashes, with a random seed.
type affinityTable struct {
	seed     maphash.Seed
	replicas ttlcache.Cache[uint64, *replica]
}

const maxAffinityEntries = 1 << 17

// All prompts of a model start with the same template text, so a shared prefix counts
// only if it has minPrefixBytes, which is about 128 tokens, or is half of the prompt.
const minPrefixBytes = 512

type prefixHashes struct {
	hashes     []uint64 // by increasing prefix length
	shortCount int      // the number of prefixes that are too short to count
}

func newAffinityTable() *affinityTable { return &affinityTable{seed: maphash.MakeSeed()} }

// hashPrefixes hashes prefixes of key whose lengths grow by a factor of 9/8.
func (a *affinityTable) hashPrefixes(key []byte) (prefixes prefixHashes) {
	var hash maphash.Hash
	hash.SetSeed(a.seed)
	for start, end := 0, 8; end <= len(key); start, end = end, end+end/8 {
		_, _ = hash.Write(key[start:end]) // never fails
		prefixes.hashes = append(prefixes.hashes, hash.Sum64())
		if end < min(minPrefixBytes, len(key)/2) {
			prefixes.shortCount++
		}
	}
	return prefixes
}

// findReplica returns the replica of the longest known prefix, or nil.
func (a *affinityTable) findReplica(prefixes prefixHashes) *replica {
	for _, hash := range slices.Backward(prefixes.hashes[prefixes.shortCount:]) {
		if r, ok := a.replicas.Get(hash); ok {
			return r
		}
	}
	return nil
}

func (a *affinityTable) setReplica(prefixes prefixHashes, r *replica) {
	for _, hash := range prefixes.hashes {
		a.replicas.Put(hash, r, 1, maxAffinityEntries)
	}
}
