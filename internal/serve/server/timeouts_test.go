package server_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
)

// pipeListener is an in-memory listener, so that tests can use synctest's fake clock.
type pipeListener chan net.Conn

func (p pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipeListener) Close() error { close(p); return nil }

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, isOpen := <-p; isOpen {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func connectInMemory(t *testing.T, s *server.Server, rawRequest string) net.Conn {
	httpServer, listener := s.NewHTTPServer(), make(pipeListener)
	go func() { _ = httpServer.Serve(listener) }()
	client, serverConn := net.Pipe()
	t.Cleanup(func() { _, _ = client.Close(), httpServer.Close(); time.Sleep(time.Hour) })
	listener <- serverConn
	if _, err := io.WriteString(client, rawRequest); err != nil {
		t.Fatal(err)
	}
	return client
}

func TestSlowRequestsTimeOut(t *testing.T) {
	for rawRequest, expected := range map[string]struct {
		timeout time.Duration
		reply   string
	}{
		rawChatHeaders: {30 * time.Second, ""},
		rawChatHeaders + "Content-Length: 9\r\n\r\n{":                             {time.Minute, "within the limit of 60 seconds"},
		"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{": {time.Minute, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			startTime := time.Now()
			reply, _ := io.ReadAll(connectInMemory(t, newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn))), rawRequest))
			if elapsed := time.Since(startTime).Truncate(time.Second); elapsed != expected.timeout ||
				!strings.Contains(string(reply), expected.reply) {
				t.Errorf("%q: closed after %v with %q, expected %+v", rawRequest, elapsed, reply, expected)
			}
		})
	}
}

func TestWriteTimeoutAppliesOnlyToUnreadResponses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t.Output(), gateway.Model{Model: modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
			if time.Sleep(10 * time.Minute); ctx.Err() != nil {
				return llamada.Fail(ctx.Err())
			}
			return wire.NewTurn(llamada.EndTurn, wire.TextPart)
		})})
		const headers = rawChatHeaders + "Connection: close\r\nContent-Length: 16\r\n\r\n"
		for _, body := range []string{`{"stream":false}`, `{"stream": true}`} {
			if reply, _ := io.ReadAll(connectInMemory(t, s, headers+body)); !strings.Contains(string(reply), `"finish_reason":"stop"`) {
				t.Errorf("%s: got %s, expected a complete reply", body, reply)
			}
		}
		unreadConn := connectInMemory(t, s, headers+`{"stream":false}`)
		time.Sleep(11*time.Minute + time.Second)
		if reply, _ := io.ReadAll(unreadConn); len(reply) > 0 {
			t.Errorf("got %s after the write timeout, expected a closed connection", reply)
		}
	})
}

// A stallingConn stops reading once isStalled is set.
type stallingConn struct {
	net.Conn
	isStalled *atomic.Bool
}

func (c stallingConn) Read(buffer []byte) (int, error) {
	if c.isStalled.Load() {
		time.Sleep(10 * time.Minute)
	}
	return c.Conn.Read(buffer)
}

func TestStalledHTTP2ClientIsDisconnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var isStalled, isCanceled atomic.Bool
		httpServer, listener := newServer(t.Output(),
			gateway.Model{Model: modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
				return func(yield func(llamada.Event, error) bool) {
					isStalled.Store(true)
					yield(llamada.Event{Kind: llamada.EventStart}, nil)
					<-ctx.Done()
					isCanceled.Store(true)
					time.Sleep(20 * time.Minute) // the fake clock does not advance while the handler blocks on a mutex
				}
			})}).NewHTTPServer(), make(pipeListener, 1)
		httpServer.Protocols = new(http.Protocols)
		httpServer.Protocols.SetUnencryptedHTTP2(true)
		go func() { _ = httpServer.Serve(listener) }()
		client, serverConn := net.Pipe()
		listener <- serverConn
		transport := &http.Transport{Protocols: httpServer.Protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return stallingConn{client, &isStalled}, nil
		}}
		go func() {
			if reply, err := (&http.Client{Transport: transport}).Post("http://localhost/v1/chat/completions", "",
				strings.NewReader(`{"stream": true}`)); err == nil {
				_, _ = io.Copy(io.Discard, reply.Body)
				_ = reply.Body.Close()
			}
		}()
		if time.Sleep(3 * time.Minute); !isStalled.Load() || !isCanceled.Load() {
			t.Errorf("the model started: %t, and was canceled: %t; expected both", isStalled.Load(), isCanceled.Load())
		}
		_, _ = client.Close(), httpServer.Close()
		time.Sleep(time.Hour)
	})
}
