package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

const (
	// maxExtraCachedTokens is how many more tokens than intended may be cached, since tool names and questions often share a prefix.
	maxExtraCachedTokens = 4

	// maxHeaderTokens bounds the tokens between the end of a message and the next one's text.
	// Our cached count omits them, because it is rounded down to the end of a message.
	maxHeaderTokens = 8
)

// A preparedCase is a case, and what is needed to send it cold and warm.
type preparedCase struct {
	*request
	primer           *request
	coldCachedTokens int // the prefix that prompts share whatever their tools
	warmCachedTokens int // the prefix before the user's message
}

// A caseResult holds one side's results for a case. Warm is empty unless a call is expected.
type caseResult struct {
	Side         string       `json:"side"`
	Cold         eval.Result  `json:"cold"`
	Warm         eval.Result  `json:"warm,omitzero"`
	WarmCounters passCounters `json:"warm_counters,omitzero"`
}

// A caseRunner sends the same cases to each side.
type caseRunner struct {
	*model
	servers       []*server
	warmUpRequest *request

	// We cache every prompt and answer, so the warm requests go to a second process.
	// The peer's only slot drops a user message when it is primed with another.
	llamadaWarmServer *server
}

func runCases(ctx context.Context, m *model, cases []eval.Case) error {
	c := caseRunner{model: m, servers: m.newServers(cpuDraftFlags), warmUpRequest: newWarmUpRequest(),
		llamadaWarmServer: m.newLlamadaServer()}
	if err := m.renderPrompts(c.warmUpRequest); err != nil {
		return err
	}
	allServers := append([]*server{c.llamadaWarmServer}, c.servers...)
	defer stopServers(allServers)
	if err := forEachServer(allServers, func(s *server) error { return s.start(ctx) }); err != nil {
		return err
	}
	for _, s := range allServers {
		if _, err := s.sendRequest(ctx, c.warmUpRequest); err != nil {
			return err
		}
	}
	answersFile, err := os.Create(getCachePath("answers.jsonl"))
	if err != nil {
		return err
	}
	defer answersFile.Close()

	sideTotals := make([]caseTotals, len(c.servers))
	for i, testCase := range cases {
		var results []caseResult
		results, err = c.runCase(ctx, testCase, i)
		if err != nil {
			break
		}
		addResults(sideTotals, results)
		line := fmt.Sprintf("%d/%d %s", i+1, len(cases), testCase.ID)
		for _, result := range results {
			line += result.formatSummary()
			_, _ = fmt.Fprintf(answersFile, "%s\n", jsonvalue.Marshal(result)) // only for diagnosing wrong answers
		}
		log.Print(line)
	}
	log.Print("Every answer is in ", answersFile.Name())
	printTotals(c.servers, sideTotals)
	return err
}

func (r caseResult) formatSummary() string {
	if r.Cold.Failed {
		return fmt.Sprintf(" | %s failed: %s", r.Side, r.Cold.WrongReason)
	}
	verdict := map[bool]string{true: "correct", false: "wrong"}[r.Cold.Correct]
	text := fmt.Sprintf(" | %s %s, %d tokens", r.Side, verdict, r.Cold.OutputTokens)
	if r.Cold.ExpectsCall {
		text += fmt.Sprintf(", %.0f ms cold, %.0f warm in %d passes",
			r.Cold.Milliseconds, r.Warm.Milliseconds, r.WarmCounters.ForwardPasses)
	}
	return text
}

// runCase sends a case to each side in turn, cold and then warm.
func (c caseRunner) runCase(ctx context.Context, testCase eval.Case, round int) ([]caseResult, error) {
	prepared, prepareErr := c.prepareCase(testCase)
	results := make([]caseResult, len(c.servers))
	for _, i := range rotateIndexes(len(c.servers), round) {
		results[i].Side = c.servers[i].name
		err := prepareErr
		if err == nil {
			err = c.runCaseOnServer(ctx, c.servers[i], prepared, &results[i])
		}
		if errors.As(err, new(requestError)) {
			results[i].Cold = newFailedResult(testCase, err)
		} else if err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (c caseRunner) runCaseOnServer(ctx context.Context, s *server, p preparedCase, result *caseResult) (err error) {
	warmServer := c.llamadaWarmServer
	var coldPrimer *request // we have its tokens cached from earlier cases
	if s.isPeer() {
		if err := s.buildGrammar(ctx, p.request); err != nil {
			return err
		}
		warmServer, coldPrimer = s, &request{maxTokens: 1, tokens: p.tokens[:p.coldCachedTokens]}
	}
	if len(p.ExpectedCalls) == 0 {
		s.sentPrompts = append(s.sentPrompts, p.tokens)
		result.Cold, err = s.sendRequest(ctx, p.request)
		return err
	}
	result.Cold, _, err = c.sendPrimed(ctx, s, p.request, coldPrimer, 0, p.coldCachedTokens)
	if err != nil || result.Cold.Failed {
		return err
	}
	result.Warm, result.WarmCounters, err = c.sendPrimed(ctx, warmServer, p.request, p.primer, p.warmCachedTokens, p.warmCachedTokens)
	return err
}

// sendPrimed sends primer, if any, and then r, of which between minCached and maxCached tokens must be cached.
func (c caseRunner) sendPrimed(
	ctx context.Context, s *server, r, primer *request, minCached, maxCached int,
) (eval.Result, passCounters, error) {
	maxCached += maxExtraCachedTokens
	if !s.isPeer() {
		minCached -= maxHeaderTokens
		if err := c.evictPrefix(ctx, s, r, maxCached); err != nil {
			return eval.Result{}, passCounters{}, err
		}
	}
	if primer != nil {
		if _, err := s.sendRequest(ctx, primer); err != nil {
			return eval.Result{}, passCounters{}, err
		}
	}
	waitForIdleThreads()
	var result eval.Result
	increase, err := s.countPasses(ctx, func() (err error) {
		result, err = s.sendRequest(ctx, r)
		return err
	})
	s.sentPrompts = append(s.sentPrompts, r.tokens)
	s.recordPeakMemory()
	if err == nil && !result.Failed && (result.CachedTokens < minCached || result.CachedTokens > maxCached) {
		err = fmt.Errorf("%s: %s had %d tokens cached, expected %d to %d", r.ID, s.name, result.CachedTokens, minCached, maxCached)
	}
	return result, increase, err
}

// evictPrefix restarts our server if it has received a prompt that shares more than maxCached tokens with r.
func (c caseRunner) evictPrefix(ctx context.Context, s *server, r *request, maxCached int) error {
	isSimilar := func(prompt []token.ID) bool { return backend.CommonPrefixLength(prompt, r.tokens) > maxCached }
	if !slices.ContainsFunc(s.sentPrompts, isSimilar) {
		return nil
	}
	log.Printf("%s: restarting our server, which has cached a similar case", r.ID)
	if err := s.start(ctx); err != nil {
		return err
	}
	_, err := s.sendRequest(ctx, c.warmUpRequest)
	return err
}

// prepareCase finds where the tools and the user's message begin, by rendering prompts that differ in them.
func (m *model) prepareCase(c eval.Case) (p preparedCase, err error) {
	p.request = newCaseRequest(c)
	p.primer, err = newPrimer(p.request)
	if err != nil {
		return p, err
	}
	otherTools := newRequest(1, jsonvalue.Marshal([]object{newTool("0", "Nothing.")}), newUserMessage("§"))
	otherTools.mustCall = p.mustCall
	err = m.renderPrompts(p.request, p.primer, otherTools)
	p.coldCachedTokens = backend.CommonPrefixLength(p.tokens, otherTools.tokens)
	p.warmCachedTokens = backend.CommonPrefixLength(p.tokens, p.primer.tokens)
	return p, err
}
