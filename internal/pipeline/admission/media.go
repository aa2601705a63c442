package admission

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada"
)

// ConvertToText returns the messages for a text-only model. Media is replaced with a placeholder, so that one screenshot does not end
// a long conversation. It is an error only in the user message to be answered, since the answer would ignore it.
func ConvertToText(messages []llamada.Message) ([]llamada.Message, error) {
	messages = slices.Clone(messages)
	queryIndex := findLastUserQuery(messages)
	for i, message := range messages {
		if !slices.ContainsFunc(message.Parts, needsConversion) {
			continue
		}
		parts := slices.Clone(message.Parts)
		for j, part := range parts {
			if len(part.Media) > 0 && i == queryIndex {
				return nil, llamada.InvalidAt(llamada.MessagePath(i, "content"),
					"%s input is not supported: this model takes only text", part.Media[0].Kind)
			}
			parts[j] = convertPart(part)
		}
		messages[i].Parts = parts
	}
	return messages, nil
}

// findLastUserQuery returns the index of the user message to be answered, or -1. A user message directly after tool results
// does not count: clients send a tool's images that way when results cannot contain them.
func findLastUserQuery(messages []llamada.Message) int {
	for i, message := range slices.Backward(messages) {
		switch {
		case message.Role == llamada.RoleSystem:
		case message.Role == llamada.RoleUser && (i == 0 || messages[i-1].Role != llamada.RoleTool):
			return i
		default:
			return -1
		}
	}
	return -1
}

func needsConversion(part llamada.Part) bool {
	return part.Failed || len(part.Media) > 0 || part.Kind == llamada.PartMedia
}

func convertPart(part llamada.Part) llamada.Part {
	var lines []string
	if text := part.ResultText(); text != "" {
		lines = append(lines, text)
	}
	for _, media := range part.Media {
		lines = append(lines, fmt.Sprintf("[%s omitted: this model takes only text]", media.Kind))
	}
	part.Text, part.Media = strings.Join(lines, "\n"), nil
	if part.Kind == llamada.PartMedia {
		part.Kind, part.Text = llamada.PartText, "\n"+part.Text+"\n"
	}
	return part
}
