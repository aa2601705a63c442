package pipeline

import (
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/token"
)

// tokenCounts holds the parts of a turn's usage that the length of its output does not give.
type tokenCounts struct {
	promptTokens    int // known to be computed or cached
	cachedTokens    int
	reasoningTokens int
	hiddenTokens    int // generated, but not in the output, such as the end-of-turn token
}

// recordChunk updates the counts from a chunk, which the engine yielded with err.
func (t *turn) recordChunk(chunk engine.Chunk, err error) {
	t.counts.hiddenTokens += chunk.UnreportedOutputTokens
	hasNoCounts := err != nil && !t.isStarted && chunk.UncomputedPromptTokens == 0
	if hasNoCounts || t.requestCount > 1 { // only the first request's prompt is billed
		return
	}
	t.counts.promptTokens = max(t.counts.promptTokens, len(t.plan.Tokens)-chunk.UncomputedPromptTokens)
	if err == nil || chunk.CachedTokens > 0 { // the latest count replaces a remote engine's estimate
		t.counts.cachedTokens = max(0, min(chunk.CachedTokens, t.counts.promptTokens))
	}
	t.reservation.Base = llamada.Usage{Input: len(t.plan.Tokens) - t.counts.cachedTokens, CachedInput: t.counts.cachedTokens}
}

// computeUsage returns the usage so far.
func (t *turn) computeUsage() llamada.Usage {
	reasoningTokens := min(t.counts.reasoningTokens, len(t.output))
	return llamada.Usage{
		Input:       t.counts.promptTokens - t.counts.cachedTokens,
		CachedInput: t.counts.cachedTokens,
		Reasoning:   reasoningTokens,
		Output:      max(0, t.counts.hiddenTokens+len(t.output)-reasoningTokens),
	}
}

// computeReportedUsage returns the usage for the caller. Callers without an account share one prefix cache, in which an exact
// cached count would reveal another caller's prompt token by token. For them it is rounded down to the end of a message.
func (t *turn) computeReportedUsage() llamada.Usage {
	usage := t.computeUsage()
	if t.plan.request.Account != "" || usage.CachedInput == 0 {
		return usage
	}
	t.delimitersOnce.Do(func() { t.messageDelimiters = t.findMessageDelimiters() })
	for usage.CachedInput > 0 && !slices.Contains(t.messageDelimiters, t.plan.Tokens[usage.CachedInput-1]) {
		usage.CachedInput--
		usage.Input++
	}
	return usage
}

// findMessageDelimiters returns the control tokens that end a message: the end-of-turn tokens, and the first one after the text
// of each role in a rendered conversation. A client's text never contains a control token.
func (p *Pipeline) findMessageDelimiters() []token.ID {
	const probeText = "MESSAGE_TEXT"
	var probe llamada.Request
	for _, role := range []llamada.Role{llamada.RoleSystem, llamada.RoleUser, llamada.RoleAssistant, llamada.RoleUser} {
		parts := []llamada.Part{{Kind: llamada.PartText, Text: probeText}}
		probe.Messages = append(probe.Messages, llamada.Message{Role: role, Parts: parts})
	}
	prompt, _, _ := p.renderPrompt(probe) // after an error, only the end-of-turn tokens count
	delimiters, isAfterText := slices.Clone(p.Family.EndTokens()), false
	for _, piece := range prompt {
		if id, _ := p.Tokenizer.LookupControl(piece.Text); piece.IsControl && isAfterText {
			delimiters = append(delimiters, id)
		}
		isAfterText = !piece.IsControl && (isAfterText || strings.Contains(piece.Text, probeText))
	}
	return delimiters
}
