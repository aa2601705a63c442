package template_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/template"
)

// adjacentRolesTemplate renders the roles adjacent to each message, with the search loops of Gemma 4's templates.
const adjacentRolesTemplate = `{%- for m in messages -%}
	{%- set prev_nt = namespace(found=false) -%}{%- set ns_tool_scan = namespace(stopped=false) -%}
	{%- for j in range(loop.index0 - 1, -1, -1) -%}
		{%- if not prev_nt.found -%}{{ messages[j].role[0] }}{%- set prev_nt.found = true -%}{%- endif -%}
	{%- endfor -%}
	{%- for k in range(loop.index0 + 1, messages | length) -%}
		{%- if ns_tool_scan.stopped -%}
		{%- elif messages[k].role != 'tool' -%}{%- set ns_tool_scan.stopped = true -%}
		{%- else -%}T{%- endif -%}
	{%- endfor -%},
{%- endfor -%}`

var toolTurn = []template.Message{{Role: "user"}, {Role: "assistant"}, {Role: "tool"}, {Role: "tool"}}

func TestGemmaSearchLoopsBreakEarly(t *testing.T) {
	const turnCount = 4000
	actual := renderPrompt(t, mustLoad(t, adjacentRolesTemplate), template.Input{Messages: slices.Repeat(toolTurn, turnCount)})
	if expected := strings.Repeat("t,uTT,aT,t,", turnCount)[1:]; actual != expected {
		t.Errorf("got %.60s, expected %.60s", actual, expected)
	}
}

func TestRenderStepLimit(t *testing.T) {
	quadratic := mustLoad(t, strings.ReplaceAll(adjacentRolesTemplate, "prev_nt", "before"))
	_, err := quadratic.Render(template.Input{Messages: slices.Repeat(toolTurn, 4000)})
	if err == nil || !strings.Contains(err.Error(), "fewer messages") {
		t.Errorf("got %v, expected the step limit error", err)
	}
}
