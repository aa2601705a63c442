package mcptool_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/agent/mcptool"
)

func TestIneffectiveFilterIsAnError(t *testing.T) {
	url := startServer(t, "notes", newHandler(newServer(1, "delete_note", "read_note"))).URL
	for members, expected := range map[string]string{
		`"exclude_tools": ["delete_*"]`:                               `"exclude_tools" looks like a tool filter`,
		`"exclude-tools": "delete_*"`:                                 `"exclude-tools" looks like`,
		`"excludeTool": ["delete_*"]`:                                 `"excludeTool" looks like`,
		`"exlcudeTools": ["delete_*"]`:                                `"exlcudeTools" looks like`,
		`"includeTols": ["read_*"]`:                                   `"includeTols" looks like`,
		`"exclude": ["delete_*"]`:                                     `"exclude" looks like`,
		`"denyList": ["delete_*"]`:                                    `"denyList" looks like`,
		`"allowed_tools": ["read_note"]`:                              `"allowed_tools" looks like`,
		`"tools": {"exclude": ["delete_*"]}`:                          `"tools.exclude" looks like`,
		`"excludeTools": ["delete_*"], "ExcludeTools": []`:            `"ExcludeTools" appears twice`,
		`"excludeTools": "delete_*"`:                                  `"excludeTools" cannot be a JSON string`,
		`"excludeTools": ["notes__delete_*"]`:                         `"notes__delete_*" matches none`,
		`"excludeTools": ["delete_*", "remove_*"]`:                    `"remove_*" matches none`,
		`"disabledTools": ["Delete_note"]`:                            `"Delete_note" matches none`,
		`"includeTools": ["read_note", "write_note"]`:                 `"write_note" matches none`,
		`"includeTools": []`:                                          `is empty`,
		`"type": "http"}}, "excludeTools": ["a"], "b": {"c": {"d": 0`: `"excludeTools" belongs in a server's entry`,
	} {
		servers, err := readFile(t, fmt.Sprintf(`{"mcpServers": {"notes": {"url": %q, %s}}}`, url, members))
		if err == nil {
			var set *mcptool.Set
			set, err = mcptool.Connect(t.Context(), allowAll, servers...)
			if err == nil {
				_ = set.Close()
			}
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got the error %v, expected %s", members, err, expected)
		}
	}
}

func TestFiltersOfOtherClientsApply(t *testing.T) {
	url := startServer(t, "notes", newHandler(newServer(1, "delete_note", "read_note"))).URL
	all, filtered := []string{"notes__delete_note", "notes__read_note"}, []string{"notes__read_note"}
	for members, expected := range map[string][]string{
		`"autoApprove": ["read_note"], "alwaysAllow": ["read_note"], "disabledTools": [], "timeout": 60, "trust": false`: all,
		`"disabledAutoApproveTools": ["delete_note"], "tags": ["notes"], "description": "tools", "enabled": null`:        all,
		`"tool_timeout_sec": 5, "toolPrefix": "n", "disabled_tools": [], "excludeTools": null, "tools": []`:              all,
		`"sandbox": {"network": {"allowedDomains": ["example.com"]}}, "env": {"EXCLUDE_TOOLS": "a"}`:                     all,
		`"tools": [{"name": "read_note"}]`:                      all,
		`"tools": ["*"]`:                                        all,
		`"tools": ["read_note"]`:                                filtered,
		`"ExcludeTools": ["delete_*"]`:                          filtered,
		`"includeTools": ["*_note"], "disabledTools": ["del*"]`: filtered,
	} {
		servers, err := readFile(t, fmt.Sprintf(`{"allowedTools": ["a"], "mcpServers": {"notes": {"url": %q, %s}}}`, url, members))
		if err != nil {
			t.Errorf("%s: got the error %v, expected none", members, err)
		} else if actual := listNames(t, connectServers(t, allowAll, servers...)); !slices.Equal(actual, expected) {
			t.Errorf("%s: got the tools %v, expected %v", members, actual, expected)
		}
	}
}

func TestRefreshAllowsAFilterThatNoLongerMatches(t *testing.T) {
	mcpServer := newServer(0, "delete_a", "read")
	server := startServer(t, "s", newHandler(mcpServer))
	server.Exclude = []string{"delete_a"}
	set := connectServers(t, allowAll, server)
	mcpServer.RemoveTools("delete_a")
	addTool(mcpServer, "write", func() string { return "" })
	_, err := callTools(t, set, "s__read") // a call refreshes the list
	if actual, expected := listNames(t, set), []string{"s__read", "s__write"}; err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got the tools %v and the error %v, expected %v", actual, err, expected)
	}
}
