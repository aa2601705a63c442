package builtin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// A connector connects to the MCP servers on the operator's allowlist.
type connector struct {
	transport      http.RoundTripper
	allowedURLs    []*url.URL
	allowAnyPublic bool
}

func newConnector(allowlist []string) (*connector, error) {
	if len(allowlist) == 0 {
		return nil, errors.New(`allow must list the addresses that requests may connect to, or "*" for any public one`)
	}
	c := &connector{}
	var exemptHosts []string
	for _, text := range allowlist {
		if allowedURL := parseHTTPURL(text); allowedURL != nil && !strings.Contains(text, "*") {
			c.allowedURLs, exemptHosts = append(c.allowedURLs, allowedURL), append(exemptHosts, formatHostPort(allowedURL))
		} else if text == "*" {
			c.allowAnyPublic = true
		} else {
			return nil, fmt.Errorf(`allow: %q must be "*" or an address such as "https://mcp.example.com/"`, text)
		}
	}
	client, err := newSSRFSafeClient(exemptHosts)
	if err == nil {
		c.transport = client.Transport
	}
	return c, err
}

// isAllowed restricts a listed host to its listed paths, since that host is exempt from the SSRF check.
func (c *connector) isAllowed(target *url.URL) bool {
	if target == nil {
		return false
	}
	isHostListed := false
	for _, allowedURL := range c.allowedURLs {
		if formatHostPort(allowedURL) == formatHostPort(target) {
			isHostListed = true
			if allowedURL.Scheme == target.Scheme && isSubpath(target.Path, allowedURL.Path) && !strings.Contains(target.Path, "..") {
				return true
			}
		}
	}
	return c.allowAnyPublic && !isHostListed && target.Scheme == "https"
}

// A Quota counts the calls and the response bytes of all MCP servers of one request.
type Quota struct{ useCount, byteCount atomic.Int64 }

const maxMCPResponseBytes = 32 << 20

// An mcpTransport carries one request's MCP traffic. It checks every URL, so that a redirect cannot bypass the
// allowlist.
type mcpTransport struct {
	*connector
	quota *Quota
}

func (r mcpTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !r.isAllowed(request.URL) {
		return nil, errors.New("the operator does not allow this URL")
	}
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return nil, redactAddresses(err)
	}
	response.Body = quotaReader{response.Body, r.quota}
	return response, nil
}

type quotaReader struct {
	io.ReadCloser
	quota *Quota
}

func (c quotaReader) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if c.quota.byteCount.Add(int64(n)) > maxMCPResponseBytes {
		return 0, fmt.Errorf("the request's MCP servers have sent more than %d MiB", maxMCPResponseBytes>>20)
	}
	return n, redactAddresses(err)
}

func redactAddresses(err error) error {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return errors.New("the connection failed")
	}
	return err
}

// An MCPSession is one request's connection to an MCP server.
type MCPSession struct {
	Tools   []agent.Tool
	Listing llamada.Part

	set *mcptool.Set
}

// Close ends the session, and does not wait for the server.
func (r *MCPSession) Close() { go func() { _ = r.set.Close() }() }

// Connect connects to the MCP server in declaration, and lists its tools. The error is safe to send to the client. warn
// receives the non-fatal errors of the session.
func (b *Registry) Connect(ctx context.Context, declaration llamada.Tool, quota *Quota, warn func(error)) (*MCPSession, error) {
	options := declaration.Options
	if !b.mcp.isAllowed(parseHTTPURL(options.URL)) {
		return nil, fmt.Errorf("this server's operator does not allow the address of the MCP server %q", options.Label)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, webTimeout, fmt.Errorf("the MCP server did not list its tools within %s", webTimeout))
	defer cancel()
	server := mcptool.Server{Name: options.Label, URL: options.URL, Headers: options.Headers}
	client := &http.Client{Transport: mcpTransport{b.mcp, quota}}
	set, err := mcptool.Connect(ctx, mcptool.Options{HTTP: client, Brief: true, Warn: warn}, server)
	if err != nil {
		return nil, err
	}
	session, listing := &MCPSession{set: set}, []api.MCPTool{}
	for _, tool := range set.List(ctx) {
		hints := tool.Listed.Annotations
		access := options.Access(tool.Listed.Name, hints != nil && hints.ReadOnlyHint)
		if access.Disabled {
			continue
		}
		tool.Deferred, tool.Timeout = access.Deferred, 2*time.Minute
		if !access.NeedsApproval {
			tool.NeedsApproval = nil
		}
		tool.Run = b.withMetering(llamada.RemoteMCP, options.MaxUses, &quota.useCount, tool.Run)
		session.Tools = append(session.Tools, tool.Tool)
		listing = append(listing, api.MCPTool{
			Name: tool.Listed.Name, Description: tool.Description, Schema: tool.Parameters, Access: access,
		})
	}
	session.Listing = llamada.Part{Kind: llamada.PartListing, Tool: options.Label, Text: string(jsonvalue.Marshal(listing)), Value: listing}
	return session, nil
}
