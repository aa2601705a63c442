//go:build e2e && unix

package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/base/ttlcache"
)

var soakDuration = flag.Duration("soak", 0, "the duration of TestSoak")

// The request rate is constant, because the size of the caches depends on it.
const soakRate, soakAccountCount = 100, 100

// soakRequests maps paths to request bodies. Uppercase words are placeholders.
var soakRequests = map[string]string{
	chatRoute: `{"model": "MODEL", "max_tokens": 40, "stream": STREAM, "messages": [{"role": "user", "content": "TEXT"}],
		"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]}`,
	"/v1/responses": `{"model": "MODEL", "max_output_tokens": 40, "stream": STREAM, "input": "TEXT",
		"tools": [{"type": "function", "name": "f", "parameters": SCHEMA}], "tool_choice": "required"}`,
	"/v1/messages": `{"model": "MODEL", "max_tokens": 40, "stream": STREAM, "messages": [{"role": "user", "content": "TEXT"}],
		"tools": [{"name": "f", "input_schema": SCHEMA}]}`,
	"/v1/messages/count_tokens": `{"model": "tiny", "messages": [{"role": "user", "content": "TEXT"}],
		"tools": [{"name": "f", "input_schema": SCHEMA}]}`,
	"/v1beta/models/MODEL:streamGenerateContent?alt=sse": `{"generationConfig": {"maxOutputTokens": 40},
		"contents": [{"parts": [{"text": "TEXT"}]}], "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}]}`,
}

// A soakLoad is a constant mixed load on one gateway.
type soakLoad struct {
	*gatewayProcess
	keys map[string]string // by account

	mu       sync.Mutex
	statuses map[string]map[int]int // by path
}

// sendNthRequest sends request n of a deterministic sequence. One request in ten is canceled early.
func (s *soakLoad) sendNthRequest(n uint64) {
	random := rand.New(rand.NewPCG(n, 0))
	pickOption := func(options ...string) string { return options[random.IntN(len(options))] }
	path, timeout := pickOption(slices.Sorted(maps.Keys(soakRequests))...), time.Minute
	fault := cmp.Or(pickOption("", "", "", "", "", pickOption("status500", "abort", "garbage", "truncate", "call", "hang")), "none")
	if fault == "hang" || random.IntN(10) == 0 {
		timeout = time.Duration(random.IntN(50)) * time.Millisecond
	}
	field := random.IntN(10) // one schema in five is new, and the others repeat
	if random.IntN(5) == 0 {
		field = int(n)
	}
	replacer := strings.NewReplacer(
		"MODEL", pickOption(append(faultyModels, "tiny")...), "STREAM", pickOption("true", "false"), "TEXT",
		fmt.Sprint("fault:", fault, " ", n),
		"SCHEMA", fmt.Sprintf(
			`{"type": "object", "properties": {"a%d": {"type": "string", "pattern": "^x%[1]d[a-z]{1,4}$"}}, "required": ["a%[1]d"]}`,
			field))
	body := replacer.Replace(soakRequests[path])
	if random.IntN(20) == 0 {
		body = body[:len(body)/2]
	}
	ctx, cancel := context.WithTimeout(s.Context(), timeout)
	defer cancel()
	actual := s.sendRequest(ctx, s.keys[pickOption(slices.Sorted(maps.Keys(s.keys))...)], replacer.Replace(path), body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.statuses[path] == nil {
		s.statuses[path] = map[int]int{}
	}
	s.statuses[path][actual.status]++
}

// Each of soakGauges must end at no more than baseline*factor + slack, where baseline is its value once the caches are full.
var soakGauges = []struct {
	name, metric      string
	unit              float64
	factor, tolerance float64
}{
	{"goroutines", "go_goroutines", 1, 1.1, 30},
	{"MB heap goal", "go_memstats_next_gc_bytes", 1e6, 1.1, 4},
	{"MB resident", "process_resident_memory_bytes", 1e6, 1.15, 8},
}

// sampleMedians samples soakGauges for period, and returns the median of each.
func (s *soakLoad) sampleMedians(period time.Duration) (medians []float64) {
	samples := make([][]float64, len(soakGauges))
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(time.Second) {
		metrics := s.scrapeMetrics()
		for i, gauge := range soakGauges {
			samples[i] = append(samples[i], metrics[gauge.metric]/gauge.unit)
		}
	}
	for _, values := range samples {
		slices.Sort(values)
		medians = append(medians, values[len(values)/2])
	}
	return medians
}

func TestSoak(t *testing.T) {
	if *soakDuration == 0 {
		t.Skip(`"make soak" runs it`)
	}
	g, _ := startOnFaultyEngine(t, "", "")
	s := &soakLoad{gatewayProcess: g, keys: map[string]string{}, statuses: map[string]map[int]int{}}
	for range soakAccountCount {
		id, key := g.createAccount(streamGroupFunds)
		s.keys[id] = key
	}
	initialGoroutineCount := g.scrapeMetrics()["go_goroutines"]

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var clients sync.WaitGroup
	clients.Go(func() {
		for n, ticks := uint64(0), time.Tick(time.Second/soakRate); ctx.Err() == nil; n++ {
			<-ticks
			clients.Go(func() { s.sendNthRequest(n) })
		}
	})
	var minutes [][]float64
	for remainingDuration := *soakDuration; remainingDuration > 0; remainingDuration -= time.Minute {
		minutes = append(minutes, s.sampleMedians(min(remainingDuration, time.Minute)))
		line := fmt.Sprintf("minute %2d:", len(minutes))
		for i, gauge := range soakGauges {
			line += fmt.Sprintf(" %6.0f %s", minutes[len(minutes)-1][i], gauge.name)
		}
		t.Log(line)
	}
	stop()
	clients.Wait()

	if warmupMinutes := int(ttlcache.DefaultTTL / time.Minute); len(minutes) < warmupMinutes+2 {
		t.Logf("Memory growth was not checked, because the caches take %v to fill.", ttlcache.DefaultTTL)
	} else {
		for i, gauge := range soakGauges {
			baseline, last := minutes[warmupMinutes][i], minutes[len(minutes)-1][i]
			if baseline == 0 || last > baseline*gauge.factor+gauge.tolerance {
				t.Errorf("%s grew from %.0f to %.0f, expected at most %.0f", gauge.name, baseline, last,
					baseline*gauge.factor+gauge.tolerance)
			}
		}
	}
	for path, counts := range s.statuses {
		t.Logf("%s: %v", path, counts)
		if counts[200] == 0 || counts[500] > 0 {
			t.Errorf("%s: the status counts are %v, expected some 200 and no 500", path, counts)
		}
	}
	g.waitForGoroutineCount(initialGoroutineCount)
	for id, key := range s.keys {
		g.verifyUsageRecords(id, key, streamGroupFunds)
	}
}
