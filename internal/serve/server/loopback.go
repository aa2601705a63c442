package server

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/rs/cors"

	"github.com/llamada/llamada"
)

// Listen listens on a TCP address. Unless requiresKey is true, it rejects an address that is not loopback.
func Listen(address string, requiresKey bool) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: give a host and a port, such as 127.0.0.1:8080", address)
	}
	if !requiresKey && !isLoopback(host) {
		return nil, fmt.Errorf("will not listen on %q, because the server requires no key: "+
			"use a loopback address such as 127.0.0.1:8080, "+
			"or set LLAMADA_SERVER_KEY, or add a [billing] table to the config", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

// AllowOrigins enables CORS on the API routes for origins.
func (s *Server) AllowOrigins(origins []string) error {
	if !s.requiresKey() && slices.ContainsFunc(origins, func(origin string) bool { return strings.Contains(origin, "*") }) {
		return errors.New(`cors_origins may have a "*" only on a server that requires a key; name each origin`)
	}
	if len(origins) > 0 {
		s.cors = cors.New(cors.Options{
			AllowedOrigins: origins,
			AllowedMethods: []string{http.MethodGet, http.MethodPost, http.MethodDelete},
			AllowedHeaders: []string{"*"}, // each SDK sends several of its own
			ExposedHeaders: []string{requestIDHeader, "Request-Id", "Retry-After", "X-Should-Retry"},
			MaxAge:         3600,
		})
	}
	return nil
}

func isAPIRequest(r *http.Request) bool {
	return strings.HasPrefix(strings.TrimPrefix(r.URL.Path, "/api"), "/v1")
}

// checkLoopbackOrigin protects a server that requires no key from web pages in a local browser. A cross-origin
// request is detected by its Origin header, and DNS rebinding by its Host header.
func (s *Server) checkLoopbackOrigin(r *http.Request) error {
	if s.requiresKey() {
		return nil
	}
	if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
		return &llamada.Error{Kind: llamada.KindForbidden,
			Message: "This server requires no key, so it responds only at localhost or a loopback address, such as 127.0.0.1."}
	}
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	if origin == "" || host == r.Host || s.cors != nil && isAPIRequest(r) && s.cors.OriginAllowed(r) {
		return nil
	}
	return &llamada.Error{Kind: llamada.KindForbidden,
		Message: "A web page on another origin may not use this server, unless cors_origins names it."}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
