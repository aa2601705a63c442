//go:build e2e && unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada/internal/billing/money"
)

func TestFaultFreeMCPConnectionsAreBounded(t *testing.T) {
	tools := mcp.NewServer(&mcp.Implementation{Name: "none"}, nil)
	httpServer := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	t.Cleanup(httpServer.Close)
	d := &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(fmt.Sprintf("[tools.mcp]\nallow = [%q]\n", httpServer.URL))
	g := d.startGateway()
	body := fmt.Sprintf(`{"model": "tiny", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}],
		"mcp_servers": [{"type": "url", "name": "m", "url": %q}],
		"tools": [{"type": "mcp_toolset", "mcp_server_name": "m"}]}`, httpServer.URL)
	const funds money.Amount = 3 * tokenPrice // less than the cost of the prompt
	for path, unchargedStatus := range map[string]int{"/v1/messages/count_tokens": http.StatusOK,
		"/v1/messages": http.StatusPaymentRequired} {
		id, key := d.createAccount(funds)
		actual := g.sendRequest(t.Context(), key, path, body)
		for deadline := time.Now().Add(3 * time.Minute); actual.status == unchargedStatus && time.Now().Before(deadline); {
			actual = g.sendRequest(t.Context(), key, path, body)
		}
		d.waitForNoHolds()
		if actual.status != http.StatusTooManyRequests || d.getBalance(id) != funds {
			t.Errorf("%s: got %d %s and a balance of %v, expected 429 and %v", path, actual.status, actual.body, d.getBalance(id), funds)
		}
	}
}
