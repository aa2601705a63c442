package family

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/model/template"
)

// Llama3 is the format of Llama 3.1, 3.2 and 3.3.
var Llama3 = &Format{
	Name:            "llama3",
	TemplateMarkers: []string{"<|start_header_id|>", "ipython", `"parameters": `},
	Layout:          bareJSONLayout{},
	Arguments:       jsonCodec{},
	EndMarkers:      []string{"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"},
	PrepareMessages: func(f *Format, c *conversation) error {
		// The template accepts one call per message, drops that message's text, and inserts the tools into the first non-system
		// message, which it assumes to be a user message.
		c.Messages = serializeCalls(splitTextFromCalls(c.Messages))
		firstIndex := slices.IndexFunc(c.Messages, func(m template.Message) bool { return m.Role != "system" })
		if len(c.tools) > 0 && firstIndex < 0 {
			c.Messages = append(c.Messages, template.Message{Role: "user"})
		} else if len(c.tools) > 0 && c.Messages[firstIndex].Role != "user" {
			c.Messages = slices.Insert(c.Messages, firstIndex, template.Message{Role: "user"})
		}
		return passToolsToTemplate(f, c)
	},
}

// bareJSONLayout is the layout in which a turn is either text or one call without a marker:
//
//	{"name": "NAME", "parameters": ARGUMENTS}
//
// Output is classified as a call once its second key is complete.
type bareJSONLayout struct{}

const pythonTag = "<|python_tag|>" // may precede a call

var (
	bareCallPrefix = mustCompileRegex(`\s*(<\|python_tag\|>)?\s*\{\s*"name"\s*:\s*"[\w.:/-]+"` +
		`\s*,\s*"(parameters|arguments)"[\s\S]*`).Automaton
	bareText = newRegexNode(dfa.AnyString.Subtract(dfa.NewUnlimitedBudget(), bareCallPrefix))

	bareBeforeName = mustCompileSyntax(`\{(\n {0,4})?"name": ?"`, `{"name": "`)
	bareAfterName  = mustCompileSyntax(`",( |\n {0,4})?"(parameters|arguments)": ?`, `", "parameters": `)
	bareClose      = mustCompileSyntax(`\n?\}`, "}")
)

// ConstrainsCalls reports whether the call grammar constrains all output that the parser classifies as a call. It does not if a
// JSON answer can have the form of a bare call.
func (f *Family) ConstrainsCalls(answersInJSON bool) bool {
	return f.Layout != bareJSONLayout{} || !answersInJSON
}

func (bareJSONLayout) buildGrammar(f *Family, rules Rules) *grammar.Tree {
	nameAndArguments := grammar.Seq(rules.buildCallGrammar(bareAfterName), bareClose)
	call := grammar.Seq(makeOptional(f.buildMarker(pythonTag)), bareBeforeName, nameAndArguments)
	switch {
	case rules.Stage == AtName:
		return nameAndArguments
	case rules.MustCall:
		return call
	case rules.JSON != nil:
		return grammar.Alt(rules.JSON, call)
	case len(rules.CallableTools) > 0:
		return grammar.Alt(bareText, call)
	default:
		return grammar.Text()
	}
}

func (b bareJSONLayout) parse(p *Parser) bool {
	if p.rules.Stage != AtName {
		if !b.isAtCall(p) {
			p.readText("")
			return true
		}
		p.skip(p.family.encodeMarker(pythonTag))
		p.skip(`{"name": "`)
	}
	return p.readLastCall(func() bool { return p.skip(`", "parameters":`) || p.skip(`", "arguments":`) })
}

// isAtCall reports whether the next output starts a call of a callable tool. It consumes only a truncated call opening.
func (bareJSONLayout) isAtCall(p *Parser) bool {
	state := bareCallPrefix.Start
	for offset := 0; len(p.rules.CallableTools) > 0 && state != dfa.Dead && p.fillTo(offset); offset++ {
		if p.lookahead[offset] != controlPrefix[0] {
			state = bareCallPrefix.Step(state, rune(p.lookahead[offset]))
		}
		if bareCallPrefix.Accepts(state) {
			return p.rules.findCallable(strings.Split(p.lookahead[:offset], `"`)[3]) != nil
		}
	}
	if p.isTruncated() && state != dfa.Dead && p.rules.JSON == nil {
		p.consume(len(p.lookahead)) // a truncated call opening is not text
	}
	return false
}
