package draft

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// maxSummaryBytes limits the text by which one tool is ranked.
const maxSummaryBytes = 400

var rankFeatures = [...]feature{{"name: most relevant", 8}, {"name: second most relevant", 1}}

// proposeNames proposes the rest of a tool's name, or what follows it.
func (p *proposer) proposeNames() {
	p.proposeOptions("", p.listNames(p.position.Tools, p.value))
}

// listNames returns the likely names that start with prefix: that of the previous call, and then the most relevant.
func (p *proposer) listNames(tools []*grammar.Tool, prefix string) (options []valueOption) {
	if i := p.findLastValue(valueSlot{key: nameKey}, len(p.values)); i >= 0 {
		options = append(options, valueOption{p.values[i].text, []feature{{"name: same as before", 20}}})
	}
	if p.rankedTools == nil {
		p.rankedTools = p.rankTools(tools)
	}
	rank := 0
	for _, tool := range p.rankedTools {
		if rank < len(rankFeatures) && strings.HasPrefix(tool.Name, prefix) {
			options = append(options, valueOption{tool.Name, []feature{rankFeatures[rank]}})
			rank++
		}
	}
	return options
}

// rankTools sorts tools by the stems that they share with the last turn, weighted by inverse document frequency.
// A stem in a tool's name counts twice.
func (p *prompt) rankTools(tools []*grammar.Tool) []*grammar.Tool {
	if len(tools) == 1 {
		return tools
	}
	sharedStems, toolCounts := make([][]string, len(tools)), map[string]float64{}
	for i, tool := range tools {
		stems := p.listSharedStems(summarizeTool(tool))
		for _, stem := range stems {
			toolCounts[stem]++
		}
		sharedStems[i] = append(stems, p.listSharedStems(tool.Name)...)
	}
	relevance := make(map[*grammar.Tool]float64, len(tools))
	for i, stems := range sharedStems {
		for _, stem := range stems {
			relevance[tools[i]] += math.Log(float64(len(tools)+1) / toolCounts[stem])
		}
	}
	return slices.SortedStableFunc(slices.Values(tools), func(a, b *grammar.Tool) int { return cmp.Compare(relevance[b], relevance[a]) })
}

// summarizeTool returns a tool's name and description, and the keys and descriptions of its parameters, up to maxSummaryBytes.
func summarizeTool(tool *grammar.Tool) string {
	summary := tool.Name
	appendText := func(text string) { summary += " " + text[:max(0, min(len(text), maxSummaryBytes-len(summary)))] }
	appendText(tool.Description)
	if tool.Arguments != nil && len(tool.Arguments.Shapes) > 0 {
		object := tool.Arguments.Shapes[0]
		for i := 0; i < len(object.Properties) && len(summary) < maxSummaryBytes; i++ {
			appendText(object.EnumValues[i])
			appendText(getDescription(object.Properties[i].Value))
		}
	}
	return summary
}

// listSharedStems returns the stems that text shares with the last turn, sorted.
func (p *prompt) listSharedStems(text string) []string {
	stems := collectStems(text)
	maps.DeleteFunc(stems, func(stem string, _ bool) bool { return !p.turnStems[stem] })
	return slices.Sorted(maps.Keys(stems))
}
