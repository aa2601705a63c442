package remote_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// captureFields returns the fields of the body that kind sends for request, with SGLang's sampling_params flattened.
// It returns nil if nothing is sent.
func captureFields(t *testing.T, kind *remote.Kind, request engine.Request) (map[string]gjson.Result, error) {
	bodies := make(chan []byte, 1)
	e, _ := newEngine(t, kind, func(w http.ResponseWriter, r *http.Request) {
		bodies <- testutil.Must(io.ReadAll(r.Body))
		streamWriters[kind](w, encodeText("a"+endMarker))
	})
	_, err := collectChunks(t.Context(), e, request)
	if len(bodies) == 0 {
		return nil, err
	}
	return gjson.GetBytes(<-bodies, "[@this,sampling_params]|@join").Map(), err
}

func TestPrefixCacheIsNotSharedAcrossScopes(t *testing.T) {
	for _, kind := range remote.Kinds {
		requestA, requestB := newEngineRequest(3), newEngineRequest(3)
		requestA.Account, requestA.CacheScope = "x", "a"
		requestB.Account, requestB.CacheScope = "x", "b"
		fieldsA, fieldsB := testutil.Must(captureFields(t, kind, requestA)), testutil.Must(captureFields(t, kind, requestB))
		if fieldsA["cache_prompt"].Type != gjson.False && fieldsA["cache_salt"].Str == fieldsB["cache_salt"].Str {
			t.Errorf("%s: got %v and %v, expected different salts or no caching", kind.Name, fieldsA, fieldsB)
		}
	}
}

func TestSeedAndGrammarAreSentOnlyWhenNeeded(t *testing.T) {
	for kind, names := range map[*remote.Kind]struct{ seed, grammar string }{
		remote.LlamaServer: {"seed", "grammar"},
		remote.VLLM:        {"seed", "structured_outputs"},
		remote.SGLang:      {"sampling_seed", "structural_tag"},
	} {
		for _, isNeeded := range []bool{false, true} {
			request := newEngineRequest(3)
			request.Sampling.Seed, request.Sampling.HasSeed, request.IsGrammarOptional = 5, isNeeded, !isNeeded
			fields := testutil.Must(captureFields(t, kind, request))
			if actual := fields[names.grammar].Exists(); actual != isNeeded {
				t.Errorf("%s: the presence of %s is %t, expected %t", kind.Name, names.grammar, actual, isNeeded)
			}
			// A seed does not slow llama-server.
			if actual, expected := fields[names.seed].Int() == 5, isNeeded || kind == remote.LlamaServer; actual != expected {
				t.Errorf("%s: the presence of %s is %t, expected %t", kind.Name, names.seed, actual, expected)
			}
		}
	}
}

func newLogitBias(entryCount int) map[token.ID]float64 {
	logitBias := map[token.ID]float64{}
	for id := range token.ID(entryCount) {
		logitBias[id] = 1
	}
	return logitBias
}

func TestSamplingPastAnEngineLimitIsRejected(t *testing.T) {
	for _, test := range []struct {
		kind          *remote.Kind
		sampling      engine.Sampling
		expectedField string // empty if the request is valid
	}{
		{remote.VLLM, engine.Sampling{LogitBias: newLogitBias(1024)}, ""},
		{remote.VLLM, engine.Sampling{LogitBias: newLogitBias(1025)}, "logit_bias"},
		{remote.LlamaServer, engine.Sampling{LogitBias: newLogitBias(1025)}, ""},
		{remote.SGLang, engine.Sampling{RepetitionPenalty: 0.01}, ""},
		{remote.SGLang, engine.Sampling{RepetitionPenalty: 1e-40}, "repetition_penalty"},
	} {
		request := newEngineRequest(3)
		request.Sampling = test.sampling
		fields, err := captureFields(t, test.kind, request)
		if test.expectedField == "" {
			if err != nil {
				t.Errorf("%s: got %v, expected no error", test.kind.Name, err)
			}
		} else if fields != nil || getErrorKind(err) != llamada.KindInvalid || !strings.Contains(err.Error(), test.expectedField) {
			t.Errorf("%s: got %v after sending %d fields, expected a rejection of %s", test.kind.Name, err, len(fields), test.expectedField)
		}
	}
}

func TestExtremeSamplingValuesAreNormalized(t *testing.T) {
	for _, kind := range remote.Kinds {
		request := newEngineRequest(3)
		request.Sampling = engine.Sampling{Temperature: 1e-40, TopK: 1<<31 - 1, TopP: 1e-60}
		fields := testutil.Must(captureFields(t, kind, request))
		if fields["temperature"].Num != 0 || fields["top_k"].Num > 0 || fields["top_p"].Num != 1e-6 {
			t.Errorf("%s: got %v, expected a temperature of 0, top_k disabled and a top_p of 1e-6", kind.Name, fields)
		}
	}
}
