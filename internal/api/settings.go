package api

import (
	"encoding/json/jsontext"
	"slices"

	"github.com/llamada/llamada"
)

// ReadEffort reads a reasoning effort level, on the scale that the vendors share.
func ReadEffort(f *Field) llamada.Effort {
	if f.EqualsJSON(`""`) {
		return ""
	}
	level := f.ReadEnum("none", "minimal", "low", "medium", "high", "xhigh", "max")
	if level == "xhigh" || level == "max" {
		return llamada.EffortHigh
	}
	return llamada.Effort(level)
}

// ReadChoiceMode reads the string form of OpenAI's tool_choice.
func ReadChoiceMode(f *Field) llamada.ChoiceMode {
	return choiceModes[f.ReadEnum("auto", "none", "required")]
}

var choiceModes = map[string]llamada.ChoiceMode{"none": llamada.ChoiceNone, "required": llamada.ChoiceRequired}

// ReadLimit reads a positive limit. It returns 0 if the field is absent.
func ReadLimit(f *Field) int {
	if f.IsPresent() && f.Int() < 1 {
		f.Fail("must be at least 1, not %d; omit it for no limit", f.Int())
	}
	return f.Int()
}

// ReadStopSequences reads a string or an array of strings.
func ReadStopSequences(f *Field) []string {
	var stops []string
	if f.IsString() {
		stops = []string{f.Text()}
	} else {
		stops = f.Texts()
	}
	return slices.DeleteFunc(stops, func(stop string) bool { return stop == "" }) // form-based clients send "" for none
}

// ReadParameters reads the schema of a tool's arguments. An empty schema means no arguments, and gives nil.
func ReadParameters(f *Field) jsontext.Value {
	if f.EqualsJSON("{}") {
		return nil
	}
	return f.Raw()
}

// ReadArguments reads the arguments of a call in the history, given as a JSON-encoded string or as an object.
func ReadArguments(f *Field) string {
	if f.IsString() {
		return f.Text()
	}
	return CompactJSON(f.Raw())
}

// ReadSampling reads the sampling parameters that have the same names at OpenAI, Anthropic and open-model servers.
func ReadSampling(body *Field) llamada.Sampling {
	return llamada.Sampling{
		Temperature:       ReadOptional(body.Get("temperature"), (*Field).Float),
		TopP:              ReadOptional(body.Get("top_p"), (*Field).Float),
		TopK:              ReadOptional(body.Get("top_k"), (*Field).Int),
		MinP:              ReadOptional(body.Get("min_p"), (*Field).Float),
		RepetitionPenalty: ReadOptional(body.Get("repetition_penalty", "repeat_penalty"), (*Field).Float),
		PresencePenalty:   body.Get("presence_penalty").Float(),
		FrequencyPenalty:  body.Get("frequency_penalty").Float(),
		Seed:              ReadOptional(body.Get("seed"), (*Field).Int64),
	}
}

// RejectUnsupported records an error for an unimplemented field that would change the reply, unless it is absent or
// equals one of defaultValues, which are compact JSON. The hint says what to do instead.
func RejectUnsupported(f *Field, hint string, defaultValues ...string) {
	if f.IsPresent() && !slices.ContainsFunc(defaultValues, f.EqualsJSON) {
		f.Fail("is not supported: %s", hint)
	}
}

// NewMediaPart returns the part for an image, audio, video or a file.
func NewMediaPart(kind llamada.MediaKind, url, name string) llamada.Part {
	return llamada.Part{Kind: llamada.PartMedia, Media: []llamada.Media{{Kind: kind, URL: url, Name: name}}}
}

// FormatDataURL returns a data: URL for base64-encoded content.
func FormatDataURL(mimeType, base64 string) string { return "data:" + mimeType + ";base64," + base64 }

// NewTextPart returns a PartText.
func NewTextPart(text string) llamada.Part { return llamada.Part{Kind: llamada.PartText, Text: text} }

// NewResultPart merges the content blocks of a tool result into one PartResult.
func NewResultPart(callID string, content []llamada.Part) llamada.Part {
	result := llamada.Part{
		Kind: llamada.PartResult, CallID: callID, Text: llamada.Message{Parts: separateTexts(content)}.Text(llamada.PartText),
	}
	for _, part := range content {
		result.Media, result.Found = append(result.Media, part.Media...), append(result.Found, part.Found...)
	}
	return result
}

// separateTexts prepends a newline to each text part that directly follows another.
func separateTexts(parts []llamada.Part) []llamada.Part {
	for i := 1; i < len(parts); i++ {
		previous, part := parts[i-1], &parts[i]
		if part.Kind == llamada.PartText && previous.Kind == llamada.PartText && part.Text != "" && previous.Text != "" {
			part.Text = "\n" + part.Text
		}
	}
	return parts
}

// DescribeVerbosity returns the notice for OpenAI's verbosity level, which is empty for the default level.
func DescribeVerbosity(f *Field) string {
	return verbosityNotices[f.ReadEnum("low", "medium", "high")]
}

var verbosityNotices = map[string]string{"low": "Keep your answers concise.", "high": "Give detailed answers."}

// DescribeResultSchema returns the line that appends the schema of a tool's result, if any, to the tool's description.
func DescribeResultSchema(schema jsontext.Value) string {
	if schema == nil {
		return ""
	}
	return "\nSchema of the result: " + CompactJSON(schema)
}

// RequireDirectCaller rejects a tool declaration that allows calls only from model-written programs.
func RequireDirectCaller(declaration *Field) {
	if callers := declaration.Get("allowed_callers"); callers.IsPresent() && !slices.Contains(callers.Texts(), "direct") {
		callers.Fail(`must include "direct": programmatic tool calling is not supported`)
	}
}
