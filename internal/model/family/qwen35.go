package family

// Qwen35 is the format of Qwen3.5 and Qwen3-Coder.
var Qwen35 = &Format{
	Name:            "qwen3.5",
	TemplateMarkers: []string{"<tool_call>", "<function=", "<parameter="},
	Reasoning:       thinkMarkers,
	Trigger:         "<tool_call>",
	Call:            Pair{Open: "<tool_call>\n<function=", Close: "</function>\n</tool_call>"},
	AfterName:       ">\n",
	Separator:       "\n",
	Arguments: taggedCodec{
		Key: Pair{Open: "<parameter=", Close: ">\n"}, Value: Pair{Close: "\n</parameter>\n"}, AllowsPythonLiterals: true,
	},
	EndMarkers: []string{"<|im_end|>", "<|endoftext|>"},
}
