package gemini

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

func (d *decoder) readSystem(system *api.Field) {
	if system.IsString() {
		d.AddSystemText(system, api.NewTextPart(system.Text()))
		return
	}
	var parts []llamada.Part
	visitItems(system.Get("parts"), func(part *api.Field) { parts = append(parts, readPart(part)) })
	d.AddSystemText(system, parts...)
}

func (d *decoder) readContent(content *api.Field) {
	switch role := content.Get("role"); role.Text() {
	case "model":
		if d.LastRole() != llamada.RoleAssistant { // SDKs store each chunk of a stream as a separate content
			d.pendingCallIDs = map[string][]string{}
		}
		visitItems(content.Get("parts"), func(part *api.Field) { d.readModelPart(content, part) })
	case "system":
		d.readSystem(content)
	case "user", "function", "tool", "":
		d.readUserContent(content)
	default:
		role.ReadEnum("user", "model")
	}
}

func (d *decoder) readModelPart(content, part *api.Field) {
	if part.Get("thought").Bool() {
		d.hasThought = true
		d.AppendParts(content, llamada.RoleAssistant, llamada.Part{Kind: llamada.PartReasoning, Text: part.Get("text").Text()})
		return
	}
	if !d.hasThought {
		d.AppendParts(content, llamada.RoleAssistant, llamada.Part{
			Kind: llamada.PartReasoning, Text: d.sealer.Open(getMember(part, "thoughtSignature").Text()),
		})
	}
	d.hasThought = false
	call := getMember(part, "functionCall")
	if !call.IsPresent() {
		d.AppendParts(content, llamada.RoleAssistant, readPart(part))
		return
	}
	rejectMembers(call, "send the complete call, with args", "partialArgs", "willContinue")
	name := call.Get("name").Require().Text()
	id := cmp.Or(call.Get("id").Text(), name)
	d.pendingCallIDs[name] = append(d.pendingCallIDs[name], id)
	d.AppendParts(content, llamada.RoleAssistant, llamada.Part{
		Kind: llamada.PartCall, CallID: id, Tool: name, Text: api.ReadArguments(call.Get("args")),
	})
}

// readUserContent places a turn's tool results before its other parts.
func (d *decoder) readUserContent(content *api.Field) {
	var userParts []llamada.Part
	hasResults := false
	visitItems(content.Get("parts"), func(part *api.Field) {
		if response := getMember(part, "functionResponse"); response.IsPresent() {
			hasResults = true
			d.AddMessage(response, llamada.RoleTool, d.readResult(response))
		} else {
			userParts = append(userParts, readPart(part))
		}
	})
	if len(userParts) > 0 || !hasResults {
		d.AddMessage(content, llamada.RoleUser, userParts...)
	}
}

func (d *decoder) readResult(response *api.Field) llamada.Part {
	rejectMembers(response, "send one complete response for each call", "willContinue")
	value := response.Get("response")
	fullJSON := api.CompactJSON(value.Raw())
	text, failed, memberCount := fullJSON, false, 0
	// A response must be an object, so clients wrap plain text in a single member with one of these names.
	for name, member := range value.Members() {
		memberCount++
		if memberCount == 1 && member.IsString() && slices.Contains([]string{"output", "result", "content", "error"}, name) {
			text, failed = member.Text(), name == "error"
		} else {
			text, failed = fullJSON, false
			break
		}
	}
	content := []llamada.Part{api.NewTextPart(text)}
	visitItems(response.Get("parts"), func(part *api.Field) { content = append(content, readPart(part)) })
	result := api.NewResultPart(d.matchCallID(response.Get("name").Require().Text(), response.Get("id").Text()), content)
	result.Failed = failed
	return result
}

// maxLookahead keeps the matching of results to calls linear. It is the maximum call count of a generated turn.
const maxLookahead = 128

// matchCallID returns the id of a result's call: the pending call with that id, or else the first pending call to tool.
func (d *decoder) matchCallID(tool, id string) string {
	ids := d.pendingCallIDs[tool]
	if len(ids) == 0 {
		return cmp.Or(id, tool)
	}
	index := max(0, slices.Index(ids[:min(len(ids), maxLookahead)], id))
	id = ids[index]
	copy(ids[1:], ids[:index])
	d.pendingCallIDs[tool] = ids[1:]
	return id
}

func readPart(part *api.Field) llamada.Part {
	if !part.Get("text").IsPresent() {
		rejectMembers(part, "send only the excerpt that the model should read",
			"videoMetadata", "audioMetadata", "documentMetadata", "spreadsheetMetadata")
	}
	if inline := getMember(part, "inlineData"); inline.IsPresent() {
		mimeType := getMember(inline, "mimeType").Text()
		data := strings.NewReplacer("-", "+", "_", "/").Replace(inline.Get("data").Text()) // the API accepts both base64 alphabets
		return api.NewMediaPart(getMediaKind(mimeType), api.FormatDataURL(mimeType, data), getMember(inline, "displayName").Text())
	}
	if file := getMember(part, "fileData"); file.IsPresent() {
		return api.NewMediaPart(getMediaKind(getMember(file, "mimeType").Text()), getMember(file, "fileUri").Require().Text(),
			getMember(file, "displayName").Text())
	}
	// Server-run code is rendered as text, since its parts have no ids that pair results with calls.
	if code, outcome := getMember(part, "executableCode"), getMember(part, "codeExecutionResult"); code.IsPresent() || outcome.IsPresent() {
		return api.NewTextPart("\n" + code.Get("code").Text() + outcome.Get("output").Text() + "\n")
	}
	if !part.Get("text").IsPresent() && !getMember(part, "thoughtSignature").IsPresent() {
		part.Fail("must contain text, media, a functionCall (role model) or a functionResponse (role user)")
	}
	return api.NewTextPart(part.Get("text").Text())
}

func getMediaKind(mimeType string) llamada.MediaKind {
	kind, _, _ := strings.Cut(mimeType, "/")
	if kind == "image" || kind == "audio" || kind == "video" {
		return llamada.MediaKind(kind)
	}
	return llamada.MediaFile
}
