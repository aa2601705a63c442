package remote

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/model/token"
)

const (
	// cacheBlockTokens is vLLM's default block size. With a multiple of it, the estimate is still an upper bound.
	cacheBlockTokens = 16

	// maxCacheBlocks covers 4M tokens on each replica, and takes about 50 MB.
	maxCacheBlocks = 1 << 18

	// cacheBlockTTL is long because vLLM evicts a block only when it needs the space.
	cacheBlockTTL = 24 * time.Hour
)

// A cacheEstimator estimates the hits in one replica's prefix cache from the sequences that the replica has computed.
// vLLM reports the count only after the last token, which is too late for a turn that a stop string or a disconnect ends.
// The estimator stores only hashes, with a random seed.
type cacheEstimator struct {
	seed   maphash.Seed
	blocks ttlcache.Cache[uint64, struct{}]

	// hasReported is set once the replica has reported a count, which takes --enable-prompt-tokens-details.
	// From then on a missing count means 0, which the Rust front end omits.
	hasReported atomic.Bool

	// isProbeDisabled is set from when the replica reports no cache hit right after a probe, until it reports one. It may have
	// no prefix cache, and would then compute each probed prompt twice.
	isProbeDisabled atomic.Bool
}

func (e *Engine) getCacheEstimator(url string) *cacheEstimator {
	estimator, ok := e.cacheEstimators.Load(url)
	if !ok {
		created := &cacheEstimator{seed: maphash.MakeSeed()}
		created.blocks.TTL = cacheBlockTTL
		estimator, _ = e.cacheEstimators.LoadOrStore(url, created)
	}
	return estimator.(*cacheEstimator)
}

// A blockChain records one sequence. A block's hash covers the cache scope and all earlier blocks.
type blockChain struct {
	*cacheEstimator
	block struct {
		parentHash uint64
		tokens     [cacheBlockTokens]token.ID
	}
	length     int
	isReadOnly bool // it only looks blocks up
}

func (c *cacheEstimator) newChain(cacheScope string) *blockChain {
	chain := &blockChain{cacheEstimator: c}
	chain.block.parentHash = maphash.String(c.seed, cacheScope)
	return chain
}

// estimateCachedTokens returns the length of the longest prefix of prompt that has been recorded.
func (c *cacheEstimator) estimateCachedTokens(cacheScope string, prompt []token.ID) int {
	chain := c.newChain(cacheScope)
	chain.isReadOnly = true
	return chain.appendTokens(prompt)
}

// recordPrompt records a prompt that the replica has computed. It returns the chain to append the output to,
// and the length of the longest prefix that was recorded before.
func (c *cacheEstimator) recordPrompt(cacheScope string, prompt []token.ID) (chain *blockChain, cachedCount int) {
	chain = c.newChain(cacheScope)
	lastIndex := max(0, len(prompt)-1) // the last token is always computed, for its logits
	cachedCount = chain.appendTokens(prompt[:lastIndex])
	chain.appendTokens(prompt[lastIndex:])
	return chain, cachedCount
}

// appendTokens returns the position at which the last block that was already recorded ends, or 0.
func (b *blockChain) appendTokens(ids []token.ID) (matchedLength int) {
	for len(ids) > 0 {
		copiedCount := copy(b.block.tokens[b.length%cacheBlockTokens:], ids)
		ids = ids[copiedCount:]
		b.length += copiedCount
		if b.length%cacheBlockTokens != 0 {
			break
		}
		hash := maphash.Comparable(b.seed, b.block)
		if _, ok := b.blocks.Get(hash); ok {
			matchedLength = b.length
		} else if !b.isReadOnly {
			b.blocks.Put(hash, struct{}{}, 1, maxCacheBlocks)
		}
		b.block.parentHash = hash
	}
	return matchedLength
}
