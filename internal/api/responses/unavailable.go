package responses

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// markUnavailable records a hosted tool that the server does not run. Codex declares
// web_search by default, so such a tool fails only a request that forces it.
func (d *decoder) markUnavailable(declaration *api.Field) {
	d.unavailableTools[getHostedToolName(declaration)] = true
}

func getHostedToolName(declaration *api.Field) string {
	switch toolType := declaration.Get("type").Text(); {
	case toolType == "mcp":
		return fmt.Sprintf("MCP server %.64q", declaration.Get("server_label").Text())
	case strings.HasPrefix(toolType, "web_search"):
		return "web_search"
	default:
		return toolType
	}
}

// reportUnavailableTools tells the model which tools it lacks, so that it does not answer as if it
// had used them. It rejects a choice that requires a call when only unavailable tools are left.
func (d *decoder) reportUnavailableTools(tools, choice *api.Field) {
	if len(d.unavailableTools) == 0 {
		return
	}
	names := strings.Join(slices.Sorted(maps.Keys(d.unavailableTools)), ", ")
	d.AddNotice(tools, "These built-in tools are unavailable: "+names+". Never claim to have used them. If a task needs one, say so.")
	if d.Choice.Mode == llamada.ChoiceRequired && (len(d.Tools) == 0 || d.Choice.Allowed != nil && len(d.Choice.Allowed) == 0) {
		choice.Fail("requires a call, but this server does not run %.500s: %s", names, enableToolHint)
	}
}

const enableToolHint = "its operator can enable server tools under [tools], or you can declare a tool of your own"
