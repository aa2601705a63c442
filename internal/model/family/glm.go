package family

// GLM is the format of GLM-4.7 and later.
var GLM = &Format{
	Name:            "glm",
	TemplateMarkers: []string{"<tool_call>", "<arg_key>", "<|observation|>"},
	Reasoning:       Pair{Open: "<think>", Close: "</think>"},
	Trigger:         "<tool_call>",
	Call:            Pair{Open: "<tool_call>", Close: "</tool_call>"},
	Arguments: taggedCodec{
		Key: Pair{Open: "<arg_key>", Close: "</arg_key>"}, Value: Pair{Open: "<arg_value>", Close: "</arg_value>"},
	},
	EndMarkers: []string{"<|user|>", "<|observation|>", "<|endoftext|>"},
}

// glm45 is the format of GLM-4.5 and 4.6, which put each tag on a separate line.
var glm45 = &Format{
	Name:            "glm",
	TemplateMarkers: []string{"<tool_call>", "</arg_key>\n<arg_value>", "<|observation|>"},
	Reasoning:       Pair{Open: "\n<think>", Close: "</think>\n"},
	Trigger:         "<tool_call>",
	TriggerPadding:  "\n",
	Call:            GLM.Call,
	AfterName:       "\n",
	Separator:       "\n",
	Arguments: taggedCodec{
		Key: Pair{Open: "<arg_key>", Close: "</arg_key>"}, Value: Pair{Open: "\n<arg_value>", Close: "</arg_value>"}, Suffix: "\n",
	},
	EndMarkers: GLM.EndMarkers,
}
