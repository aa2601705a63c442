package responses

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// searchToolName is the model-facing name of tool search, whether the client or the server runs it.
const searchToolName = "tool_search"

// A toolInfo holds the properties of a declaration that the response needs.
type toolInfo struct {
	kind            string // function, custom or tool_search
	namespace, name string
	isServerSide    bool

	// A hosted tool has hostedKind instead of kind. An MCP tool's namespace is its server's label.
	hostedKind    llamada.ServerTool
	needsApproval bool
	mcpTool       api.MCPTool

	declaration, namespaceField *api.Field // namespaceField is nil outside a namespace
}

// maxNamespaceBytes is checked early, since each member's name repeats it.
const maxNamespaceBytes = 128

// qualifyName returns the model-facing name of a tool in a namespace.
func qualifyName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

// isHosted reports whether a tool type is one that OpenAI runs on its servers.
func isHosted(kind string) bool {
	return strings.HasPrefix(kind, "web_search") ||
		slices.Contains([]string{"file_search", "code_interpreter", "image_generation", "mcp"}, kind)
}

// readTools adds the tools in list, and returns the declarations of those that are not deferred.
func (d *decoder) readTools(list *api.Field) []jsontext.Value {
	visible := []jsontext.Value{}
	for declaration := range list.Items() {
		previousCount := len(d.Tools)
		d.declareHostedTool(declaration)
		visitTools(declaration, d.declareTool)
		if slices.ContainsFunc(d.Tools[previousCount:], func(info llamada.Tool) bool { return !info.Deferred }) {
			visible = append(visible, redactSecrets(declaration))
		}
	}
	return visible
}

// describeNamespaces lists the deferred namespaces in the search tool's description. Without that list, a model has no
// reason to search, and no keywords for a query.
func (d *decoder) describeNamespaces() {
	index := slices.IndexFunc(d.Tools, func(info llamada.Tool) bool { return info.Server.SearchesTools() })
	var lines []string
	seen := map[*api.Field]bool{}
	for _, decoded := range d.Tools {
		if info := d.tools[decoded.Name]; decoded.Deferred && info.namespaceField != nil && !seen[info.namespaceField] {
			seen[info.namespaceField] = true
			lines = append(lines, strings.TrimSuffix(info.namespace+": "+readShortDescription(info.namespaceField), ": "))
		}
	}
	if index >= 0 && lines != nil {
		groups := "\nTools can be found in these groups:\n" + strings.Join(lines, "\n")
		d.Tools[index].Description = strings.TrimSpace(d.Tools[index].Description + groups)
	}
}

func readShortDescription(namespace *api.Field) string {
	return fmt.Sprintf("%.200s", namespace.Get("description").Text())
}

// readLoadedTools declares the tools that are added in the middle of a conversation, and returns their names.
func (d *decoder) readLoadedTools(list *api.Field) []string {
	found := []string{}
	for declaration := range list.Items() {
		if d.resolveHostedTool(declaration) == nil {
			d.declareHostedTool(declaration)
		}
		visitTools(declaration, func(info toolInfo, decoded llamada.Tool) {
			if _, isKnown := d.tools[decoded.Name]; !isKnown && !d.isMCPTool(decoded.Name) {
				decoded.Deferred = true
				d.declareTool(info, decoded)
			}
			found = append(found, decoded.Name)
		})
	}
	return found
}

func (d *decoder) declareTool(info toolInfo, decoded llamada.Tool) {
	d.tools[decoded.Name] = info
	if info.namespaceField != nil {
		for _, key := range []reference{{name: info.name}, {name: info.namespace, isNamespace: true}} {
			d.namespaceMembers[key] = append(d.namespaceMembers[key], decoded.Name)
		}
	}
	d.AddTool(info.declaration, decoded)
}

// visitTools visits the tools in one declaration.
func visitTools(declaration *api.Field, visit func(toolInfo, llamada.Tool)) {
	switch kind := declaration.Get("type").Require().Text(); {
	case isHosted(kind):
	case kind == "namespace":
		name, description := declaration.Get("name").Require().Text(), declaration.Get("description").Text()
		if len(name) > maxNamespaceBytes {
			declaration.Get("name").Fail("has %d bytes, and may have at most %d", len(name), maxNamespaceBytes)
		}
		// The prompt needs the namespace's description only once, but a search loads each deferred tool separately.
		shortDescription := readShortDescription(declaration)
		for member := range declaration.Get("tools").Items() {
			info, decoded := readTool(member, name)
			info.namespaceField = declaration
			if decoded.Deferred {
				decoded.Description = strings.TrimSpace(shortDescription + "\n" + decoded.Description)
			} else {
				decoded.Description, description = strings.TrimSpace(description+"\n"+decoded.Description), ""
			}
			visit(info, decoded)
		}
	default:
		visit(readTool(declaration, ""))
	}
}

func readTool(declaration *api.Field, namespace string) (toolInfo, llamada.Tool) {
	info := toolInfo{
		declaration: declaration, namespace: namespace,
		kind: declaration.Get("type").Require().ReadEnum("function", "custom", "tool_search"),
	}
	api.RequireDirectCaller(declaration)
	decoded := llamada.Tool{
		Description: declaration.Get("description").Text() + api.DescribeResultSchema(declaration.Get("output_schema").Raw()),
		Parameters:  api.ReadParameters(declaration.Get("parameters")),
		Deferred:    declaration.Get("defer_loading").Bool(),
	}
	if info.kind == "tool_search" {
		decoded.Name = searchToolName
		info.isServerSide = declaration.Get("execution").ReadEnum("server", "client") != "client"
		if info.isServerSide {
			decoded.Server = llamada.SearchByWords
		}
		return info, decoded
	}
	if declaration.Get("function").IsPresent() {
		declaration.Get("function").Fail("is the Chat Completions format; in this API, name and parameters are siblings of type")
	}
	info.name = declaration.Get("name").Require().Text()
	decoded.Name = qualifyName(namespace, info.name)
	if info.kind == "custom" {
		applyCustomFormat(&decoded, declaration.Get("format"))
	}
	return info, decoded
}

func (d *decoder) readChoice(choice *api.Field) {
	switch {
	case !choice.IsObject():
		d.Choice.Mode = api.ReadChoiceMode(choice)
	case choice.Get("type").Text() == "allowed_tools":
		d.Choice = llamada.ToolChoice{Mode: api.ReadChoiceMode(choice.Get("mode")), Allowed: []string{}}
		for toolReference := range choice.Get("tools").Items() {
			if isHosted(toolReference.Get("type").Text()) {
				d.Choice.Allowed = append(d.Choice.Allowed, d.resolveHostedTool(toolReference)...)
			} else {
				d.Choice.Allowed = append(d.Choice.Allowed, d.resolveReference(toolReference)...)
			}
		}
	case d.resolveHostedTool(choice) != nil && !d.unavailableTools[getHostedToolName(choice)]:
		d.Choice = llamada.ToolChoice{Mode: llamada.ChoiceRequired, Allowed: d.resolveHostedTool(choice)[:1], Single: true}
	case isHosted(choice.Get("type").Text()):
		choice.Fail("forces %s, which is not declared in tools or which this server does not run: %s", getHostedToolName(choice),
			enableToolHint)
	default:
		d.Choice = llamada.ToolChoice{Mode: llamada.ChoiceRequired, Allowed: d.resolveReference(choice), Single: true}
	}
}

// A reference names a namespace, or a tool without its namespace.
type reference struct {
	name        string
	isNamespace bool
}

// resolveReference returns the names of the tools that a tool_choice reference selects. A repeated reference to the same
// group of tools returns nil, which keeps the total size linear.
func (d *decoder) resolveReference(toolReference *api.Field) []string {
	kind := toolReference.Get("type").Require().ReadEnum("function", "custom", "namespace", "tool_search")
	if kind == "tool_search" {
		return []string{searchToolName}
	}
	name := toolReference.Get("name").Require().Text()
	qualifiedName := qualifyName(toolReference.Get("namespace").Text(), name)
	if _, isKnown := d.tools[qualifiedName]; isKnown && kind != "namespace" {
		return []string{qualifiedName}
	}
	key := reference{qualifiedName, kind == "namespace"}
	names, isKnown := d.namespaceMembers[key]
	if !isKnown {
		toolReference.Get("name").Fail("%.200q is not one of the request's tools", qualifiedName)
	}
	d.namespaceMembers[key] = nil
	return names
}
