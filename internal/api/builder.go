package api

import (
	"errors"
	"net/http"
	"slices"

	"github.com/llamada/llamada"
)

// These limits are checked during decoding, since a decoded item needs far more memory than its JSON.
const (
	maxMessages = 32_768
	maxParts    = 250_000 // Google's SDKs store each chunk of a stream as a part
	maxTools    = 16_384  // the lower limits on visible and on deferred tools are checked later
)

// A Builder assembles a request. It records the source field of each message and
// tool, so that a later validation error names the field of the client's body.
type Builder struct {
	llamada.Request
	messageFields, toolFields []*Field
	partCount                 int

	notices     []llamada.Part
	noticeField *Field // the source of the latest notice
}

// AddMessage starts a message.
func (b *Builder) AddMessage(field *Field, role llamada.Role, parts ...llamada.Part) {
	if len(b.Messages) == maxMessages {
		field.Fail("is past the limit of %d messages and results", maxMessages)
	}
	b.Messages, b.messageFields = append(b.Messages, llamada.Message{Role: role}), append(b.messageFields, field)
	b.AppendParts(field, role, separateTexts(parts)...)
}

// AppendParts appends parts to the last message if it has that role, and otherwise to a new message.
func (b *Builder) AppendParts(field *Field, role llamada.Role, parts ...llamada.Part) {
	if b.LastRole() != role {
		b.AddMessage(field, role)
	}
	parts = slices.DeleteFunc(parts, isEmptyPart)
	b.partCount += len(parts)
	if b.partCount > maxParts {
		field.Fail("is past the limit of %d parts in all messages", maxParts)
		return
	}
	last := &b.Messages[len(b.Messages)-1]
	last.Parts = append(last.Parts, parts...)
}

func isEmptyPart(part llamada.Part) bool {
	return (part.Kind == llamada.PartText || part.Kind == llamada.PartReasoning) && part.Text == "" && part.Found == nil
}

// AddSystemText adds system text at the current position. Hoisting it to the
// first message would change the prompt's cached prefix.
func (b *Builder) AddSystemText(field *Field, parts ...llamada.Part) {
	parts = separateTexts(slices.DeleteFunc(parts, isEmptyPart))
	if len(parts) == 0 {
		return
	}
	if b.LastRole() == llamada.RoleSystem {
		b.AppendParts(field, llamada.RoleSystem, NewTextPart("\n\n"))
	}
	b.AppendParts(field, llamada.RoleSystem, parts...)
}

// AddNotice adds a paragraph to the end of the leading system message, for a
// request setting that can reach the model only as text. It ignores empty text.
func (b *Builder) AddNotice(field *Field, text string) {
	if text != "" {
		b.notices, b.noticeField = append(b.notices, NewTextPart("\n\n"), NewTextPart(text)), field
	}
}

func (b *Builder) insertNotices() {
	switch {
	case len(b.notices) == 0, len(b.Messages) == 0:
	case b.Messages[0].Role == llamada.RoleSystem:
		b.Messages[0].Parts = append(b.Messages[0].Parts, b.notices...)
	default:
		b.Messages = slices.Insert(b.Messages, 0, llamada.Message{Role: llamada.RoleSystem, Parts: b.notices[1:]})
		b.messageFields = slices.Insert(b.messageFields, 0, b.noticeField)
	}
}

// ClearReasoning removes the reasoning parts of all messages before index end.
func (b *Builder) ClearReasoning(end int) {
	for i := range b.Messages[:end] {
		message := &b.Messages[i]
		message.Parts = slices.DeleteFunc(message.Parts, func(part llamada.Part) bool { return part.Kind == llamada.PartReasoning })
	}
}

// LastRole returns the role of the last message, or "" if there is none.
func (b *Builder) LastRole() llamada.Role {
	if len(b.Messages) == 0 {
		return ""
	}
	return b.Messages[len(b.Messages)-1].Role
}

// AddTool adds a tool. The field is the object that contains its name and its schema.
func (b *Builder) AddTool(field *Field, tool llamada.Tool) {
	if len(b.Tools) == maxTools {
		field.Fail("is past the limit of %d tools, visible and deferred", maxTools)
	}
	b.Tools, b.toolFields = append(b.Tools, tool), append(b.toolFields, field)
}

// A FieldNameMap maps the Chat Completions field names in errors to another dialect's names.
type FieldNameMap map[string]string

// Build returns the results of [Dialect.Decode]. The returned encoder translates
// each error's field to the corresponding field of body.
func (b *Builder) Build(body *Field, fieldNames FieldNameMap, encode Encoder) (*llamada.Request, Encoder, error) {
	if err := body.Err(); err != nil {
		return nil, nil, err
	}
	b.insertNotices()
	slices.Sort(b.Choice.Allowed) // deduplicated, since the list is searched once for each tool
	b.Choice.Allowed = slices.Compact(b.Choice.Allowed)
	return &b.Request, func(w http.ResponseWriter, stream llamada.Stream) error {
		return encode(w, func(yield func(llamada.Event, error) bool) {
			for event, err := range stream {
				if clientError, ok := errors.AsType[*llamada.Error](err); ok {
					err = clientError.WithField(b.translateField(clientError, fieldNames))
				}
				if !yield(event, err) {
					return
				}
			}
		})
	}, nil
}

func (b *Builder) translateField(err *llamada.Error, fieldNames FieldNameMap) string {
	if name, ok := fieldNames[err.Field]; ok {
		return name
	}
	switch path := err.Path; {
	case path.List == llamada.ListMessages && path.Index < len(b.messageFields):
		message := b.messageFields[path.Index]
		if message.IsObject() && message.Get(path.Member).IsPresent() {
			return message.Get(path.Member).Path()
		}
		return message.Path()
	case path.List != llamada.ListTools || path.Index >= len(b.toolFields):
		return err.Field
	case path.Member == "function.name":
		return b.toolFields[path.Index].Get("name").Path()
	case path.Member == "url":
		return b.toolFields[path.Index].Get("url", "server_url").Path()
	default:
		return b.toolFields[path.Index].Get("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema", "format").Path()
	}
}
