package llamada

import (
	"fmt"
	"time"
)

// An Error is a failure that may be reported to the caller. Each API dialect
// maps the Kind to its own HTTP status and error code.
//
// Message may quote the request, so a server never logs it.
type Error struct {
	Kind    ErrorKind
	Field   string // the invalid request field, under its Chat Completions name
	Message string

	// Path is the structured form of Field for an error created by [InvalidAt], and otherwise zero.
	Path Path

	// For KindOverflow, when known: the token count of the prompt and the model's context length.
	Tokens, Context int

	// For KindRateLimited: the delay before the next attempt.
	RetryAfter time.Duration

	reason string // Message without the field name; set by Invalid
}

func (e *Error) Error() string { return e.Message }

// An ErrorKind is a class of failure.
type ErrorKind string

// The kinds of Error.
const (
	KindInvalid      ErrorKind = "invalid"       // the request is invalid
	KindOverflow     ErrorKind = "overflow"      // the prompt exceeds the context length
	KindTooLarge     ErrorKind = "too_large"     // the body exceeds the size limit
	KindUnknownModel ErrorKind = "unknown_model" // no model has the requested name
	KindNoRoute      ErrorKind = "no_route"      // no route matches the URL path
	KindWrongMethod  ErrorKind = "wrong_method"  // the route does not accept the HTTP method
	KindUnauthorized ErrorKind = "unauthorized"  // the API key is missing or unknown
	KindNoFunds      ErrorKind = "no_funds"      // the balance or the key's spending limit does not cover the request
	KindRateLimited  ErrorKind = "rate_limited"  // the caller exceeded a rate limit
	KindForbidden    ErrorKind = "forbidden"     // the caller is not permitted to use the server
	KindOverloaded   ErrorKind = "overloaded"    // the server is at capacity, and a later retry may succeed
	KindGeneration   ErrorKind = "generation"    // the model produced no valid output
	KindEngine       ErrorKind = "engine"        // the inference engine or the upstream host failed
	KindInternal     ErrorKind = "internal"      // an internal server error
)

// Invalid returns a KindInvalid error for a request field. The message begins with the field's name.
func Invalid(field, format string, args ...any) *Error {
	return (&Error{Kind: KindInvalid, reason: fmt.Sprintf(format, args...)}).WithField(field)
}

// InvalidAt is [Invalid] for a field of one message or one tool.
func InvalidAt(path Path, format string, args ...any) *Error {
	return Invalid("", format, args...).WithPath(path)
}

// WithField returns a copy of e that reports field as the invalid field.
func (e *Error) WithField(field string) *Error {
	result := *e
	result.Field, result.Path = field, Path{}
	if e.reason != "" {
		result.Message = field + ": " + e.reason
	}
	return &result
}

// WithPath returns a copy of e that reports path as the invalid field.
func (e *Error) WithPath(path Path) *Error {
	result := e.WithField(path.String())
	result.Path = path
	return result
}

// A Path identifies a field of one element of [Request.Messages] or [Request.Tools].
type Path struct {
	List   string // ListMessages or ListTools
	Index  int
	Member string // the Chat Completions name, such as "function.name"; empty for the whole element
}

// The values of [Path.List].
const (
	ListMessages = "messages"
	ListTools    = "tools"
)

// MessagePath returns the path of a member of the message at index.
func MessagePath(index int, member string) Path { return Path{ListMessages, index, member} }

// ToolPath returns the path of a member of the tool at index.
func ToolPath(index int, member string) Path { return Path{ListTools, index, member} }

// String formats the path, as in tools[2].function.name.
func (p Path) String() string {
	if p.Member == "" {
		return fmt.Sprintf("%s[%d]", p.List, p.Index)
	}
	return fmt.Sprintf("%s[%d].%s", p.List, p.Index, p.Member)
}
