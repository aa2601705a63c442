package llamada

// A ServerTool is a kind of tool that the server runs.
type ServerTool string

// The kinds of ServerTool. All except the first two are disabled until the operator enables them.
const (
	SearchByWords   ServerTool = "search_bm25"  // finds deferred tools by BM25
	SearchByPattern ServerTool = "search_regex" // finds them by a regular expression
	WebSearch       ServerTool = "web_search"
	WebFetch        ServerTool = "web_fetch"
	CodeExecution   ServerTool = "code_execution"
	RemoteMCP       ServerTool = "mcp" // represents all the tools of one MCP server
)

// SearchesTools reports whether the tool finds deferred tools.
func (t ServerTool) SearchesTools() bool { return t == SearchByWords || t == SearchByPattern }

// ServerOptions are a request's settings for a ServerTool.
type ServerOptions struct {
	MaxUses int // zero means the server's limit

	// For the web tools: allowed and blocked hosts. Each entry includes its subdomains, and may have a path prefix.
	Domains, BlockedDomains []string

	// For RemoteMCP.
	Label, URL string
	Headers    map[string]string
	Access     func(tool string, readOnly bool) Access
}

// Access is the access policy for one tool of a remote MCP server.
type Access struct{ Disabled, Deferred, NeedsApproval bool }
