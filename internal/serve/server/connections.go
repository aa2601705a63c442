package server

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
)

// A connectionTracker limits the number of open connections. At the limit it evicts the least recently used idle one.
// Rejecting new connections instead would let anyone block the server with requests that never complete.
type connectionTracker struct {
	maxWeight int

	mu          sync.Mutex
	byConn      map[net.Conn]*connection
	totalWeight int
	idle        list.List // connections with no request at a model, least recently used first
}

type connection struct {
	net.Conn
	tracker *connectionTracker

	requestCount int // in flight
	activeCount  int // the requests in flight that have reached a model
	idleElement  *list.Element
}

type connectionKey struct{}

func (c *connectionTracker) trackConnection(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	accepted := &connection{Conn: conn, tracker: c}
	c.add(accepted)
	c.evictIdle()
	return context.WithValue(ctx, connectionKey{}, accepted)
}

func (c *connectionTracker) handleStateChange(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		c.mu.Lock()
		defer c.mu.Unlock()
		if closed := c.byConn[conn]; closed != nil {
			c.remove(closed)
		}
	}
}

// weight counts each HTTP/2 stream, because otherwise one connection could use the resources of hundreds.
func (c *connection) weight() int { return max(1, c.requestCount) }

func (c *connectionTracker) add(conn *connection) {
	c.byConn[conn.Conn], c.totalWeight = conn, c.totalWeight+conn.weight()
	if conn.activeCount == 0 {
		conn.idleElement = c.idle.PushBack(conn)
	}
}

func (c *connectionTracker) remove(conn *connection) {
	delete(c.byConn, conn.Conn)
	c.totalWeight -= conn.weight()
	if conn.activeCount == 0 {
		c.idle.Remove(conn.idleElement)
	}
}

func (c *connectionTracker) evictIdle() {
	for c.totalWeight > c.maxWeight && c.idle.Len() > 0 {
		oldest := c.idle.Front().Value.(*connection)
		c.remove(oldest)
		go oldest.Close() // closing a TLS connection writes an alert, which may block
	}
}

// getConnection returns nil for a request that did not come through [Server.NewHTTPServer].
func getConnection(r *http.Request) *connection {
	conn, _ := r.Context().Value(connectionKey{}).(*connection)
	return conn
}

func (c *connection) updateCounts(requestDelta, activeDelta int) {
	if c == nil {
		return
	}
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	if c.tracker.byConn[c.Conn] == nil {
		return
	}
	c.tracker.remove(c)
	c.requestCount, c.activeCount = c.requestCount+requestDelta, c.activeCount+activeDelta
	if c.tracker.add(c); requestDelta > 0 {
		c.tracker.evictIdle()
	}
}

// trackRequest counts a request until the function that it returns is called.
func (c *connection) trackRequest() (done func()) {
	c.updateCounts(1, 0)
	return func() { c.updateCounts(-1, 0) }
}

// markActive removes the connection from the idle list, so that it is not evicted, until the function that it returns is called.
func (c *connection) markActive() (done func()) {
	c.updateCounts(0, 1)
	return func() { c.updateCounts(0, -1) }
}
