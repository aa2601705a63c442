package family

// Qwen3 is the format of Qwen3 and Qwen2.5.
var Qwen3 = &Format{
	Name: "qwen3",
	// SmolLM3's template also describes this syntax, but renders no past calls, so it lacks "tool_calls".
	TemplateMarkers: []string{"<tool_call>", `"arguments": `, "tool_calls"},
	Reasoning:       thinkMarkers,
	Trigger:         "<tool_call>",
	Call:            Pair{Open: "<tool_call>\n{\"name\": \"", Close: "}\n</tool_call>"},
	AfterName:       `", "arguments": `,
	Separator:       "\n",
	Arguments:       jsonCodec{},
	EndMarkers:      []string{"<|im_end|>", "<|endoftext|>"},
}
