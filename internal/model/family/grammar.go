package family

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

// Rules constrain the remainder of a turn.
type Rules struct {
	Stage Stage

	// HasTools is set if the request declares tools, even if none is callable. The grammar then excludes call markers from text.
	HasTools bool

	CallableTools []CallableTool
	MustCall      bool
	MaxCalls      int

	// JSON is the grammar of the answer text, or nil for free text.
	JSON *grammar.Tree

	// Stop holds the stop strings at which the parser ends the answer text.
	Stop []string
}

// A CallableTool is a tool that may be called.
type CallableTool struct {
	Name        string
	Arguments   *grammar.Tree // from BuildArgumentGrammar
	Description string        // only labels the grammar
}

func (r Rules) findCallable(name string) *CallableTool {
	if i := slices.IndexFunc(r.CallableTools, func(tool CallableTool) bool { return tool.Name == name }); i >= 0 {
		return &r.CallableTools[i]
	}
	return nil
}

// BuildGrammar returns the grammar of every output that rules allow.
func (f *Family) BuildGrammar(rules Rules) *grammar.Tree {
	return f.resolveLayout().buildGrammar(f, rules)
}

// buildCallGrammar matches the name of any callable tool, afterName, and that tool's arguments.
func (r Rules) buildCallGrammar(afterName *grammar.Tree) *grammar.Tree {
	calls, tools := make([]*grammar.Tree, len(r.CallableTools)), make([]*grammar.Tool, len(r.CallableTools))
	for i, tool := range r.CallableTools {
		tools[i] = &grammar.Tool{Name: tool.Name, Description: tool.Description, Arguments: tool.Arguments.Value}
		name := grammar.Literal(tool.Name).WithLabel(grammar.Label{Kind: grammar.LabelName, Tools: tools})
		calls[i] = grammar.Seq(name, afterName, tool.Arguments).WithLabel(grammar.Label{Kind: grammar.LabelCall, Tool: tools[i]})
	}
	return grammar.Alt(calls...)
}

// buildTextThenMarker matches free text followed by marker.
func (f *Family) buildTextThenMarker(marker string) *grammar.Tree {
	if f.hasControlToken(marker) {
		return grammar.Seq(grammar.Text(marker), f.buildMarker(marker))
	}
	return grammar.TextUntil(marker)
}

func (f *Family) buildMarker(marker string) *grammar.Tree {
	var leaves []*grammar.Tree
	for _, piece := range f.splitMarker(marker) {
		if id, _ := f.tokenizer.LookupControl(piece.Text); piece.IsControl {
			leaves = append(leaves, grammar.Token(id))
		} else {
			leaves = append(leaves, grammar.Literal(piece.Text))
		}
	}
	return grammar.Seq(leaves...)
}

func (f *Family) hasControlToken(marker string) bool { return f.encodeMarker(marker) != marker }

// buildTypicalMarker matches marker, and labels it as more likely than its alternatives.
func (f *Family) buildTypicalMarker(marker string) *grammar.Tree {
	return f.buildMarker(marker).WithLabel(grammar.Label{Kind: grammar.LabelTypical})
}

// mustCompileSyntax compiles a regular expression for the variants of a marker, of which models usually write typical.
func mustCompileSyntax(source, typical string) *grammar.Tree {
	return mustCompileRegex(source).WithLabel(grammar.Label{Kind: grammar.LabelTypical, Text: typical})
}

func makeOptional(tree *grammar.Tree) *grammar.Tree { return grammar.Repeat(tree, 0, 1) }
