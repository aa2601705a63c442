package family

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/model/template"
)

// systemSupport records the positions at which a template renders system messages.
type systemSupport struct {
	atStart   bool
	afterRole map[string]bool // keyed by the role of the preceding message
}

// probeSystemSupport renders test conversations, since the source does not reliably show whether a template rejects, drops or moves
// a system message.
func probeSystemSupport(chatTemplate *template.Template) systemSupport {
	const precedingText, systemText = "llamada0", "llamada1"
	user := template.Message{Role: "user", Content: "Hello"}
	isRendered := func(messages ...template.Message) bool {
		isAtStart := len(messages) == 0
		if !isAtStart {
			messages[len(messages)-1].Content = precedingText
		}
		messages = append(messages, template.Message{Role: "system", Content: systemText}, user)
		pieces, err := chatTemplate.Render(template.Input{Messages: messages})
		var text strings.Builder
		for _, piece := range pieces {
			text.WriteString(piece.Text)
		}
		prefix, _, found := strings.Cut(text.String(), systemText)
		return err == nil && found && (isAtStart || strings.Contains(prefix, precedingText))
	}
	call := template.Call{ID: formatCallID(0), Name: "probe", Arguments: []byte("{}")}
	return systemSupport{atStart: isRendered(), afterRole: map[string]bool{
		"system":    isRendered(template.Message{Role: "system"}),
		"user":      isRendered(user),
		"assistant": isRendered(user, template.Message{Role: "assistant"}),
		"tool": isRendered(user, template.Message{Role: "assistant", Calls: []template.Call{call}},
			template.Message{Role: "tool", Name: call.Name, CallID: call.ID}),
	}}
}

// systemMessagePrefix labels a system message that is merged into another message.
const systemMessagePrefix = "[System message]\n"

// relocateSystemMessages merges each system message that the template would not render into an adjacent message. A
// mid-conversation message keeps its position, so that the preceding prompt still hits the prefix cache.
func relocateSystemMessages(messages []template.Message, support systemSupport) []template.Message {
	builder := messageBuilder{messages: make([]template.Message, 0, len(messages))}
	mergeNextUser := false // the last message is a system message that was converted to a user message
	for _, message := range messages {
		previousRole := builder.lastRole()
		isUnsupported := message.Role == "system" && previousRole != "" && !support.afterRole[previousRole]
		if isUnsupported && previousRole != "system" {
			message.Content = systemMessagePrefix + message.Content
		}
		switch {
		case isUnsupported && previousRole == "assistant", message.Role == "system" && previousRole == "" && !support.atStart:
			message.Role, mergeNextUser = "user", true
			builder.add(message)
		case isUnsupported, mergeNextUser && message.Role == "user":
			mergeNextUser = mergeNextUser && isUnsupported
			builder.merge(message)
		default:
			mergeNextUser = false
			builder.add(message)
		}
	}
	return builder.messages
}

// alternateRoles converts messages to the form that the strictest templates accept: a user message comes first, roles alternate,
// and no assistant message is empty.
func alternateRoles(messages []template.Message) []template.Message {
	var builder messageBuilder
	addBlankMessage := func(role string) { builder.add(template.Message{Role: role, Content: " "}) }
	for _, message := range relocateSystemMessages(messages, systemSupport{atStart: true}) {
		switch previousRole := builder.lastRole(); {
		case message.Role == "assistant" && message.Content == "" && len(message.Calls) == 0:
			continue
		case message.Role == previousRole && previousRole != "tool":
			builder.merge(message)
			continue
		case message.Role == "assistant" && (previousRole == "" || previousRole == "system"):
			addBlankMessage("user")
		case message.Role == "user" && previousRole == "tool":
			addBlankMessage("assistant")
		}
		builder.add(message)
	}
	if last := builder.lastRole(); last == "" || last == "system" {
		addBlankMessage("user")
	}
	return builder.messages
}

// A messageBuilder builds a message list, and can append to the last message in amortized linear time.
type messageBuilder struct {
	messages []template.Message
	merged   strings.Builder // the last message's content, after a merge
}

func (b *messageBuilder) lastRole() string { return getRole(b.messages, len(b.messages)-1) }

func (b *messageBuilder) add(message template.Message) {
	b.messages = append(b.messages, message)
	b.merged.Reset()
}

func (b *messageBuilder) merge(message template.Message) {
	last := &b.messages[len(b.messages)-1]
	if b.merged.Len() == 0 {
		b.merged.WriteString(last.Content)
	}
	b.merged.WriteString(selectString(last.Content == "", "", "\n\n") + message.Content)
	last.Content, last.Calls = b.merged.String(), message.Calls
}

// splitTextFromCalls moves the text of each message with tool calls to a separate, preceding message.
func splitTextFromCalls(messages []template.Message) []template.Message {
	var split []template.Message
	for _, message := range messages {
		if calls := message.Calls; len(calls) > 0 && strings.TrimSpace(message.Content) != "" {
			message.Calls = nil
			split, message = append(split, message), template.Message{Role: message.Role, Calls: calls}
		}
		split = append(split, message)
	}
	return split
}

// serializeCalls rewrites parallel calls as sequential calls, each followed by its result.
func serializeCalls(messages []template.Message) []template.Message {
	var serialized []template.Message
	var pendingCalls []template.Call
	for _, message := range messages {
		if len(message.Calls) > 0 {
			message.Calls, pendingCalls = message.Calls[:1], message.Calls[1:]
		}
		serialized = append(serialized, message)
		if message.Role == "tool" && len(pendingCalls) > 0 {
			serialized = append(serialized, template.Message{Role: "assistant", Calls: slices.Clip(pendingCalls[:1])})
			pendingCalls = pendingCalls[1:]
		}
	}
	return serialized
}

// getRole returns the role of messages[i], or "" if i is out of range.
func getRole(messages []template.Message, i int) string {
	if i < 0 || i >= len(messages) {
		return ""
	}
	return messages[i].Role
}
