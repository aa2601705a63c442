package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/server"
)

// listeners holds the sockets and HTTP servers of the API and of the metrics.
type listeners struct {
	handler         *server.Server
	apiServer       *http.Server
	apiListener     net.Listener
	metricsServer   *http.Server
	metricsListener net.Listener // nil without [metrics]

	certificate    atomic.Pointer[tls.Certificate]
	cancelRequests context.CancelCauseFunc
}

func openListeners(settings *config.Config, handler *server.Server, log *slog.Logger) (l *listeners, err error) {
	l = &listeners{handler: handler, apiServer: handler.NewHTTPServer()}
	if settings.TLS.Cert != "" {
		if err := l.loadCertificate(settings); err != nil {
			return nil, err
		}
		l.apiServer.TLSConfig = &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return l.certificate.Load(), nil },
		}
	}
	l.apiListener, err = server.Listen(settings.Listen, handler.Key != "" || settings.Billing != nil)
	if err != nil {
		return nil, err
	}
	if address := settings.Metrics.Listen; address != "" {
		l.metricsListener, err = net.Listen("tcp", address)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("[metrics]: %w", err), l.apiListener.Close())
		}
		log.Info("serving metrics", "url", "http://"+l.metricsListener.Addr().String()+"/metrics")
	}
	l.metricsServer = &http.Server{
		Handler: handler.Metrics.Handler(), ReadTimeout: time.Minute, WriteTimeout: time.Minute, ErrorLog: l.apiServer.ErrorLog,
	}
	var baseContext context.Context
	baseContext, l.cancelRequests = context.WithCancelCause(context.Background())
	l.apiServer.BaseContext = func(net.Listener) context.Context { return baseContext }
	return l, nil
}

func (l *listeners) loadCertificate(settings *config.Config) error {
	certificate, err := tls.LoadX509KeyPair(settings.TLS.Cert, settings.TLS.Key)
	if err != nil {
		return fmt.Errorf("[tls]: %w", err)
	}
	l.certificate.Store(&certificate)
	return nil
}

func (l *listeners) hasTLS() bool { return l.certificate.Load() != nil }

// origin returns the scheme and host at which the operator reaches the server.
func (l *listeners) origin() string {
	switch {
	case l.handler.PublicURL != nil:
		return l.handler.PublicURL.String()
	case l.hasTLS():
		return "https://" + l.apiListener.Addr().String()
	default:
		return "http://" + l.apiListener.Addr().String()
	}
}

// serve starts the HTTP servers, and returns a channel that receives the error of each one that stops.
func (l *listeners) serve() <-chan error {
	serveErrors := make(chan error, 2)
	if l.hasTLS() {
		go func() { serveErrors <- l.apiServer.ServeTLS(l.apiListener, "", "") }()
	} else {
		go func() { serveErrors <- l.apiServer.Serve(l.apiListener) }()
	}
	if l.metricsListener != nil {
		go func() { serveErrors <- l.metricsServer.Serve(l.metricsListener) }()
	}
	return serveErrors
}

var errShuttingDown = &llamada.Error{Kind: llamada.KindOverloaded, Message: "The server is stopping. Try again shortly."}

// drain stops accepting requests, and waits up to timeout for those in flight.
// It then cancels the rest with errShuttingDown, so they are not charged.
func (l *listeners) drain(timeout time.Duration) error {
	const errorWriteTimeout = 2 * time.Second
	defer time.AfterFunc(timeout, func() { l.cancelRequests(errShuttingDown) }).Stop()
	ctx, cancel := context.WithTimeout(context.Background(), timeout+errorWriteTimeout)
	defer cancel()
	if err := l.apiServer.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return l.apiServer.Close()
}

// close ignores errors, because the process is about to exit.
func (l *listeners) close() {
	l.cancelRequests(errShuttingDown)
	_, _, _ = l.apiServer.Close(), l.metricsServer.Close(), l.apiListener.Close()
}
