package billing_test

import (
	"context"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/pipeline/hosted"
)

// newHostedModel returns a hosted model that streams a four-byte word wordCount times, and then reports usage.
func (f *fixture) newHostedModel(wordCount int, usage llamada.Usage) llamada.Model {
	events := []llamada.Event{{Kind: llamada.EventStart}, {Kind: llamada.EventOpen, Part: llamada.Part{Kind: llamada.PartText}}}
	for range wordCount {
		events = append(events, llamada.Event{Kind: llamada.EventDelta, Part: llamada.Part{Kind: llamada.PartText, Text: " foo"}})
	}
	return &hosted.Model{Name: "m", Host: newReplayModel(append(events,
		llamada.Event{Kind: llamada.EventClose, Part: llamada.Part{Kind: llamada.PartText, Text: strings.Repeat(" foo", wordCount)}},
		llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndTurn, Usage: usage})...)}
}

func TestHostedModels(t *testing.T) {
	f, request := newFixture(t, "1", "0.1", "2"), newRequest(strings.Repeat("x", 396)) // an estimated 100 tokens, and at most 397
	hostUsage := llamada.Usage{Input: 20, CachedInput: 90, Reasoning: 4000, Output: 600, Cost: 1}
	for name, test := range map[string]struct {
		funds     string
		hostUsage llamada.Usage
		wordCount int
		ending    llamada.Ending
		expected  llamada.Usage
	}{
		"the host's counts": {"1", hostUsage, 600, llamada.EndTurn,
			llamada.Usage{Input: 20, CachedInput: 90, Reasoning: 4000, Output: 600, Cost: 9_229_000}},
		"no counts":     {"1", llamada.Usage{}, 600, llamada.EndTurn, llamada.Usage{Input: 100, Output: 600, Cost: 1_300_000}},
		"funds run out": {"0.000997", hostUsage, 300, llamada.EndLength, llamada.Usage{Input: 100, Output: 300, Cost: 700_000}},
		"counts past funds": {"0.002029", hostUsage, 600, llamada.EndTurn,
			llamada.Usage{Input: 20, CachedInput: 90, Reasoning: 1000, Cost: 2_029_000}},
	} {
		c := f.createClient(test.funds)
		reply, err := llamada.Collect(c.streamCharged(t.Context(), f.newHostedModel(600, test.hostUsage), request))
		c.requireNoError(err)
		if reply.Usage != test.expected || reply.Ending != test.ending || len(reply.Message.Text(llamada.PartText)) != 4*test.wordCount {
			t.Errorf("%s: got %+v, ending %s and %d bytes; expected %+v, %s and %d", name, reply.Usage, reply.Ending,
				len(reply.Message.Text(llamada.PartText)), test.expected, test.ending, 4*test.wordCount)
		}
		c.expectLedger(1, parseUSD(test.funds)-money.Amount(test.expected.Cost))
	}

	if _, err := llamada.Collect(f.createClient("0.000397").streamCharged(t.Context(), f.newHostedModel(600, hostUsage),
		request)); err == nil {
		t.Error("got no error, expected one for a prompt whose maximum cost exceeds the funds")
	}

	c, byteCount := f.createClient("1"), 0
	for event, err := range c.streamCharged(context.Background(), f.newHostedModel(600, hostUsage), request) {
		c.requireNoError(err)
		byteCount += len(event.Part.Text)
		if byteCount == 4*120 {
			break
		}
	}
	c.expectLedger(1, money.Dollar-340_000)
}
