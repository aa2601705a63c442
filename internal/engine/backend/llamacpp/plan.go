package llamacpp

import (
	"cmp"
	"fmt"
	"math"

	"github.com/llamada/llamada/internal/engine/backend"
)

const (
	// gpuHeadroomBytes stays free on the GPU for compute buffers and the driver.
	gpuHeadroomBytes = 1280 << 20

	// minContextTokens is the smallest useful context. It is tried even if no memory seems to be free.
	minContextTokens = 2048

	// agentContextTokens is the smallest context that suits a coding agent.
	agentContextTokens = 32768

	// A context's size is a multiple of cacheAlignment.
	cacheAlignment = 256
)

// An offloadPlan selects the weights that are offloaded to the GPU.
type offloadPlan struct {
	gpuLayerCount       int // the output layer counts as one
	cpuExpertLayerCount int // offloaded layers whose experts stay in host memory
}

// planOffload offloads as much as fits in freeBytes, beside a tenth of the weights' size for the KV cache.
// In an MoE model the experts are most of the weights but few of the reads, so they are offloaded last.
func planOffload(options Options, freeBytes int64) offloadPlan {
	const expertFraction = 0.85 // a lower bound on the experts' share of an MoE model's weights
	layerCount := float64(options.LayerCount)
	fraction := float64(freeBytes-gpuHeadroomBytes-options.WeightBytes/10) / float64(options.WeightBytes)
	switch {
	case fraction >= 1:
		return offloadPlan{gpuLayerCount: options.LayerCount + 1}
	case options.HasExperts && fraction >= 1-expertFraction:
		return offloadPlan{options.LayerCount + 1, int(math.Ceil(layerCount * (1 - fraction) / expertFraction))}
	case options.HasExperts && fraction > 0:
		return offloadPlan{int(layerCount * fraction / (1 - expertFraction)), options.LayerCount}
	default:
		return offloadPlan{gpuLayerCount: int(layerCount * max(0, fraction))}
	}
}

// A memoryProfile holds the memory use of a model's state, in bytes.
type memoryProfile struct {
	tokenBytes       int64 // for each token
	sequenceBytes    int64 // for each sequence and rollback snapshot of a recurrent model
	needsCheckpoints bool
}

// A cachePlan holds the sizes of a context.
type cachePlan struct {
	backend.Limits
	contextTokens    int // the longest sequence
	idCount          int
	microbatchTokens int
}

// planCache divides budgetBytes between recurrent states and the KV cache.
func planCache(options Options, profile memoryProfile, trainedTokens int, budgetBytes int64, isOnGPU bool) (cachePlan, error) {
	if options.ContextTokens > trainedTokens {
		return cachePlan{}, fmt.Errorf("a context of %d tokens exceeds the model's maximum of %d", options.ContextTokens, trainedTokens)
	}
	plan := cachePlan{idCount: 64, microbatchTokens: 256, Limits: backend.Limits{
		MaxSequences: 32, PrefillChunkTokens: 192, MaxBatchTokens: 2048, MaxLogitRows: 128, MaxRollbackTokens: math.MaxInt32,
		TokenCost: 1.0 / 3, // libllama's CPU kernels gain little from a batch
	}}
	if isOnGPU {
		plan.PrefillChunkTokens, plan.microbatchTokens, plan.TokenCost = 768, 1024, 1.0/16
	}
	if profile.needsCheckpoints {
		// Each ID has a state and MaxRollbackTokens snapshots of it. Together they get a third of the budget.
		stateCount := int(budgetBytes / 3 / max(1, profile.sequenceBytes))
		plan.NeedsCheckpoints, plan.idCount = true, min(max(stateCount/8, 4), 8)
		plan.MaxSequences, plan.MaxRollbackTokens = plan.idCount, min(max(stateCount/plan.idCount-1, 0), 31)
		budgetBytes -= int64(plan.idCount*(1+plan.MaxRollbackTokens)) * profile.sequenceBytes
	}
	fittingTokens := max(minContextTokens, int(budgetBytes/max(1, profile.tokenBytes))/cacheAlignment*cacheAlignment)
	defaultTokens := fittingTokens
	if isOnGPU { // beyond what an agent needs, leave half of the memory to other models
		defaultTokens = max(fittingTokens/2, min(fittingTokens, agentContextTokens))
	}
	plan.contextTokens = cmp.Or(options.ContextTokens, min(trainedTokens, defaultTokens))

	// Capacity above contextTokens serves concurrent requests. libllama commits it all up front, so the default adds it only on a GPU.
	plan.CacheTokens = max(plan.contextTokens, options.CacheTokens)
	if isOnGPU && options.CacheTokens == 0 {
		plan.CacheTokens = max(plan.contextTokens, min(fittingTokens/2, 4*plan.contextTokens))
	}
	plan.CacheTokens = (plan.CacheTokens + cacheAlignment - 1) / cacheAlignment * cacheAlignment
	return plan, nil
}
