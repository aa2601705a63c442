package mcptool

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
)

// A Server is an entry of an MCP file. It has a Command or a URL.
type Server struct {
	Name string `json:"-"`

	// A stdio server. Of this process's environment it
	// inherits only basic variables, such as PATH and HOME.
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	Dir     string            `json:"cwd"`

	// A Streamable HTTP endpoint, or with the Type "sse" a legacy HTTP+SSE endpoint.
	// With no Type, a URL that ends in /sse may be either.
	URL     string            `json:"url"`
	Type    string            `json:"type"`
	Headers map[string]string `json:"headers"`
	OAuth   OAuth             `json:"oauth"`

	// Glob patterns for the server's own tool names, without the prefix SERVER__. Each must match
	// at least one tool. If Include is nil, all tools are included.
	Include []string `json:"includeTools"`
	Exclude []string `json:"excludeTools"`
}

// OAuth identifies this client to a server without dynamic client registration.
type OAuth struct {
	ClientID     string `json:"clientId"`
	ClientSecret string `json:"clientSecret"`
	MetadataURL  string `json:"clientMetadataUrl"`
}

func (s Server) validate() error {
	parsedURL, err := url.Parse(s.URL)
	switch {
	case s.Name == "":
		return errors.New("the name is empty")
	case (s.Command == "") == (s.URL == ""):
		return errors.New(`exactly one of "command" and "url" is required`)
	case s.URL != "" && (err != nil || parsedURL.Host == "" || parsedURL.Scheme != "http" && parsedURL.Scheme != "https"):
		return errors.New(`"url" must begin with https:// or http://`)
	case s.Include != nil && len(s.Include) == 0:
		return errors.New(`"includeTools" is empty, and so matches no tool: list a tool, or remove the key`)
	}
	return errors.Join(checkPatterns(s.Include), checkPatterns(s.Exclude))
}

func (s Server) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the MCP server %q: %w", s.Name, redactedURLError{err})
}

// redactedURLError reduces the URL in an HTTP client's error to its scheme and host. Many
// servers take their API key in the path or the query, and a model receives the error.
type redactedURLError struct{ error }

var quotedURLPattern = regexp.MustCompile(`\b((?:Get|Post|Delete) "https?://)(?:[^/"]*@)?([^/?"]*)[^"]*"`)

func (e redactedURLError) Error() string {
	return quotedURLPattern.ReplaceAllString(e.error.Error(), `$1$2"`)
}
func (e redactedURLError) Unwrap() error { return e.error }
