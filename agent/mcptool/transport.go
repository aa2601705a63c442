package mcptool

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"path"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// newTransports returns the server's candidate transports, in the order in which to try them.
func (c *connection) newTransports() (_ []mcp.Transport, err error) {
	if c.Command != "" {
		c.process, err = startProcess(c.Server)
		if err != nil {
			return nil, err
		}
		return []mcp.Transport{&mcp.IOTransport{Reader: c.process, Writer: c.process}}, nil
	}

	client := *cmp.Or(c.options.HTTP, http.DefaultClient)
	address, _ := url.Parse(c.URL) // Connect has validated it
	client.Transport = trackingTransport{headerTransport{cmp.Or(client.Transport, http.DefaultTransport), address, c.Headers}, c}
	sseTransport := &mcp.SSEClientTransport{Endpoint: c.URL, HTTPClient: &client}
	if c.Type == "sse" {
		return []mcp.Transport{sseTransport}, nil
	}
	if c.oauth == nil && c.options.SignIn != nil {
		c.oauth, err = newOAuthFlow(c.Server, c.options)
		if err != nil {
			return nil, err
		}
	}
	transport := &mcp.StreamableClientTransport{Endpoint: c.URL, HTTPClient: &client, DisableStandaloneSSE: c.options.Brief}
	if c.oauth != nil {
		transport.OAuthHandler = c.oauth
	}
	if c.Type == "" && path.Base(address.Path) == "sse" { // servers of both transports use such URLs
		return []mcp.Transport{transport, sseTransport}, nil
	}
	return []mcp.Transport{transport}, nil
}

// headerTransport adds an entry's headers, which hold its secrets, only to requests for the entry's own host.
type headerTransport struct {
	http.RoundTripper
	serverURL *url.URL
	headers   map[string]string
}

func (t headerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == t.serverURL.Host && (request.URL.Scheme == t.serverURL.Scheme || request.URL.Scheme == "https") {
		request = request.Clone(request.Context())
		for name, value := range t.headers {
			request.Header.Set(name, value)
		}
	}
	return t.RoundTripper.RoundTrip(request)
}

// A deliveryStatus records the outcome of the HTTP requests made with one context. The SDK's
// errors do not distinguish a session that was lost before a call from one lost during it.
type deliveryStatus struct {
	isDelivered   atomic.Bool // the server may have executed a request
	isSessionLost atomic.Bool // the server did not recognize the session
}

type deliveryStatusKey struct{}

func withDeliveryStatus(ctx context.Context) (context.Context, *deliveryStatus) {
	status := &deliveryStatus{}
	return context.WithValue(ctx, deliveryStatusKey{}, status), status
}

type trackingTransport struct {
	http.RoundTripper
	connection *connection
}

func (t trackingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := catchPanic(t.connection, func() (*http.Response, error) { return t.RoundTripper.RoundTrip(request) })
	if delivery, ok := request.Context().Value(deliveryStatusKey{}).(*deliveryStatus); ok && request.Method == http.MethodPost {
		status := 0
		if err == nil && request.Header.Get("Mcp-Session-Id") != "" {
			status = response.StatusCode
		}
		if status != http.StatusNotFound {
			delivery.isDelivered.Store(true)
		}
		if status == http.StatusNotFound || status == http.StatusBadRequest { // many servers report an unknown session with 400
			delivery.isSessionLost.Store(true)
		}
	}
	return response, err
}
