package remote_test

import (
	"encoding/json/v2"
	"net/http"
	"sync"
	"testing"

	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// A cachingVLLM is a fake vLLM for prompts that are prefixes of each other. It caches all but the last token, by cache salt.
type cachingVLLM struct {
	isCacheDisabled bool

	mu           sync.Mutex
	cachedCounts map[string]int
	probeCount   int
}

func (v *cachingVLLM) serveCompletion(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Prompt    []int  `json:"prompt"`
		MaxTokens int    `json:"max_tokens"`
		CacheSalt string `json:"cache_salt"`
	}
	if err := json.UnmarshalRead(r.Body, &body); err != nil {
		panic(err)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	cachedCount := min(v.cachedCounts[body.CacheSalt], len(body.Prompt)-1)
	if !v.isCacheDisabled {
		v.cachedCounts[body.CacheSalt] = len(body.Prompt) - 1
	}
	output := encodeText("abc" + endMarker)
	if body.MaxTokens == 1 {
		v.probeCount++
		output = output[:1]
	}
	newVLLMWriter(object{"cached_tokens": cachedCount})(w, output)
}

func (v *cachingVLLM) getProbeCount() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.probeCount
}

func newBilledRequest(account string, promptLength int) engine.Request {
	request := newEngineRequest(0)
	request.Prompt, request.Account, request.CacheScope = make([]token.ID, promptLength), account, account
	return request
}

func TestVLLMPrefixCachedByAnotherGatewayIsCountedBeforeTheOutput(t *testing.T) {
	server := &cachingVLLM{cachedCounts: map[string]int{}}
	first, _ := newEngine(t, remote.VLLM, server.serveCompletion)
	second, _ := newEngine(t, remote.VLLM, server.serveCompletion)
	for _, step := range []struct {
		name                               string
		gateway                            *remote.Engine
		request                            engine.Request
		expectedCached, expectedProbeCount int
	}{
		{"new prompt, which only the probe has cached", first, newBilledRequest("a", 2001), 0, 1},
		{"another gateway", second, newBilledRequest("a", 4001), 2000, 2},
		{"short continuation", second, newBilledRequest("a", 4101), 4000, 2},
		{"another scope", second, newBilledRequest("b", 4001), 0, 3},
		{"no billing", second, newBilledRequest("", 4001), 0, 3},
	} {
		// The count of any chunk is billed if the turn ends there.
		for i, chunk := range testutil.Must(collectChunks(t.Context(), step.gateway, step.request)) {
			if chunk.CachedTokens != step.expectedCached {
				t.Errorf("%s: chunk %d has %d cached tokens, expected %d", step.name, i, chunk.CachedTokens, step.expectedCached)
			}
		}
		if actual := server.getProbeCount(); actual != step.expectedProbeCount {
			t.Errorf("%s: got %d probes in all, expected %d", step.name, actual, step.expectedProbeCount)
		}
	}
}

func TestVLLMWithoutPrefixCacheIsProbedOnce(t *testing.T) {
	server := &cachingVLLM{isCacheDisabled: true}
	e, _ := newEngine(t, remote.VLLM, server.serveCompletion)
	for _, account := range []string{"a", "b", "c"} {
		testutil.Must(collectChunks(t.Context(), e, newBilledRequest(account, 2000)))
	}
	if actual := server.getProbeCount(); actual != 1 {
		t.Errorf("got %d probes, expected 1", actual)
	}
}
