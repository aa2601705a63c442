package llamada

import (
	"encoding/json"
	"strings"
)

// A Request asks a Model for one assistant turn.
type Request struct {
	Model    string
	Messages []Message
	Tools    []Tool
	Choice   ToolChoice

	// Prefill is the prefix of the answer's text. The reply contains only the continuation.
	Prefill string

	// JSON, when set, constrains the answer's text to one JSON value (structured output).
	JSON *JSONOutput

	// Effort is the reasoning effort.
	Effort Effort

	// ReasoningTokens, when set, overrides the reasoning token budget derived from Effort.
	ReasoningTokens int

	// TemplateVars is a JSON object of extra variables for the chat template.
	TemplateVars json.RawMessage

	// MaxTokens limits the output, reasoning included. Zero means the
	// remaining context length.
	MaxTokens int

	// Stop lists stop sequences: the answer's text ends before the first match. They do
	// not apply inside reasoning or calls.
	Stop []string

	Sampling Sampling

	// CacheScope isolates callers on a server: requests share cache entries only
	// when their scopes are equal. A client cannot set it.
	CacheScope string

	// Account is the billing account, which is the unit of fair scheduling. It is empty without billing,
	// and a client cannot set it.
	Account string
}

// A Role identifies the author of a Message.
type Role string

// The roles of a conversation. Tool results have RoleTool.
const (
	RoleSystem    Role = "system"
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// A Message is one turn of a conversation. Its JSON encoding is the storage format.
type Message struct {
	Role  Role   `json:"role"`
	Name  string `json:"name,omitzero"` // distinguishes participants with the same role
	Parts []Part `json:"parts"`
}

// Text joins the text of the parts of one kind.
func (m Message) Text(kind PartKind) string {
	texts := make([]string, 0, 4)
	for _, part := range m.Parts {
		if part.Kind == kind {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "") // which copies nothing when there is one
}

// Calls returns the message's complete calls, in order.
func (m Message) Calls() []Part {
	var calls []Part
	for _, part := range m.Parts {
		if part.Kind == PartCall && !part.Incomplete {
			calls = append(calls, part)
		}
	}
	return calls
}

// A PartKind is the content type of a Part.
type PartKind string

// The kinds of Part.
const (
	PartText      PartKind = "text"
	PartReasoning PartKind = "reasoning"
	PartCall      PartKind = "call"
	PartResult    PartKind = "result"
	PartMedia     PartKind = "media"

	// PartListing starts a reply once per RemoteMCP tool. Tool is the MCP server's label, and Text its tool list in JSON.
	PartListing PartKind = "listing"
)

// A Part is one block of a Message.
type Part struct {
	Kind PartKind `json:"kind"`

	// Text is the text, the reasoning, the result, or a call's arguments
	// exactly as generated.
	Text string `json:"text,omitzero"`

	CallID string `json:"call_id,omitzero"` // pairs a call with its result
	Tool   string `json:"tool,omitzero"`    // the name of the called tool

	// Nonce is set by an agent, to distinguish calls that have the same id.
	// Some hosts number their calls from 0 in every turn.
	Nonce string `json:"nonce,omitzero"`

	// Incomplete marks a truncated part. Such a call must not be run.
	Incomplete bool `json:"incomplete,omitzero"`

	// Failed marks a result that reports an error.
	Failed bool `json:"failed,omitzero"`

	// Media is the content of a PartMedia, or the non-text content of a result.
	Media []Media `json:"media,omitzero"`

	// Found names the deferred tools that are loaded into the conversation at this part.
	// It is empty, and not nil, in the result of a search that found none.
	Found []string `json:"found,omitzero"`

	// Value is the typed form of a tool's result, for a consumer in the same process.
	// It is neither shown to the model nor saved.
	Value any `json:"-"`
}

// ResultText returns a part's text for a wire format that cannot represent Failed.
func (p Part) ResultText() string {
	if p.Failed && !strings.HasPrefix(p.Text, "Error") {
		return "Error: " + p.Text
	}
	return p.Text
}

// Media is an image, audio, video or a file. A text-only model receives
// a notice that it was omitted.
type Media struct {
	Kind MediaKind `json:"kind"`
	URL  string    `json:"url"`           // a data: URL, an HTTP URL, or a vendor's file id
	Name string    `json:"name,omitzero"` // a file's name, if it has one
}

// A MediaKind is the content type of Media.
type MediaKind string

// The kinds of Media.
const (
	MediaImage MediaKind = "image"
	MediaAudio MediaKind = "audio"
	MediaVideo MediaKind = "video"
	MediaFile  MediaKind = "file"
)

// A Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string

	// Parameters is the JSON Schema of the arguments. A tool without one takes
	// no arguments.
	Parameters json.RawMessage

	// Declaration is the tool's JSON as a Chat Completions client sent it. Chat
	// templates render the entire object, so its key order is part of
	// the prompt. When it is empty, it is generated from the other fields.
	Declaration json.RawMessage

	// Lark, when set, is the grammar of the tool's only argument, a string
	// named TextArgument.
	Lark string

	// Deferred omits the tool from the prompt until a part lists it in Found.
	Deferred bool

	// Server is set for a tool that the server describes and runs itself.
	Server  ServerTool
	Options *ServerOptions
}

// TextArgument is the argument of a tool that takes free text.
const TextArgument = "input"

// A ToolChoice specifies which calls a turn may or must contain. The zero value lets
// the model answer in text or make any number of calls to any tool.
type ToolChoice struct {
	Mode    ChoiceMode
	Allowed []string // the tools that may be called; nil means all
	Single  bool     // at most one call
}

// OneCall returns the choice that requires exactly one call to a tool.
func OneCall(tool string) ToolChoice {
	return ToolChoice{Mode: ChoiceRequired, Allowed: []string{tool}, Single: true}
}

// A ChoiceMode specifies whether calls are optional, forbidden or required.
type ChoiceMode int

// The modes of a ToolChoice.
const (
	ChoiceAuto ChoiceMode = iota
	ChoiceNone
	ChoiceRequired
)

// JSONOutput configures structured output.
type JSONOutput struct {
	Schema      json.RawMessage // a JSON Schema; when empty, any object is accepted
	Description string          // describes the output's purpose to the model
}

// Effort is a reasoning effort level. The zero value disables reasoning where
// the model allows that.
type Effort string

// The levels of Effort.
const (
	EffortNone    Effort = "none"
	EffortMinimal Effort = "minimal"
	EffortLow     Effort = "low"
	EffortMedium  Effort = "medium"
	EffortHigh    Effort = "high"
)

// Sampling holds the token sampling parameters. A nil field takes the model's default.
type Sampling struct {
	Temperature       *float64
	TopP              *float64
	TopK              *int
	MinP              *float64
	RepetitionPenalty *float64
	PresencePenalty   float64
	FrequencyPenalty  float64
	LogitBias         map[int]float64 // by token id
	Seed              *int64          // the same seed gives the same reply
}
