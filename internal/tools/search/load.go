package search

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// MaxDeferred is the maximum number of deferred tools in a request.
const MaxDeferred = 10_000

// A Loader wraps a model, and applies [Load] to each request.
type Loader struct{ llamada.Model }

// Stream implements [llamada.Model].
func (m Loader) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		loaded, err := Load(request)
		if err != nil {
			yield(llamada.Event{}, err)
			return
		}
		for event, err := range m.Model.Stream(ctx, &loaded.Request) {
			if public, ok := errors.AsType[*llamada.Error](err); ok {
				err = loaded.translateError(public)
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

// A LoadedRequest is a request without the deferred tools that no search has found. Found tools remain marked Deferred,
// since their definitions are in the messages.
type LoadedRequest struct {
	llamada.Request
	messageIndexes, toolIndexes []int // the index of each element in the original request

	declaredTools []llamada.Tool
	indexByName   map[string]int // indexes into declaredTools
	isLoaded      map[int]bool
}

// Load inserts each found tool's definition at the position of its search result, so that the prompt's prefix stays
// cached.
func Load(request *llamada.Request) (*LoadedRequest, error) {
	l := &LoadedRequest{Request: *request, declaredTools: request.Tools, isLoaded: map[int]bool{}}
	if err := l.indexTools(); err != nil {
		return nil, err
	}
	l.Messages, l.Tools = make([]llamada.Message, 0, len(request.Messages)), make([]llamada.Tool, 0, len(request.Tools))
	for i, message := range request.Messages {
		l.loadMessage(message, i)
	}
	isChosen := map[string]bool{} // tools in Choice.Allowed need no search
	for _, name := range request.Choice.Allowed {
		isChosen[name] = true
	}
	for i, tool := range request.Tools {
		if !tool.Deferred || l.isLoaded[i] || isChosen[tool.Name] {
			tool.Deferred = l.isLoaded[i]
			l.Tools, l.toolIndexes = append(l.Tools, tool), append(l.toolIndexes, i)
		}
	}
	if len(request.Tools) > 0 && !slices.ContainsFunc(l.Tools, func(tool llamada.Tool) bool { return !tool.Deferred }) {
		return nil, llamada.Invalid("tools", "all tools are deferred: at least one, such as the search tool, must not be")
	}
	return l, nil
}

func (l *LoadedRequest) indexTools() error {
	l.indexByName = make(map[string]int, len(l.declaredTools))
	deferredCount := 0
	for i, tool := range l.declaredTools {
		l.indexByName[tool.Name] = i
		if len(l.indexByName) <= i {
			return llamada.InvalidAt(llamada.ToolPath(i, "function.name"), "two tools are named %.200q", tool.Name)
		}
		if tool.Deferred {
			deferredCount++
		}
	}
	if deferredCount > MaxDeferred {
		return llamada.Invalid("tools", "%d deferred tools are more than the limit of %d", deferredCount, MaxDeferred)
	}
	return nil
}

func (l *LoadedRequest) loadMessage(message llamada.Message, index int) {
	// A history may lack the search that preceded a call, since Chat cannot represent it.
	var definitions []string
	for _, call := range message.Calls() {
		if l.isHidden(call.Tool) {
			definitions = append(definitions, l.loadTool(call.Tool))
		}
	}
	if definitions != nil {
		l.addMessage(llamada.Message{
			Role: llamada.RoleSystem, Parts: []llamada.Part{{Kind: llamada.PartText, Text: formatToolList(definitions)}},
		}, index)
	}
	if slices.ContainsFunc(message.Parts, func(part llamada.Part) bool { return part.Found != nil }) {
		message.Parts = slices.Clone(message.Parts)
	}
	for i, part := range message.Parts {
		if part.Found != nil {
			message.Parts[i].Text = strings.TrimPrefix(part.Text+"\n"+l.describeFoundTools(part.Found), "\n")
		}
	}
	l.addMessage(message, index)
}

func (l *LoadedRequest) addMessage(message llamada.Message, index int) {
	l.Messages, l.messageIndexes = append(l.Messages, message), append(l.messageIndexes, index)
}

func (l *LoadedRequest) isHidden(name string) bool {
	i, declared := l.indexByName[name]
	return declared && l.declaredTools[i].Deferred && !l.isLoaded[i]
}

// describeFoundTools returns the text of a search result. It skips a name that is no longer declared, since its MCP
// server may have been removed.
func (l *LoadedRequest) describeFoundTools(names []string) string {
	var lines []string
	for _, name := range names {
		if _, declared := l.indexByName[name]; l.isHidden(name) {
			lines = append(lines, l.loadTool(name))
		} else if declared {
			lines = append(lines, name+", described earlier")
		}
	}
	return formatToolList(lines)
}

func formatToolList(tools []string) string {
	if tools == nil {
		return "No tool was found."
	}
	return "You can now call these tools:\n" + strings.Join(tools, "\n")
}

// loadTool marks a tool as found, and returns its definition.
func (l *LoadedRequest) loadTool(name string) string {
	tool := l.declaredTools[l.indexByName[name]]
	l.isLoaded[l.indexByName[name]] = true
	return api.CompactJSON(jsonvalue.Marshal(struct {
		Name        string         `json:"name"`
		Description string         `json:"description,omitempty"`
		Parameters  jsontext.Value `json:"parameters,omitzero"`
	}{tool.Name, tool.Description, tool.Parameters}))
}

// translateError maps the path of an error in the loaded request to the original request.
func (l *LoadedRequest) translateError(err *llamada.Error) *llamada.Error {
	path := err.Path
	originalIndexes := map[string][]int{llamada.ListMessages: l.messageIndexes, llamada.ListTools: l.toolIndexes}[path.List]
	if path.Index >= len(originalIndexes) {
		return err
	}
	path.Index = originalIndexes[path.Index]
	return err.WithPath(path)
}
