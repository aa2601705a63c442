package server

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// getOrigin returns the scheme and host under which the client sees this server.
// It trusts any client's X-Forwarded headers, because they affect only that client's response.
func (s *Server) getOrigin(r *http.Request) *url.URL {
	host := cmp.Or(getFirstHeaderValue(r, "X-Forwarded-Host"), r.Host)
	origin, err := url.Parse("http://" + host)
	if err != nil || origin.Host != host || strings.ContainsAny(host, `"'$;&()<>*!,=+`) {
		origin = &url.URL{Scheme: "http", Host: "localhost"}
	}
	switch {
	case strings.HasSuffix(origin.Hostname(), ".onion"): // a Tor client must not be directed to the public URL
	case s.PublicURL != nil:
		return &url.URL{Scheme: s.PublicURL.Scheme, Host: s.PublicURL.Host}
	}
	if r.TLS != nil || strings.EqualFold(getFirstHeaderValue(r, "X-Forwarded-Proto"), "https") {
		origin.Scheme = "https"
	}
	return origin
}

func getFirstHeaderValue(r *http.Request, header string) string {
	firstValue, _, _ := strings.Cut(r.Header.Get(header), ",")
	return strings.TrimSpace(firstValue)
}

// getClientAddress returns the last address in the forwarding chain that is not a trusted proxy's.
// It returns the zero address if there is none, or if that entry is malformed.
func (s *Server) getClientAddress(r *http.Request) netip.Addr {
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(append(hops, r.RemoteAddr)) {
		address, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil {
			withPort, _ := netip.ParseAddrPort(strings.TrimSpace(hop))
			address = withPort.Addr()
		}
		address = address.Unmap()
		if !slices.ContainsFunc(s.TrustedProxies, func(proxy netip.Prefix) bool { return proxy.Contains(address) }) {
			return address
		}
	}
	return netip.Addr{}
}
