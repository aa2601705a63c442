package messages

import (
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// readContextEdits applies the edits of context_management to the decoded messages. Only
// clear_thinking, which Claude Code sends by default, is supported.
func (d *decoder) readContextEdits(edits *api.Field) {
	keepCount := len(d.Messages)
	for edit := range edits.Items() {
		editType, keep := edit.Get("type").Require(), edit.Get("keep")
		switch {
		case !strings.HasPrefix(editType.Text(), "clear_thinking"):
			editType.Fail("%.100q is not supported: shorten the history in the client", editType.Text())
		case !keep.IsPresent():
			keepCount = min(keepCount, 1)
		case !keep.EqualsJSON(`"all"`) && keep.Get("type").ReadEnum("all", "thinking_turns") != "all":
			keepCount = min(keepCount, api.ReadLimit(keep.Get("value").Require()))
		}
	}
	d.ClearReasoning(findThinkingTurns(d.Messages, keepCount))
}

// findThinkingTurns returns the index of the user message that starts the last turnCount turns
// with reasoning, or 0 if there are fewer. A turn includes all its tool calls and results.
func findThinkingTurns(messages []llamada.Message, turnCount int) int {
	hasReasoning := false
	for i, message := range slices.Backward(messages) {
		if message.Role != llamada.RoleUser {
			hasReasoning = hasReasoning || message.Text(llamada.PartReasoning) != ""
			continue
		}
		if hasReasoning {
			turnCount, hasReasoning = turnCount-1, false
		}
		if turnCount == 0 {
			return i
		}
	}
	return 0
}
