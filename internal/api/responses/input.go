package responses

import (
	"cmp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

func (d *decoder) readInstructions(instructions *api.Field) {
	d.AddSystemText(instructions, api.NewTextPart(instructions.Text()))
}

func (d *decoder) readInput(input *api.Field) {
	if input.IsString() {
		d.AddMessage(input, llamada.RoleUser, api.NewTextPart(input.Text()))
		return
	}
	for item := range input.Items() {
		d.readItem(item)
	}
}

func (d *decoder) readItem(item *api.Field) {
	if item.Get("role").Text() == "assistant" || item.Get("type").Text() == "function_call" {
		// A later model turn means that the approved calls have run, even if the client dropped their items.
		d.approvedRequests, d.unavailableApproval = nil, nil
	}
	id := item.Get("call_id").Text()
	addCall := func(name, arguments string) {
		name = qualifyName(item.Get("namespace").Text(), name)
		if d.isMCPTool(name) {
			d.unapprovedCalls[id] = item
		}
		d.AppendParts(item, llamada.RoleAssistant, llamada.Part{Kind: llamada.PartCall, CallID: id, Tool: name, Text: arguments})
	}
	switch kind := item.Get("type").Text(); {
	case kind == "item_reference", kind == "" && item.Get("id").IsPresent() && !item.Get("role").IsPresent():
		item.Fail("cannot refer to an item by its id: %s", sendHistoryHint)
	case kind == "message", kind == "":
		d.readMessage(item)
	case kind == "reasoning":
		if text := d.readReasoning(item); text != "" {
			d.AppendParts(item, llamada.RoleAssistant, llamada.Part{Kind: llamada.PartReasoning, Text: text})
		}
	case kind == "function_call":
		addCall(item.Get("name").Require().Text(), api.ReadArguments(item.Get("arguments")))
	case kind == "custom_tool_call":
		addCall(item.Get("name").Require().Text(), encodeTextArgument(item.Get("input").Text()))
	case kind == "tool_search_call":
		addCall(searchToolName, api.ReadArguments(item.Get("arguments")))
	case kind == "function_call_output", kind == "custom_tool_call_output":
		delete(d.unapprovedCalls, id)
		d.AddMessage(item, llamada.RoleTool, api.NewResultPart(item.Get("call_id").Require().Text(), readContent(item.Get("output"))))
	case kind == "tool_search_output":
		d.AddMessage(item, llamada.RoleTool, llamada.Part{
			Kind: llamada.PartResult, CallID: id, Found: d.readLoadedTools(item.Get("tools")),
		})
	case kind == "additional_tools" && len(d.Tools) == 0:
		d.readTools(item.Get("tools")) // for some models, Codex sends all its tools in this item
	case kind == "additional_tools":
		d.AddSystemText(item, llamada.Part{Kind: llamada.PartText, Found: d.readLoadedTools(item.Get("tools"))})
	case isHosted(strings.TrimSuffix(kind, "_call")), strings.HasPrefix(kind, "mcp_"):
		d.readHostedItem(item)
	default:
		item.Get("type").Fail("an item of the type %.100q is not supported", kind)
	}
}

func (d *decoder) readMessage(item *api.Field) {
	role := item.Get("role").Require().ReadEnum("system", "developer", "user", "assistant")
	switch parts := readContent(item.Get("content").Require()); role {
	case "user":
		d.AddMessage(item, llamada.RoleUser, parts...)
	case "assistant":
		d.AppendParts(item, llamada.RoleAssistant, parts...)
	default:
		d.AddSystemText(item, parts...)
	}
}

// readReasoning ignores a summary: this server generates none, so it comes from another model.
func (d *decoder) readReasoning(item *api.Field) string {
	var text strings.Builder
	for part := range item.Get("content").Items() {
		text.WriteString(part.Get("text").Text())
	}
	return cmp.Or(text.String(), d.sealer.Open(item.Get("encrypted_content").Text()))
}

func readContent(content *api.Field) (parts []llamada.Part) {
	if content.IsString() {
		return []llamada.Part{api.NewTextPart(content.Text())}
	}
	if content.IsPresent() && !content.IsArray() {
		content.Fail("must be a string or an array; send other data as a JSON string")
	}
	for part := range content.Items() {
		partType := part.Get("type").Require()
		switch partType.ReadEnum("input_text", "output_text", "text", "refusal", "input_image", "input_file", "input_audio") {
		case "input_image":
			parts = append(parts, api.NewMediaPart(llamada.MediaImage, part.Get("image_url", "file_id").Require().Text(), ""))
		case "input_file":
			parts = append(parts, api.NewMediaPart(llamada.MediaFile, part.Get("file_data", "file_url", "file_id").Require().Text(),
				part.Get("filename").Text()))
		case "input_audio":
			audio := part.Get("input_audio")
			parts = append(parts, api.NewMediaPart(llamada.MediaAudio,
				api.FormatDataURL("audio/"+audio.Get("format").Text(), audio.Get("data").Require().Text()), ""))
		default:
			parts = append(parts, api.NewTextPart(part.Get("text", "refusal").Require().Text()))
		}
	}
	return parts
}
