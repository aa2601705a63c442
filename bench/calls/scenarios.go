package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/engine/backend"
)

// A scenario is a sequence of rounds, which the servers run in turn.
type scenario struct {
	name       string
	rounds     []round
	peerFlags  string
	isPerToken bool // most of the time is generation, so the sides are compared by the time for an output token
	isStartUp  bool // each round includes the server's start
}

type round struct {
	requests []*request // sent concurrently
	primer   *request   // if not nil, sent first and not timed
	isWarmUp bool       // the round is not timed
}

func newSequentialRounds(requests ...*request) (rounds []round) {
	for _, r := range requests {
		rounds = append(rounds, round{requests: []*request{r}})
	}
	return rounds
}

// listRequests returns every request of the scenarios, including primers.
func listRequests(scenarios []scenario) (requests []*request) {
	for _, sc := range scenarios {
		for _, r := range sc.rounds {
			requests = append(requests, r.requests...)
			if r.primer != nil {
				requests = append(requests, r.primer)
			}
		}
	}
	return requests
}

// filterScenarios returns the scenarios that -scenarios selects.
func filterScenarios(scenarios []scenario) ([]scenario, error) {
	pattern, err := regexp.Compile(*scenarioPattern)
	if err != nil {
		return nil, err
	}
	scenarios = slices.DeleteFunc(scenarios, func(sc scenario) bool { return !pattern.MatchString(sc.name) })
	if len(scenarios) == 0 {
		return nil, fmt.Errorf("no scenario's name matches %q", *scenarioPattern)
	}
	return scenarios, nil
}

// A scenarioRunner runs scenarios whose prompts are rendered.
type scenarioRunner struct {
	newServers    func(peerFlags string) []*server // ours first
	warmUpRequest *request
	namePrefix    string // for each scenario in the report
	report        *scenarioReport
}

// runScenarios shares one set of servers among consecutive scenarios with the same flags. It continues after a failure.
func (r scenarioRunner) runScenarios(ctx context.Context, scenarios []scenario) error {
	var errs []error
	for len(scenarios) > 0 && ctx.Err() == nil {
		count := 1
		for count < len(scenarios) && scenarios[count].peerFlags == scenarios[0].peerFlags {
			count++
		}
		errs = append(errs, r.runGroup(ctx, scenarios[:count]))
		scenarios = scenarios[count:]
	}
	return errors.Join(errs...)
}

func (r scenarioRunner) runGroup(ctx context.Context, scenarios []scenario) error {
	servers := r.newServers(scenarios[0].peerFlags)
	defer stopServers(servers)
	if err := forEachServer(servers, func(s *server) error { return s.start(ctx) }); err != nil {
		return err
	}
	log.Printf("%sour engine is %s", r.namePrefix, servers[0].engineDescription)
	for _, request := range listRequests(scenarios) {
		if request.maxTokens == 1 { // a primer, or a prompt without tools
			continue
		}
		if err := servers[1].buildGrammar(ctx, request); err != nil {
			return err
		}
	}
	for _, s := range servers {
		if _, err := s.sendRequest(ctx, r.warmUpRequest); err != nil {
			return err
		}
	}
	var errs []error
	for _, sc := range scenarios {
		sc.name = r.namePrefix + sc.name
		measurements, err := sc.measureServers(ctx, servers)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", sc.name, err))
			continue
		}
		r.report.addScenario(sc, servers, measurements)
	}
	return errors.Join(errs...)
}

func (sc scenario) measureServers(ctx context.Context, servers []*server) ([]measurement, error) {
	measurements := make([]measurement, len(servers))
	for roundIndex, r := range sc.rounds {
		for _, i := range rotateIndexes(len(servers), roundIndex) {
			total := &measurements[i]
			if r.isWarmUp {
				total = new(measurement)
			}
			if err := sc.measureRound(ctx, servers[i], r, total); err != nil {
				return nil, fmt.Errorf("%s: %w", servers[i].name, err)
			}
		}
	}
	return measurements, nil
}

// measureRound adds one round to total.
func (sc scenario) measureRound(ctx context.Context, s *server, r round, total *measurement) error {
	if r.primer != nil {
		if _, err := s.sendRequest(ctx, r.buildPrimer(s)); err != nil {
			return err
		}
	}
	if sc.isStartUp {
		s.stop()
	}
	waitForIdleThreads()
	if sc.isStartUp {
		start := time.Now()
		if err := s.start(ctx); err != nil {
			return err
		}
		total.MS += toMilliseconds(time.Since(start))
	}
	results, errs := make([]eval.Result, len(r.requests)), make([]error, len(r.requests))
	increase, err := s.countPasses(ctx, func() error {
		start := time.Now()
		var clients sync.WaitGroup
		for i, request := range r.requests {
			clients.Go(func() { results[i], errs[i] = s.sendRequest(ctx, request) })
		}
		clients.Wait()
		total.MS += toMilliseconds(time.Since(start))
		return errors.Join(errs...)
	})
	if err != nil {
		return err
	}
	for i, result := range results {
		if result.Failed {
			return errors.New(result.WrongReason)
		}
		if err := r.requests[i].checkScriptedAnswer(result.Answer); err != nil {
			return err
		}
		total.RequestCount++
		total.InputTokens += result.InputTokens
		total.CachedTokens += result.CachedTokens
		total.OutputTokens += result.OutputTokens
	}
	total.ForwardPasses += increase.ForwardPasses
	total.backendMS += increase.BackendMS
	s.recordPeakMemory()
	total.PeakMiB = s.peakMiB
	return nil
}

// buildPrimer returns the primer for s. llama-server checkpoints a recurrent model at the last user message only on its chat
// endpoint, and otherwise a few tokens before the prompt's end. So the peer's primer ends that many tokens into the user's message.
func (r round) buildPrimer(s *server) *request {
	const checkpointOffset = 4
	primer := *r.primer
	if s.isPeer() {
		primer.tokens = primer.tokens[:backend.CommonPrefixLength(primer.tokens, r.requests[0].tokens)+checkpointOffset]
	}
	return &primer
}
