package registry

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A fakeReplica serves vLLM's metadata routes once isUp is set.
type fakeReplica struct {
	contextTokens      int
	hasOtherVocabulary bool

	isUp             atomic.Bool
	healthCheckCount atomic.Int64 // since isUp was set
	tokenizer        *token.Tokenizer
}

func (f *fakeReplica) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !f.isUp.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/health":
		f.healthCheckCount.Add(1)
	case r.URL.Path == "/v1/models":
		fmt.Fprintf(w, `{"data": [{"id": "m", "owned_by": "vllm", "max_model_len": %d}]}`, f.contextTokens)
	case r.URL.Path == "/detokenize":
		var request struct {
			Tokens []token.ID `json:"tokens"`
		}
		testutil.Must(0, json.UnmarshalRead(r.Body, &request))
		var text strings.Builder
		for _, id := range request.Tokens {
			text.WriteString(f.tokenizer.Piece(id).Text)
		}
		if f.hasOtherVocabulary {
			text.Reset()
			text.WriteString("ing.a 3")
		}
		fmt.Fprintf(w, `{"prompt": %s}`, jsonvalue.Marshal(text.String()))
	default:
		http.NotFound(w, r)
	}
}

// startBeforeReplicas returns a registry that serves a model with a context of 4096 tokens, while all of its replicas are down.
func startBeforeReplicas(t *testing.T, replicas ...*fakeReplica) *Registry {
	log := slog.New(slog.DiscardHandler)
	models := &Registry{Loader: Loader{Progress: t.Output()}, Server: server.New(log), Log: log}
	modelConfig := config.Model{Name: "m", Engine: config.VLLM, Source: tinymodel.Write(t, tinymodel.Options{}), Context: 4096}
	for _, replica := range replicas {
		replica.tokenizer = testutil.Must(models.ReadDefinition(t.Context(), modelConfig)).tokenizer
		httpServer := httptest.NewServer(replica)
		t.Cleanup(httpServer.Close)
		modelConfig.URLs = append(modelConfig.URLs, httpServer.URL)
	}
	t.Cleanup(models.Close)
	testutil.Must(0, models.Apply(t.Context(), &config.Config{Models: []config.Model{modelConfig}}))
	return models
}

func getListedContext(models *Registry) int {
	recorder := httptest.NewRecorder()
	models.Server.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://127.0.0.1/v1/models", nil))
	return int(gjson.Get(recorder.Body.String(), "data.0.context_length").Int())
}

func TestContextIsLearnedFromReplicasThatStartLater(t *testing.T) {
	firstReplica, secondReplica := &fakeReplica{contextTokens: 900}, &fakeReplica{contextTokens: 500}
	models := startBeforeReplicas(t, firstReplica, secondReplica)
	if actual := getListedContext(models); actual != 4096 {
		t.Fatalf("got a context of %d tokens before any replica started, expected 4096", actual)
	}
	firstReplica.isUp.Store(true)
	testutil.WaitUntil(t, time.Minute, "the model to be ready", models.Models()[0].Ready)
	if actual := getListedContext(models); actual != 900 {
		t.Errorf("got a context of %d tokens when the model became ready, expected 900", actual)
	}
	secondReplica.isUp.Store(true)
	testutil.WaitUntil(t, time.Minute, "a context of 500 tokens", func() bool { return getListedContext(models) == 500 })

	message := llamada.Message{Role: llamada.RoleUser, Parts: []llamada.Part{{Kind: llamada.PartText, Text: strings.Repeat("1~", 300)}}}
	_, err := llamada.Collect(models.Models()[0].Stream(t.Context(), &llamada.Request{Messages: []llamada.Message{message}}))
	if overflow, ok := errors.AsType[*llamada.Error](err); !ok || overflow.Context != 500 {
		t.Errorf("got %v for a prompt of 600 tokens, expected an overflow of the context of 500", err)
	}
}

func TestLateReplicaWithAnotherVocabularyStaysDown(t *testing.T) {
	replica := &fakeReplica{contextTokens: 900, hasOtherVocabulary: true}
	models := startBeforeReplicas(t, replica)
	replica.isUp.Store(true)
	testutil.WaitUntil(t, time.Minute, "two health checks", func() bool { return replica.healthCheckCount.Load() >= 2 })
	if models.Models()[0].Ready() {
		t.Error("the model is ready, expected its only replica to be down")
	}
}
