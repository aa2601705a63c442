package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
)

var proseSentences = [clientCount]string{
	"Yeast feeds on the sugars in flour, and releases a gas that the elastic dough traps.",
	"Air scatters short waves far more strongly than long ones, so blue light reaches us from every direction.",
	"A returning bee dances on the comb to show her sisters which way they should fly.",
	"Because the Moon pulls hardest on the nearest ocean, most coasts see high water twice a day.",
	"When a moving bicycle leans, its front wheel turns into the fall and brings it back up.",
	"Green pigment breaks down each autumn, which uncovers yellows that were there all summer.",
	"One wide curved mirror gathers faint starlight, while a small lens enlarges the image.",
	"Rain soaks through soil for months before it seeps out again as springs and streams.",
}

// buildScriptedScenarios returns scenarios in which every request has a scripted answer.
func buildScriptedScenarios(cases []eval.Case) ([]scenario, error) {
	cases = sampleCallCases(cases, cmp.Or(*maxCaseCount, clientCount))
	if len(cases) == 0 {
		return nil, errors.New("no case expects a call")
	}
	b := scriptedBuilder{cases: cases}
	warmRounds, coldRounds := []round{b.newWarmUpRound(1)}, []round{b.newWarmUpRound(1)}
	for i := range cases {
		calls := b.newCallRequests(i, 1)
		primer, err := newPrimer(calls[0])
		if err != nil {
			return nil, err
		}
		warmRounds = append(warmRounds, round{requests: calls, primer: primer})
		coldRounds = append(coldRounds, round{requests: b.newCallRequests(i, 1)})
	}
	var prose []*request
	for i, topic := range topics {
		r := newRequest(*maxOutputTokens, nil, newUserMessage("Explain some facts of nature, starting with "+topic+"."))
		r.scriptedAnswer = strings.Join(slices.Concat(proseSentences[i:], proseSentences[:i]), " ")
		prose = append(prose, r)
	}
	loop := buildAgentLoop()
	for i, step := range agentSteps {
		loop[i].scriptedAnswer = formatCalls(eval.Call{Tool: step.tool, Arguments: step.arguments})
	}
	concurrentRounds := []round{b.newWarmUpRound(clientCount), {requests: b.newCallRequests(0, clientCount)}}
	return []scenario{
		{name: "warm call", rounds: warmRounds},
		{name: "cold call", rounds: coldRounds},
		{name: "plain prose", rounds: newSequentialRounds(prose[0]), isPerToken: true},
		{name: "six-step loop, 15 tools", rounds: newSequentialRounds(loop...)},
		{name: "8 clients, calls", rounds: concurrentRounds, peerFlags: concurrentPeerFlags},
		{name: "8 clients, prose", rounds: []round{{requests: prose}}, peerFlags: concurrentPeerFlags, isPerToken: true},
	}, b.err
}

// A scriptedBuilder creates requests for calls. Each starts with its own system message, so none can reuse another's prefix.
type scriptedBuilder struct {
	cases        []eval.Case
	requestCount int
	err          error
}

// newCallRequests returns requests for count cases from index start, and wraps around after the last case.
func (b *scriptedBuilder) newCallRequests(start, count int) (requests []*request) {
	for i := range count {
		r := newCaseRequest(b.cases[(start+i)%len(b.cases)])
		b.requestCount++
		system := jsonvalue.Marshal(object{"role": "system", "content": fmt.Sprint("Conversation ", b.requestCount, ".")})
		r.Messages = slices.Concat([]byte("["), system, []byte(","), r.Messages[1:])
		answer, err := formatExpectedCalls(r.Case)
		r.scriptedAnswer, b.err = answer, cmp.Or(b.err, err)
		requests = append(requests, r)
	}
	return requests
}

// newWarmUpRound returns an untimed round, in which the GPU loads its kernels.
func (b *scriptedBuilder) newWarmUpRound(requestCount int) round {
	return round{requests: b.newCallRequests(0, requestCount), isWarmUp: true}
}
