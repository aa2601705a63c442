// Package family describes the syntax of each model family's reasoning and tool calls. One [Format] yields both the grammar for
// constrained decoding and the parser of the output.
package family

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// A Format is one family's syntax. Unless it has a Layout, the tool calls of a turn have this form:
//
//	Section.Open
//	  Call.Open NAME AfterName ARGUMENTS Call.Close
//	  Separator
//	  Call.Open NAME AfterName ARGUMENTS Call.Close
//	Section.Close
//
// Any marker may be empty. A marker that contains the string of a control token denotes that token, and not the plain text.
type Format struct {
	Name string

	// TemplateMarkers all occur in the source of this family's chat templates.
	TemplateMarkers []string
	// VocabMarkers are all control tokens in this family's models that have no chat template.
	VocabMarkers []string

	Reasoning         Pair
	RequiresReasoning bool // no prompt disables reasoning

	// TextOpen precedes the answer text, in a Layout that marks it.
	TextOpen string

	// Trigger is a prefix of Section.Open + Call.Open. It ends free text and starts the grammar of a call. TriggerPadding is the
	// whitespace that models write before it.
	Trigger, TriggerPadding string

	Section   Pair
	Call      Pair
	AfterName string
	Separator string
	Arguments codec

	// PlainTextMarkers are encoded as text even if the vocabulary has a control token for them.
	PlainTextMarkers []string

	// Layout is set for a family whose turns the markers above cannot describe.
	Layout layout

	// EndMarkers are the stop tokens in addition to those in the model's files.
	EndMarkers []string

	// PrepareMessages converts tools, past calls and results to the form that this family's templates expect. If it is nil, they
	// have the Chat Completions form.
	PrepareMessages func(*Format, *conversation) error

	// RenderPrompt renders the prompt of a model that has no template. Unless PrefersTemplate is set, it also replaces this
	// family's templates, which drop parts of a conversation.
	RenderPrompt    func(*promptBuilder, *conversation)
	PrefersTemplate bool
}

// A Pair holds an opening and a closing marker.
type Pair struct{ Open, Close string }

// A layout is the structure of a complete turn.
type layout interface {
	buildGrammar(*Family, Rules) *grammar.Tree

	// parse parses the turn, and reports whether it was well formed.
	parse(*Parser) bool
}

func (f *Format) resolveLayout() layout {
	if f.Layout == nil {
		return markerLayout{}
	}
	return f.Layout
}

// thinkMarkers are the reasoning markers of most open-weight models.
var thinkMarkers = Pair{Open: "<think>\n", Close: "\n</think>\n\n"}

// Formats lists the formats in detection order. Among the versions of one family, the default is last.
var Formats = []*Format{
	Harmony, DeepSeekV41, DeepSeekV4, DeepSeekR1, Gemma4, Mistral, Llama3, glm45, GLM, Qwen35, Qwen3, Generic,
}

// matchesTemplate reports whether source is a chat template of this family.
func (f *Format) matchesTemplate(source string) bool {
	return len(f.TemplateMarkers) > 0 &&
		!slices.ContainsFunc(f.TemplateMarkers, func(marker string) bool { return !strings.Contains(source, marker) })
}
