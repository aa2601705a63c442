package messages

import (
	"cmp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// billingHeaderPrefix starts the first line of Claude Code's system text. The line differs between requests, and would
// cause a prefix cache miss for the whole prompt.
const billingHeaderPrefix = "x-anthropic-billing-header:"

func (d *decoder) readSystem(system *api.Field) {
	parts := readContent(system)
	if len(parts) > 0 && strings.HasPrefix(parts[0].Text, billingHeaderPrefix) {
		_, parts[0].Text, _ = strings.Cut(parts[0].Text, "\n")
	}
	d.AddSystemText(system, parts...)
}

func (d *decoder) readMessages(messages *api.Field) {
	laterUserCount := 0
	for message := range messages.Items() {
		if message.Get("role").Text() == "user" {
			laterUserCount++
		}
	}
	for message := range messages.Items() {
		role := message.Get("role").Require().ReadEnum("user", "assistant", "system")
		if role == "system" {
			d.readSystemMessage(message, laterUserCount > 0)
			continue
		}
		switch content := message.Get("content").Require(); {
		case role == "user":
			laterUserCount--
			d.readUserMessage(message, content)
		case content.IsString():
			d.AppendParts(message, llamada.RoleAssistant, api.NewTextPart(content.Text()))
		default:
			for block := range content.Items() {
				d.readAssistantBlock(message, block)
			}
		}
	}
	if last := len(d.Messages) - 1; d.LastRole() == llamada.RoleAssistant && len(d.Messages[last].Calls()) == 0 {
		d.Prefill, d.Messages = d.Messages[last].Text(llamada.PartText), d.Messages[:last]
	}
}

func (d *decoder) readSystemMessage(message *api.Field, hasLaterUserMessage bool) {
	effort := message.Get("output_config").Get("effort")
	d.effort = cmp.Or(api.ReadEffort(effort), d.effort)
	if !effort.IsPresent() {
		message.Get("content").Require()
	}
	parts := readContent(message.Get("content"))
	if message.Get("clear_at").ReadEnum("never", "next_user_message") != "next_user_message" || !hasLaterUserMessage {
		d.AddSystemText(message, parts...)
	}
}

// readUserMessage places a turn's tool results before its other blocks.
func (d *decoder) readUserMessage(message, content *api.Field) {
	if content.IsString() {
		d.AddMessage(message, llamada.RoleUser, api.NewTextPart(content.Text()))
		return
	}
	var userParts []llamada.Part
	hasResults := false
	for block := range content.Items() {
		if block.Get("type").Text() != "tool_result" {
			userParts = appendBlock(userParts, block)
			continue
		}
		result := api.NewResultPart(block.Get("tool_use_id").Require().Text(), readContent(block.Get("content")))
		status := block.Get("status").ReadEnum("completed", "failed")
		result.Failed, hasResults = block.Get("is_error").Bool() || status == "failed", true
		d.AddMessage(block, llamada.RoleTool, result)
	}
	if len(userParts) > 0 || !hasResults {
		d.AddMessage(message, llamada.RoleUser, userParts...)
	}
}

func (d *decoder) readAssistantBlock(message, block *api.Field) {
	switch kind := block.Get("type").Text(); {
	case kind == "thinking", kind == "redacted_thinking":
		text := cmp.Or(block.Get("thinking").Text(), d.sealer.Open(block.Get("signature", "data").Text()))
		d.AppendParts(message, llamada.RoleAssistant, llamada.Part{Kind: llamada.PartReasoning, Text: text})
	case kind == "tool_use", kind == "server_tool_use" && strings.HasPrefix(block.Get("name").Text(), "tool_search"):
		d.AppendParts(message, llamada.RoleAssistant, llamada.Part{
			Kind: llamada.PartCall, CallID: block.Get("id").Require().Text(), Tool: block.Get("name").Require().Text(),
			Text: api.ReadArguments(block.Get("input")),
		})
	case kind == "tool_search_tool_result":
		d.AddMessage(block, llamada.RoleTool, readToolSearchResult(block))
	case strings.HasSuffix(kind, "_tool_use"):
		d.readServerCall(message, block)
	case strings.HasSuffix(kind, "_tool_result"):
		d.readServerResult(block)
	default:
		d.AppendParts(message, llamada.RoleAssistant, appendBlock(nil, block)...)
	}
}

func readToolSearchResult(block *api.Field) llamada.Part {
	result := llamada.Part{Kind: llamada.PartResult, CallID: block.Get("tool_use_id").Require().Text()}
	content := block.Get("content")
	result.Failed = content.Get("error_code").IsPresent()
	if result.Failed {
		result.Text = content.Get("error_message", "error_code").Text()
		return result
	}
	result.Found = []string{}
	for reference := range content.Get("tool_references").Items() {
		result.Found = append(result.Found, reference.Get("tool_name").Text())
	}
	return result
}

func readContent(content *api.Field) (parts []llamada.Part) {
	if content.IsString() {
		return []llamada.Part{api.NewTextPart(content.Text())}
	}
	if content.IsPresent() && !content.IsArray() {
		content.Fail("must be a string or an array; send other data as a JSON string")
	}
	for block := range content.Items() {
		parts = appendBlock(parts, block)
	}
	return parts
}

// appendBlock appends a content block, preceded by a document's context.
func appendBlock(parts []llamada.Part, block *api.Field) []llamada.Part {
	if citations := block.Get("citations"); citations.IsObject() { // a text block has an array instead
		rejectCitations(citations)
	}
	if context := block.Get("context").Text(); context != "" {
		parts = append(parts, api.NewTextPart(context))
	}
	return append(parts, readBlock(block))
}

func rejectCitations(citations *api.Field) {
	api.RejectUnsupported(citations.Get("enabled"), "replies contain no citations", "false")
}

func readBlock(block *api.Field) llamada.Part {
	switch kind := block.Get("type").Require().ReadEnum("text", "image", "document", "search_result", "tool_reference"); {
	case kind == "tool_reference":
		return llamada.Part{Kind: llamada.PartText, Found: []string{block.Get("tool_name").Require().Text()}}
	case kind == "search_result":
		return readTitledText(block.Get("title").Text()+" ("+block.Get("source").Text()+")", block.Get("content"))
	case kind == "image":
		return api.NewMediaPart(llamada.MediaImage, readSource(block.Get("source")), "")
	case kind != "document":
		return api.NewTextPart(block.Get("text").Require().Text())
	}
	source, title := block.Get("source"), block.Get("title").Text()
	if kind := source.Get("type").Text(); kind == "text" || kind == "content" {
		return readTitledText(title, source.Get("data", "content"))
	}
	return api.NewMediaPart(llamada.MediaFile, readSource(source), title)
}

// readTitledText returns a text document or search result as one text part, with the title on its first line.
func readTitledText(title string, content *api.Field) llamada.Part {
	lines := []string{title}
	if content.IsString() {
		lines = append(lines, content.Text())
	} else {
		for block := range content.Items() {
			lines = append(lines, block.Get("text").Require().Text())
		}
	}
	return api.NewTextPart(strings.TrimPrefix(strings.Join(lines, "\n"), "\n"))
}

func readSource(source *api.Field) string {
	if data := source.Get("data"); data.IsPresent() {
		return api.FormatDataURL(source.Get("media_type").Text(), data.Text())
	}
	return source.Get("url", "file_id").Require().Text()
}
