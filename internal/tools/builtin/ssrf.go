package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"code.dny.dev/ssrf"
	"golang.org/x/net/idna"
)

// checkPublicAddress accepts only public IP addresses, on ports 80 and 443. It checks the resolved address just before
// the dial, so neither DNS rebinding nor a redirect can bypass it.
var checkPublicAddress = ssrf.New().Safe

// newSSRFSafeClient returns a client that dials only public addresses and exemptHosts, each a HOST:PORT that the
// operator trusts. It uses no proxy, which would bypass the check.
func newSSRFSafeClient(exemptHosts []string) (*http.Client, error) {
	for _, address := range exemptHosts {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, fmt.Errorf("%q must be a host and a port, such as wiki.internal:443", address)
		}
	}
	return &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			dialer := net.Dialer{Timeout: 10 * time.Second, Control: checkPublicAddress}
			if slices.ContainsFunc(exemptHosts, func(host string) bool { return strings.EqualFold(host, address) }) {
				dialer.Control = nil
			}
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, errUnreachable // the same error for every cause, so that a caller cannot enumerate private host names
			}
			return conn, nil
		},
		ForceAttemptHTTP2: true, TLSHandshakeTimeout: 10 * time.Second, MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConns: 100, IdleConnTimeout: 30 * time.Second,
	}}, nil
}

var errUnreachable = errors.New("the host cannot be reached, or is not a public one on port 80 or 443")

// parseHTTPURL returns nil unless text is an absolute http or https URL.
func parseHTTPURL(text string) *url.URL {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil
	}
	return parsed
}

func formatHostPort(target *url.URL) string {
	defaultPort := map[string]string{"http": "80", "https": "443"}[target.Scheme]
	return net.JoinHostPort(strings.ToLower(target.Hostname()), cmp.Or(target.Port(), defaultPort))
}

// isSubpath reports whether child is parent or below it. It resolves dot segments, and compares whole segments.
func isSubpath(child, parent string) bool {
	return strings.HasPrefix(path.Clean("/"+child)+"/", strings.TrimSuffix(path.Clean("/"+parent), "/")+"/")
}

// isInDomains reports whether a URL is in one of domains, each of which may have a path prefix.
func isInDomains(target *url.URL, domains []string) bool {
	normalizeHost := func(host string) string {
		host, _ = idna.Lookup.ToASCII(host) // on an error, the result is partially converted
		return "." + strings.Trim(host, ".")
	}
	host := normalizeHost(target.Hostname())
	return slices.ContainsFunc(domains, func(domain string) bool {
		name, pathPrefix, _ := strings.Cut(strings.TrimPrefix(trimScheme(domain), "*."), "/")
		return strings.HasSuffix(host, normalizeHost(name)) && isSubpath(target.Path, strings.TrimSuffix(pathPrefix, "*"))
	})
}

func trimScheme(address string) string {
	return strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://")
}
