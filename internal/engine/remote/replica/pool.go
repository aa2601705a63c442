// Package replica balances a model's requests over the servers that run it, with health checks and failover.
package replica

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/base/fairqueue"
	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/engine"
)

// Options configure a pool.
type Options struct {
	URLs []string

	// CheckHealth returns an error if the replica at url cannot serve requests. If it is nil, every replica counts as healthy.
	CheckHealth func(ctx context.Context, url string) error

	// HealthCheckTimeout limits one health check. The default is 10 seconds.
	HealthCheckTimeout time.Duration

	// StallTimeout is the maximum time between two outputs of a response.
	StallTimeout time.Duration

	// Backlog is the number of one account's requests that may wait at each replica for
	// their first output. The others wait in the pool, where they delay no other account.
	Backlog int

	Log *slog.Logger
}

// A Pool holds the replicas of one model.
type Pool struct {
	Options
	replicas []*replica
	queue    *fairqueue.Queue // the requests that have had no output yet

	mu              sync.Mutex
	affinity        *affinityTable
	roundRobinIndex int // breaks ties between equally loaded replicas
}

type replica struct {
	url           string
	checkRequests chan struct{} // triggers a health check

	// The pool's mutex guards these fields.
	requestCount    int
	isHealthy       bool // true until a health check fails
	isChecked       bool
	waitingAttempts map[*Attempt]bool // those with no output yet
}

const (
	healthyCheckInterval      = 5 * time.Second
	unhealthyCheckInterval    = 500 * time.Millisecond
	defaultHealthCheckTimeout = 10 * time.Second

	defaultBacklog = 32
	queueCapacity  = 4096
)

// New returns a pool that runs health checks until ctx ends.
func New(ctx context.Context, options Options) *Pool {
	p := &Pool{Options: options, affinity: newAffinityTable()}
	p.queue = &fairqueue.Queue{Capacity: queueCapacity, Window: cmp.Or(p.Backlog, defaultBacklog) * len(p.URLs)}
	for _, url := range options.URLs {
		p.replicas = append(p.replicas, &replica{
			url: url, checkRequests: make(chan struct{}, 1),
			isHealthy: true, isChecked: p.CheckHealth == nil, waitingAttempts: map[*Attempt]bool{},
		})
	}
	if p.CheckHealth != nil {
		for _, r := range p.replicas {
			go p.runHealthChecks(ctx, r)
		}
	}
	return p
}

// IsReady reports whether any replica has passed its latest health check.
func (p *Pool) IsReady() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.replicas, func(r *replica) bool { return r.isHealthy && r.isChecked })
}

// Load implements [engine.LoadReporter].
func (p *Pool) Load() (load engine.Load) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.replicas {
		load.Running += r.requestCount - len(r.waitingAttempts)
	}
	load.Waiting = p.queue.Len()
	return load
}

func (p *Pool) runLocked(update func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	update()
}

func (p *Pool) runHealthChecks(ctx context.Context, r *replica) {
	for {
		checkCtx, cancel := context.WithTimeout(ctx, cmp.Or(p.HealthCheckTimeout, defaultHealthCheckTimeout))
		err := panics.Catch(func() error { return p.CheckHealth(checkCtx, r.url) })
		cancel()
		if ctx.Err() != nil {
			return
		}
		p.recordHealth(r, err)
		interval := healthyCheckInterval
		if err != nil {
			interval = unhealthyCheckInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-r.checkRequests:
		case <-time.After(interval):
		}
	}
}

// recordHealth applies the result of a health check. When r becomes unhealthy and
// another replica is healthy, it cancels r's waiting attempts so that they fail over.
func (p *Pool) recordHealth(r *replica, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasHealthy := r.isHealthy
	r.isHealthy, r.isChecked = err == nil, true
	switch {
	case r.isHealthy && !wasHealthy:
		p.Log.Info("a replica is up", "url", r.url)
	case !r.isHealthy && wasHealthy:
		p.Log.Warn("a replica is down", "url", r.url, "cause", err)
		if slices.ContainsFunc(p.replicas, func(other *replica) bool { return other.isHealthy }) {
			for attempt := range r.waitingAttempts {
				attempt.cancel(errUnhealthy)
			}
		}
	}
}

// acquireReplica selects a replica that is not in excluded, and increments its request count.
// An unhealthy replica is the last choice rather than none, since it may have recovered.
func (p *Pool) acquireReplica(prefixes prefixHashes, excluded []*replica) *replica {
	p.mu.Lock()
	defer p.mu.Unlock()
	var best *replica
	for i := range p.replicas {
		r := p.replicas[(p.roundRobinIndex+i)%len(p.replicas)]
		if slices.Contains(excluded, r) {
			continue
		}
		if best == nil || r.isHealthy && !best.isHealthy || r.isHealthy == best.isHealthy && r.requestCount < best.requestCount {
			best = r
		}
	}
	r := p.affinity.findReplica(prefixes)
	if r != nil && r.isHealthy && !slices.Contains(excluded, r) && !isOverloaded(r.requestCount, best.requestCount) {
		best = r
	} else {
		p.roundRobinIndex++
	}
	p.affinity.setReplica(prefixes, best)
	best.requestCount++
	return best
}

// isOverloaded reports whether requestCount is so far above the least loaded replica's that prefix affinity is ignored.
func isOverloaded(requestCount, minRequestCount int) bool {
	return requestCount >= minRequestCount+max(3, minRequestCount/2)
}
