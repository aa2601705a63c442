package gemini

import "github.com/llamada/llamada/internal/api"

const (
	textOnlyHint = "only text can be generated"
	omitHint     = "omit it"
	filterHint   = "this server has no content filter"
)

// rejectMembers rejects each named member of f that is neither absent nor one of the JSON values that request nothing.
func rejectMembers(f *api.Field, hint string, names ...string) {
	for _, name := range names {
		api.RejectUnsupported(getMember(f, name), hint, "{}", "[]", "false", "0", `""`)
	}
}

// rejectUnsupportedFields checks the top level and generationConfig for fields that would change the reply.
func rejectUnsupportedFields(body, config *api.Field) {
	rejectMembers(body, "this server stores nothing, so send the whole conversation in contents", "cachedContent", "continuationToken")
	rejectMembers(body, filterHint, "modelArmorConfig")
	rejectMembers(body, omitHint, "generationOutputConfig")
	visitItems(getMember(body, "safetySettings"), func(setting *api.Field) {
		api.RejectUnsupported(setting.Get("threshold"), filterHint+", so use BLOCK_NONE or OFF",
			`"BLOCK_NONE"`, `"OFF"`, `"HARM_BLOCK_THRESHOLD_UNSPECIFIED"`)
	})
	api.RejectUnsupported(getMember(config, "candidateCount"), "send one request for each candidate", "1")
	api.RejectUnsupported(getMember(config, "responseModalities"), textOnlyHint, `["TEXT"]`, `["text"]`, "[]")
	rejectMembers(config, textOnlyHint, "speechConfig", "imageConfig")
	rejectMembers(config, "use responseMimeType and responseJsonSchema", "responseFormat")
	rejectMembers(config, omitHint, "responseLogprobs", "logprobs", "routingConfig", "modelSelectionConfig",
		"translationConfig", "audioTranscriptionConfig")
}
