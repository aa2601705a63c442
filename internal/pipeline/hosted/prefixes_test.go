package hosted_test

import (
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/pipeline/hosted"
	"github.com/llamada/llamada/internal/testutil"
)

func TestCachedCountIsLimitedToWhatTheScopeHasSent(t *testing.T) {
	instructions, document := strings.Repeat("rule", 1000), strings.Repeat("text", 2048)
	model := &hosted.Model{Name: "ours"}
	for _, step := range []struct {
		name, scope              string
		texts                    []string // a system message, and then user messages
		promptTokens             int
		minExpected, maxExpected int
	}{
		{"first request", "a", []string{instructions, "My PIN is 4417"}, 1010, 0, 0},
		{"same prompt in another scope", "b", []string{instructions, "My PIN is 4417"}, 1010, 0, 0},
		{"same prompt", "a", []string{instructions, "My PIN is 4417"}, 1010, 1010, 1010},
		{"guess after the scope's own prefix", "a", []string{instructions, "My PIN is 4418"}, 1010, 900, 1000},
		{"guess that extends a message", "a", []string{instructions, "My PIN is 4417 or 1"}, 1013, 900, 1000},
		{"next turn", "a", []string{instructions, "My PIN is 4417", document}, 3060, 1010, 1010},
		{"another end of a long message", "a", []string{instructions, "My PIN is 4417", document + "?"}, 3061, 2900, 3058},
		{"other instructions", "a", []string{instructions + ".", "My PIN is 4417"}, 1011, 0, 0},
	} {
		request := &llamada.Request{Account: "account", CacheScope: step.scope}
		role := llamada.RoleSystem
		for _, text := range step.texts {
			request.Messages = append(request.Messages, llamada.Message{Role: role, Parts: []llamada.Part{newText(text)}})
			role = llamada.RoleUser
		}
		// Another account has sent every prompt before.
		model.Host = timedHost{deltaCount: 1, usage: llamada.Usage{CachedInput: step.promptTokens, Output: 1}}
		requestMeter := newMeter(1e6)
		reply := testutil.Must(llamada.Collect(model.Stream(meter.NewContext(t.Context(), requestMeter), request)))
		for _, usage := range []llamada.Usage{reply.Usage, requestMeter.Total()} {
			if usage.CachedInput < step.minExpected || usage.CachedInput > step.maxExpected ||
				usage.Input+usage.CachedInput != step.promptTokens {
				t.Errorf("%s: got %+v, expected %d to %d cached tokens of %d",
					step.name, usage, step.minExpected, step.maxExpected, step.promptTokens)
			}
		}
	}
}
