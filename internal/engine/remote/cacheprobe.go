package remote

import (
	"context"

	"github.com/llamada/llamada/internal/engine"
)

// maxUnexplainedTokens is the number of prompt tokens outside the estimated cache hit for which no probe is sent.
const maxUnexplainedTokens = 1024

// probeCache gets the exact cached count of a billed request before its output starts, if the estimate could be far too low:
// the replica may have cached the prompt for another gateway, or before a restart. It requests one token for the same prompt,
// which the replica then has cached, so the probe costs one round trip and one decode step.
func (d *streamDecoder) probeCache(ctx context.Context) error {
	prompt := d.request.Prompt
	if !d.Kind.reportsCachedAtEnd || d.request.Account == "" || len(prompt) <= maxUnexplainedTokens {
		return nil
	}
	estimator := d.getCacheEstimator(d.attempt.URL())
	unexplainedTokens := len(prompt) - estimator.estimateCachedTokens(d.request.CacheScope, prompt)
	if unexplainedTokens <= maxUnexplainedTokens || estimator.isProbeDisabled.Load() {
		return nil
	}
	request := engine.Request{Prompt: prompt, MaxTokens: 1, IsGrammarOptional: true, CacheScope: d.request.CacheScope}
	body, err := d.encodeRequest(request)
	if err != nil {
		return err
	}
	discardChunk := func(engine.Chunk, error) bool { return true }
	probe := &streamDecoder{Engine: d.Engine, request: &request, attempt: d.attempt, promptUsage: d.promptUsage, yield: discardChunk}
	d.isProbed = true
	return d.streamCompletion(ctx, body, probe)
}
