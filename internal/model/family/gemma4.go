package family

// Gemma4 is the format of Gemma 4.
var Gemma4 = &Format{
	Name:            "gemma4",
	TemplateMarkers: []string{"<|tool_call>call:", `<|"|>`},
	Reasoning:       Pair{Open: "<|channel>thought\n", Close: "\n<channel|>"},
	Trigger:         "<|tool_call>",
	Call:            Pair{Open: "<|tool_call>call:", Close: "<tool_call|>"},
	Arguments:       gemmaCodec{Quote: `<|"|>`},
	EndMarkers:      []string{"<turn|>", "<eos>", "<|tool_response>"},
	PrepareMessages: func(f *Format, c *conversation) error {
		// The template would render a message's text after its tool results, and end the turn there.
		c.Messages = splitTextFromCalls(c.Messages)
		return passToolsToTemplate(f, c)
	},
}
