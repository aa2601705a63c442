package family

import (
	"cmp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// BuildTextGrammar is BuildArgumentGrammar for a tool whose only argument is text that matches the Lark grammar lark.
func (f *Family) BuildTextGrammar(s *schema.Schema, lark string) (*grammar.Tree, error) {
	values, err := grammar.JSONObject(s)
	if err != nil {
		return nil, err
	}
	text, err := grammar.Lark(lark)
	if err != nil {
		return nil, err
	}
	encoded, err := f.Arguments.buildTextGrammar(f, text)
	if err != nil {
		return nil, err
	}
	return values.WithEncoding(encoded, nil, text.Work), nil
}

var jsonTextPrefix = mustCompileSyntax(`\{ ?"`+llamada.TextArgument+`": ?"`, `{"`+llamada.TextArgument+`": "`)

func (jsonCodec) buildTextGrammar(_ *Family, text *grammar.Tree) (*grammar.Tree, error) {
	quoted, err := grammar.EscapeForJSON(text)
	if err != nil {
		return nil, err
	}
	return grammar.Seq(jsonTextPrefix, quoted.WithLabel(grammar.Label{Kind: grammar.LabelEscapedText}), grammar.Literal(`"}`)), nil
}

func (t taggedCodec) buildTextGrammar(f *Family, text *grammar.Tree) (*grammar.Tree, error) {
	return f.buildRawText(t.Key.Open+llamada.TextArgument+t.Key.Close+cmp.Or(t.StringOpen, t.Value.Open), text, t.Value.Close, t.Suffix)
}

func (n gemmaCodec) buildTextGrammar(f *Family, text *grammar.Tree) (*grammar.Tree, error) {
	return f.buildRawText("{"+llamada.TextArgument+":"+n.Quote, text, n.Quote, "}")
}

func (f *Family) buildRawText(opener string, text *grammar.Tree, closer, suffix string) (*grammar.Tree, error) {
	text, err := grammar.ExcludeMarker(text, strings.TrimSpace(closer))
	if err != nil {
		return nil, err
	}
	return grammar.Seq(f.buildMarker(opener), text.WithLabel(grammar.Label{Kind: grammar.LabelRawText}), f.buildMarker(closer+suffix)), nil
}
