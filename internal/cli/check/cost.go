package check

import "github.com/llamada/llamada"

// A Cost is the number of tokens that tool definitions add to a model's prompts. An agent loop sends
// them again at every step.
type Cost struct {
	PerStep int        `json:"tokens_per_step"`
	Steps   int        `json:"steps"`
	PerLoop int        `json:"tokens_per_loop"`
	Tools   []ToolCost `json:"tools"`
}

// A ToolCost is what one tool adds to a prompt that has tools already.
type ToolCost struct {
	Name   string `json:"name"`
	Tokens int    `json:"tokens"`
}

// Measure computes the cost of tools with countTokens, which returns the token count of a
// request's prompt.
func Measure(tools []llamada.Tool, stepCount int, countTokens func(*llamada.Request) (int, error)) (*Cost, error) {
	// Without a system message, a template may replace its default one with the
	// tool instructions, which would hide part of their cost.
	text := []llamada.Part{{Kind: llamada.PartText, Text: "Hello."}}
	messages := []llamada.Message{{Role: llamada.RoleSystem, Parts: text}, {Role: llamada.RoleUser, Parts: text}}
	var firstErr error
	countPromptTokens := func(tools ...llamada.Tool) (tokens int) {
		if firstErr == nil {
			tokens, firstErr = countTokens(&llamada.Request{Messages: messages, Tools: tools})
		}
		return tokens
	}

	cost := &Cost{PerStep: countPromptTokens(tools...) - countPromptTokens(), Steps: stepCount}
	cost.PerLoop = cost.PerStep * stepCount
	for _, tool := range tools {
		baselineTool := llamada.Tool{Name: "a"}
		if tool.Name == baselineTool.Name {
			baselineTool.Name = "b"
		}
		cost.Tools = append(cost.Tools, ToolCost{tool.Name, countPromptTokens(baselineTool, tool) - countPromptTokens(baselineTool)})
	}
	if firstErr != nil {
		return nil, firstErr
	}
	return cost, nil
}
