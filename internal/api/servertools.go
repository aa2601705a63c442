package api

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada"
)

// EnabledTools reports whether the operator has enabled a kind of server tool. Nil enables none.
type EnabledTools func(llamada.ServerTool) bool

// IsEnabled is safe to call on nil.
func (e EnabledTools) IsEnabled(kind llamada.ServerTool) bool { return e != nil && e(kind) }

// Require records an error for a field that requests a disabled tool.
func (e EnabledTools) Require(field *Field, kind llamada.ServerTool) {
	if !e.IsEnabled(kind) {
		field.Fail("this server does not run the tool %s: its operator can turn it on with [tools.%[1]s], "+
			"or you can declare a tool of your own", kind)
	}
}

// The types in [llamada.Part.Value] for server tools. The part's Text, which the
// model reads, is the value's JSON. A fetched page is Markdown text, and has no Value.
type (
	// A SearchResult is one element of a web search's result.
	SearchResult struct {
		Title   string `json:"title"`
		URL     string `json:"url"`
		Snippet string `json:"snippet"`
	}

	// An Execution is the result of running code.
	Execution struct {
		Stdout     string `json:"stdout"`
		Stderr     string `json:"stderr"`
		ReturnCode int    `json:"return_code"`
	}

	// An MCPTool is one element of a [llamada.PartListing].
	MCPTool struct {
		Name        string         `json:"name"` // without the server's prefix
		Description string         `json:"description"`
		Schema      jsontext.Value `json:"input_schema"`
		llamada.Access
	}

	// A ToolErrorCode is the Value of a failed result. The codes are Anthropic's, since only Messages has any.
	ToolErrorCode string
)

// GetValue returns part.Value, or the zero value if it has another type, as in a failed result.
func GetValue[T []SearchResult | Execution | []MCPTool | ToolErrorCode](part llamada.Part) T {
	value, _ := part.Value.(T)
	return value
}

// GetToolErrorCode returns the error code of a failed result.
func GetToolErrorCode(result llamada.Part) ToolErrorCode {
	return cmp.Or(GetValue[ToolErrorCode](result), "unavailable")
}

// A ToolError is a server tool's error with a code.
type ToolError struct {
	Code    ToolErrorCode
	Message string
}

// NewToolError returns a [*ToolError] with a formatted message.
func NewToolError(code ToolErrorCode, format string, args ...any) error {
	return &ToolError{code, fmt.Sprintf(format, args...)}
}

func (e *ToolError) Error() string { return string(e.Code) + ": " + e.Message }

// DecodeStringArgument returns one string argument of a call. A duplicate key is an error, so that
// the value that is used cannot differ from the one that was validated.
func DecodeStringArgument(arguments, name string) (string, error) {
	var members map[string]jsontext.Value
	var value string
	err := json.Unmarshal([]byte(arguments), &members, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = json.Unmarshal(members[name], &value, jsontext.AllowInvalidUTF8(true))
	}
	if err != nil {
		return "", NewToolError("invalid_tool_input", "the arguments must be a JSON object with unique keys and the string %q", name)
	}
	return value, nil
}

// GetStringArgument returns one string argument of a call for display in a reply. If
// the arguments are invalid, it returns them unchanged, so that nothing is hidden.
func GetStringArgument(arguments, name string) string {
	value, err := DecodeStringArgument(arguments, name)
	if err != nil {
		return arguments
	}
	return value
}

// These limits bound the time to filter each search result.
const (
	maxDomains     = 200
	maxDomainBytes = 500
)

// ReadDomains reads a list of domains for a web tool.
func ReadDomains(list *Field) []string {
	domains := list.Texts()
	isInvalid := func(domain string) bool { return domain == "" || len(domain) > maxDomainBytes }
	if len(domains) > maxDomains || slices.ContainsFunc(domains, isInvalid) {
		list.Fail("must contain at most %d domains of 1 to %d bytes, such as example.com", maxDomains, maxDomainBytes)
	}
	return domains
}

// ReadSet reads an array of strings as a set.
func ReadSet(list *Field) map[string]bool {
	set := map[string]bool{}
	for _, name := range list.Texts() {
		set[name] = true
	}
	return set
}

// ReadBearerHeaders returns an Authorization header for token, or no headers if it is absent.
func ReadBearerHeaders(token *Field) map[string]string {
	if token.Text() == "" {
		return map[string]string{}
	}
	return map[string]string{"Authorization": "Bearer " + strings.TrimPrefix(token.Text(), "Bearer ")}
}

// DescribeLocation returns the text that gives the model the user's location, for a web search tool's description.
func DescribeLocation(location *Field) string {
	if !location.IsPresent() {
		return ""
	}
	return "The user's approximate location, for queries that depend on it: " + CompactJSON(location.Raw())
}
