package chat

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

type object = map[string]any

// setNonZero adds a member unless its value is zero, since hosts reject fields that they do not support.
func setNonZero[T comparable](target object, name string, value T) {
	if value != *new(T) {
		target[name] = value
	}
}

// EncodeRequest returns the body of a streaming Chat request. limitField is the host's name for the output token limit.
func EncodeRequest(request *llamada.Request, limitField string) ([]byte, error) {
	body := object{
		"model": request.Model, "messages": encodeMessages(request.Messages), "stream": true,
		"stream_options": object{"include_usage": true},
	}
	encodeTools(body, request)
	if output := request.JSON; output != nil && len(output.Schema) == 0 {
		body["response_format"] = object{"type": "json_object"}
	} else if output != nil {
		schema := object{"name": "answer", "schema": output.Schema}
		setNonZero(schema, "description", output.Description)
		body["response_format"] = object{"type": "json_schema", "json_schema": schema}
	}
	sampling := request.Sampling
	setNonZero(body, limitField, request.MaxTokens)
	setNonZero(body, "reasoning_effort", request.Effort)
	setNonZero(body, "temperature", sampling.Temperature)
	setNonZero(body, "top_p", sampling.TopP)
	setNonZero(body, "top_k", sampling.TopK)
	setNonZero(body, "min_p", sampling.MinP)
	setNonZero(body, "repetition_penalty", sampling.RepetitionPenalty)
	setNonZero(body, "presence_penalty", sampling.PresencePenalty)
	setNonZero(body, "frequency_penalty", sampling.FrequencyPenalty)
	setNonZero(body, "seed", sampling.Seed)
	if len(sampling.LogitBias) > 0 {
		body["logit_bias"] = sampling.LogitBias
	}
	if len(request.Stop) > 0 {
		body["stop"] = request.Stop
	}
	if len(request.TemplateVars) > 0 {
		body["chat_template_kwargs"] = request.TemplateVars
	}
	return json.Marshal(body, jsonvalue.WireOptions) // fails if the request contains invalid JSON
}

// isStrict reports whether a tool's original declaration has function.strict set.
func isStrict(tool llamada.Tool) bool {
	if !bytes.Contains(tool.Declaration, []byte(`"strict"`)) {
		return false
	}
	declaration, _ := jsonvalue.Parse(tool.Declaration) // nil if invalid
	return declaration.Get("function").Get("strict").Raw() == "true"
}

// encodeTools omits the tools that the choice does not allow, since few hosts support allowed_tools.
func encodeTools(body object, request *llamada.Request) {
	// These are structs, since templates render a tool's keys in their original order.
	type function struct {
		Name        string         `json:"name"`
		Description string         `json:"description,omitempty"`
		Parameters  jsontext.Value `json:"parameters,omitzero"`
		Strict      bool           `json:"strict,omitzero"`
	}
	type declaration struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}
	choice := request.Choice
	var tools []declaration
	for _, tool := range request.Tools {
		if choice.Allowed == nil || slices.Contains(choice.Allowed, tool.Name) {
			var parameters jsontext.Value // nil, and so omitted, for an empty slice too
			if len(tool.Parameters) > 0 {
				parameters = tool.Parameters
			}
			tools = append(tools, declaration{"function", function{tool.Name, tool.Description, parameters, isStrict(tool)}})
		}
	}
	if len(tools) == 0 {
		return
	}
	body["tools"] = tools
	switch choice.Mode {
	case llamada.ChoiceNone:
		body["tool_choice"] = "none"
	case llamada.ChoiceRequired:
		body["tool_choice"] = "required"
	}
	if choice.Single {
		body["parallel_tool_calls"] = false
	}
}

func encodeMessages(messages []llamada.Message) (encoded []object) {
	var media []llamada.Part // from the latest results, since a tool message can contain only text
	for i, message := range messages {
		if message.Role != llamada.RoleTool {
			encoded = append(encoded, encodeMessage(message))
			continue
		}
		for _, result := range message.Parts {
			encoded = append(encoded, object{"role": "tool", "tool_call_id": result.CallID, "content": result.ResultText()})
			if len(result.Media) > 0 {
				media = append(media, llamada.Part{Kind: llamada.PartMedia, Media: result.Media})
			}
		}
		if len(media) > 0 && (i+1 == len(messages) || messages[i+1].Role != llamada.RoleTool) {
			encoded, media = append(encoded, encodeMessage(llamada.Message{Role: llamada.RoleUser, Parts: media})), nil
		}
	}
	return encoded
}

func encodeMessage(message llamada.Message) object {
	encoded := object{"role": message.Role, "content": message.Text(llamada.PartText)}
	setNonZero(encoded, "name", message.Name)
	setNonZero(encoded, "reasoning_content", message.Text(llamada.PartReasoning))
	var calls []toolCall
	for _, call := range message.Calls() {
		call.Text = cmp.Or(call.Text, "{}")
		calls = append(calls, newToolCall(call))
	}
	if calls != nil {
		encoded["tool_calls"] = calls
	}
	if !slices.ContainsFunc(message.Parts, func(part llamada.Part) bool { return len(part.Media) > 0 }) {
		return encoded
	}
	var content []object
	for _, part := range message.Parts {
		if part.Kind == llamada.PartText {
			content = append(content, object{"type": "text", "text": part.Text})
		}
		for _, media := range part.Media {
			content = append(content, encodeMedia(media))
		}
	}
	encoded["content"] = content
	return encoded
}

func encodeMedia(media llamada.Media) object {
	kind, value := string(media.Kind)+"_url", object{"url": media.URL}
	format, data, isInline := strings.Cut(media.URL, ";base64,")
	switch {
	case media.Kind == llamada.MediaAudio && isInline:
		kind, value = "input_audio", object{
			"data": data, "format": strings.Replace(strings.TrimPrefix(format, "data:audio/"), "mpeg", "mp3", 1),
		}
	case media.Kind == llamada.MediaFile && strings.Contains(media.URL, ":"):
		kind, value = "file", object{"file_data": media.URL, "filename": cmp.Or(media.Name, "file")}
	case media.Kind == llamada.MediaFile:
		kind, value = "file", object{"file_id": media.URL}
	}
	return object{"type": kind, kind: value}
}
