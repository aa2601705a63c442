package mcptool_test

import (
	"reflect"
	"testing"

	"github.com/llamada/llamada/agent/mcptool"
)

func TestReadFileAcceptsOtherClientsFormats(t *testing.T) {
	const address = "https://mcp.example.com/mcp"
	for text, expected := range map[string]mcptool.Server{
		"// mine\r\n{\"mcpServers\": {\"a\": {\"url\": \"" + address + "\", /* live */},},}":               {URL: address},
		`{"servers": {"a": {"type": "http", "url": "` + address + `"}}, "inputs": []}`:                     {URL: address, Type: "http"},
		`{"mcpServers": {"a": {"serverUrl": "` + address + `"}, "b": {"enabled": false, "command": "x"}}}`: {URL: address},
		`{"mcpServers": {"a": {"url": "` + address + `", "transport": "sse"}}}`:                            {URL: address, Type: "sse"},
		`{"mcpServers": {"a": {"httpUrl": "` + address + `", "headers": {"X-Team": 7}}}}`: {
			URL: address, Headers: map[string]string{"X-Team": "7"},
		},
		`{"mcpServers": {"a": {"command": "x", "args": ["-p", 80], "env": {"DEBUG": true, "PORT": 3000}}}}`: {
			Command: "x", Args: []string{"-p", "80"}, Env: map[string]string{"DEBUG": "true", "PORT": "3000"},
		},
		`{"mcpServers": {"a": {"command": "x", "excludeTools": ["b"], "disabledTools": ["drop"]}}}`: {
			Command: "x", Exclude: []string{"b", "drop"},
		},
	} {
		expected.Name = "a"
		if actual, err := readFile(t, text); err != nil || !reflect.DeepEqual(actual, []mcptool.Server{expected}) {
			t.Errorf("%s gave %+v, %v, expected %+v", text, actual, err, expected)
		}
	}
}
