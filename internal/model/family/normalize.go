package family

import (
	"slices"

	"github.com/llamada/llamada"
)

// NormalizeHistory converts messages, whose results must be paired with their calls, to the form that hosted models' templates expect:
// a system message comes only first, and all arguments are JSON objects.
func NormalizeHistory(messages []llamada.Message) []llamada.Message {
	var normalized []llamada.Message
	mergeNextUser := false // the last message is a system message that was converted to a user message
	for _, message := range messages {
		message.Parts = slices.Clone(message.Parts)
		for i, part := range message.Parts {
			if part.Kind == llamada.PartCall {
				message.Parts[i].Text = wrapAsObject(string(normalizeArguments(part.Text)))
			}
		}
		if len(normalized) == 0 || message.Role != llamada.RoleSystem && (!mergeNextUser || message.Role != llamada.RoleUser) {
			normalized, mergeNextUser = append(normalized, message), false
			continue
		}
		last := &normalized[len(normalized)-1]
		heading := selectString(message.Role == llamada.RoleSystem && last.Role != llamada.RoleSystem, systemMessagePrefix, "")
		if last.Role == llamada.RoleUser || last.Role == llamada.RoleSystem {
			last.Parts = append(append(last.Parts, newTextPart("\n\n"+heading)), message.Parts...)
		} else {
			parts := append([]llamada.Part{newTextPart(heading)}, message.Parts...)
			normalized, mergeNextUser = append(normalized, llamada.Message{Role: llamada.RoleUser, Parts: parts}), true
		}
	}
	return normalized
}

func newTextPart(text string) llamada.Part { return llamada.Part{Kind: llamada.PartText, Text: text} }

// RenumberCallIDs returns a copy of messages, whose results must be paired with their calls, with the call IDs of rendered prompts.
func RenumberCallIDs(messages []llamada.Message) []llamada.Message {
	messages, counts := slices.Clone(messages), map[llamada.PartKind]int{}
	for i := range messages {
		parts := slices.Clone(messages[i].Parts)
		for n, part := range parts {
			if part.Kind == llamada.PartResult || part.Kind == llamada.PartCall && !part.Incomplete {
				parts[n].CallID = formatCallID(counts[part.Kind])
				counts[part.Kind]++
			}
		}
		messages[i].Parts = parts
	}
	return messages
}
