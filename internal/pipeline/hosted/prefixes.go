package hosted

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"iter"
	"strconv"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/ttlcache"
)

const (
	prefixBlockBytes = 1024
	maxPrefixCount   = 1 << 18 // covers 256 MiB of prompts

	// maxMarkupTokens bounds what a chat template adds to one part or message.
	maxMarkupTokens = 32
)

var prefixSeed = maphash.MakeSeed()

// A prefixIndex records which prompt prefixes each cache scope has sent. A host has one cache for all scopes, so a cached count
// that exceeds the scope's own prefix would reveal another scope's prompt, token by token.
type prefixIndex struct {
	// minTokens maps a prefix's hash to a lower bound on its token count. Its TTL must not exceed the time for which hosts keep
	// a prefix, or a caller could send a guess, wait until the host evicts it, and send it again.
	minTokens ttlcache.Cache[uint64, int]
}

// A prefix is the start of a prompt.
type prefix struct {
	hash      uint64
	maxTokens int // an upper bound on its tokens after the header; see listPrefixes
}

// limitCachedTokens records request, and returns usage with no more cached tokens than its scope has sent before.
func (x *prefixIndex) limitCachedTokens(request *llamada.Request, usage llamada.Usage) llamada.Usage {
	prefixes, promptTokens, ownTokens := listPrefixes(request), usage.Input+usage.CachedInput, 0
	for _, p := range prefixes {
		recordedTokens, isRecorded := x.minTokens.Get(p.hash)
		maxSuffixTokens := prefixes[len(prefixes)-1].maxTokens - p.maxTokens
		minTokens := max(recordedTokens, promptTokens-maxSuffixTokens)
		if isRecorded {
			ownTokens = max(ownTokens, minTokens)
		}
		x.minTokens.Put(p.hash, minTokens, 1, maxPrefixCount)
	}
	usage.CachedInput = min(usage.CachedInput, ownTokens)
	usage.Input = promptTokens - usage.CachedInput
	return usage
}

// listPrefixes returns prefixes of request's prompt, from its header to all of it. The header is the tools, the settings that
// templates render, and the leading system messages. It matches only as a whole, because templates differ in its order.
func listPrefixes(request *llamada.Request) (prefixes []prefix) {
	var hash maphash.Hash
	hash.SetSeed(prefixSeed)
	maphash.WriteComparable(&hash, [2]string{request.CacheScope, string(request.Effort)})
	_, _ = fmt.Fprintf(&hash, "%q%q%q", request.Choice.Allowed, *cmp.Or(request.JSON, &llamada.JSONOutput{}), request.TemplateVars)
	for _, tool := range request.Tools {
		maphash.WriteComparable(&hash, [4]string{tool.Name, tool.Description, string(tool.Parameters), string(tool.Declaration)})
	}
	isHeader, maxTokens := true, 0
	for _, message := range request.Messages {
		if isHeader && message.Role != llamada.RoleSystem {
			isHeader, prefixes = false, append(prefixes, prefix{hash: hash.Sum64()})
		}
		for block, blockTokens := range splitMessage(message) {
			maphash.WriteComparable(&hash, block)
			if !isHeader {
				maxTokens += blockTokens
				prefixes = append(prefixes, prefix{hash.Sum64(), maxTokens})
			}
		}
	}
	if isHeader || request.Prefill != "" {
		maphash.WriteComparable(&hash, request.Prefill)
		prefixes = append(prefixes, prefix{hash.Sum64(), maxTokens + len(request.Prefill) + maxMarkupTokens})
	}
	return prefixes
}

// splitMessage yields the blocks of message in order, each with an upper bound on its tokens.
func splitMessage(message llamada.Message) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, part := range message.Parts {
			attributes := string(message.Role) + " " + string(part.Kind) + " " + message.Name + " " + part.Tool + " " + part.CallID
			if !yield(attributes+strconv.FormatBool(part.Failed), len(attributes)+maxMarkupTokens) {
				return
			}
			for start := 0; start < len(part.Text); start += prefixBlockBytes {
				block := part.Text[start:min(start+prefixBlockBytes, len(part.Text))]
				if !yield(block, len(block)) {
					return
				}
			}
			for _, media := range part.Media {
				if !yield(media.URL, maxRate.tokensPerMedia) {
					return
				}
			}
		}
		yield("", maxMarkupTokens) // the end of the message
	}
}
