package chat

import (
	"cmp"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

func (d *decoder) readMessage(message *api.Field) {
	role := message.Get("role").Require().ReadEnum("system", "developer", "user", "assistant", "tool", "function")
	api.RejectUnsupported(message.Get("audio"), "send the transcript as text")
	api.RejectUnsupported(message.Get("images"), "send an image as an image_url part of content", "[]") // Ollama's field
	if role != "assistant" {
		api.RejectUnsupported(message.Get("tool_calls", "function_call"), "only an assistant message can contain tool calls", "[]")
	}
	content := message.Get("content")
	switch role {
	case "tool":
		d.AddMessage(message, llamada.RoleTool, api.NewResultPart(message.Get("tool_call_id").Require().Text(), readContent(content)))
		return
	case "function": // a legacy call uses its name as its id
		d.AddMessage(message, llamada.RoleTool, api.NewResultPart(message.Get("name").Require().Text(), readContent(content)))
		return
	case "assistant":
		d.AddMessage(message, llamada.RoleAssistant, readAssistantParts(message)...)
	case "user":
		d.AddMessage(message, llamada.RoleUser, readContent(content.Require())...)
	default:
		d.AddMessage(message, llamada.RoleSystem, readContent(content.Require())...)
	}
	d.Messages[len(d.Messages)-1].Name = message.Get("name").Text()
}

func readAssistantParts(message *api.Field) []llamada.Part {
	// Clients send the reasoning in either of these fields.
	reasoning := cmp.Or(message.Get("reasoning_content").Text(), message.Get("reasoning").Text())
	parts := slices.Concat(
		[]llamada.Part{{Kind: llamada.PartReasoning, Text: reasoning}},
		readContent(message.Get("content")),
		[]llamada.Part{api.NewTextPart(message.Get("refusal").Text())})
	for call := range message.Get("tool_calls").Items() {
		parts = append(parts, readCall(call.Get("id").Text(), call.Get("function")))
	}
	if call := message.Get("function_call"); call.IsPresent() {
		parts = append(parts, readCall(call.Get("name").Text(), call))
	}
	return parts
}

func readCall(id string, function *api.Field) llamada.Part {
	return llamada.Part{
		Kind: llamada.PartCall, CallID: id, Tool: function.Get("name").Require().Text(), Text: api.ReadArguments(function.Get("arguments")),
	}
}

func readContent(content *api.Field) (parts []llamada.Part) {
	if content.IsString() {
		return []llamada.Part{api.NewTextPart(content.Text())}
	}
	if content.IsPresent() && !content.IsArray() {
		content.Fail("must be a string or an array of content parts; send other data as a JSON string")
	}
	for part := range content.Items() {
		parts = append(parts, readPart(part))
	}
	return parts
}

func readPart(part *api.Field) llamada.Part {
	kind := part.Get("type").Require().ReadEnum("text", "refusal", "image_url", "video_url", "input_audio", "file")
	value := part.Get(kind).Require()
	switch kind {
	case "image_url":
		return api.NewMediaPart(llamada.MediaImage, readURL(value), "")
	case "video_url":
		return api.NewMediaPart(llamada.MediaVideo, readURL(value), "")
	case "input_audio":
		return api.NewMediaPart(llamada.MediaAudio,
			api.FormatDataURL("audio/"+value.Get("format").Text(), value.Get("data").Require().Text()), "")
	case "file":
		return api.NewMediaPart(llamada.MediaFile, value.Get("file_data", "file_id").Require().Text(), value.Get("filename").Text())
	default:
		return api.NewTextPart(value.Text())
	}
}

func readURL(value *api.Field) string {
	if value.IsString() {
		return value.Text()
	}
	return value.Get("url").Require().Text()
}
