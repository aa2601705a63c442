//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestDefaultModel(t *testing.T) {
	server := startServer(t)
	t.Setenv("OPENAI_BASE_URL", server.baseURL)
	t.Setenv("OPENAI_API_KEY", "any")

	t.Run("curl", func(t *testing.T) {
		reply := runCommand(t, nil, "sh", "-c", server.curlCommand)
		if actual := gjson.GetBytes(reply, "choices.0.message.tool_calls.0.function.arguments").Str; actual != `{"order_id": "A-1042"}` {
			t.Errorf("the banner's curl command returned %s, expected a call for order A-1042", reply)
		}
	})
	t.Run("python", func(t *testing.T) {
		t.Logf("%s", runCommand(t, nil, installPython(t, "sdk"), "sdk/openai_chat.py", defaultModel))
	})
	t.Run("node", func(t *testing.T) {
		t.Setenv("NODE_PATH", installNodeModules(t, "sdk"))
		t.Logf("%s", runCommand(t, nil, "node", "sdk/openai_chat.js", defaultModel))
	})
	if !testing.Short() {
		t.Run("every dialect", func(t *testing.T) {
			runSDKScenarios(t, strings.TrimSuffix(server.baseURL, "/v1"), defaultModel, []scenario{orderLoop})
		})
	}
}
