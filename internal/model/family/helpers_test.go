package family

import (
	"cmp"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// loadVocabularies returns, by family name, the tiny vocabulary with that family's control tokens.
var loadVocabularies = sync.OnceValue(func() map[string]*token.Tokenizer {
	tokenizers := map[string]*token.Tokenizer{}
	for _, name := range listNames() {
		tokenizers[name] = testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: name})))
	}
	return tokenizers
})

// chatML renders all of its input, and matches no family's TemplateMarkers.
const chatML = `{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}` + "\n" +
	`{{ m.reasoning_content }}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endfor %}`

func newTemplateReader(source string) func(string) ([]byte, error) {
	return func(name string) ([]byte, error) {
		switch {
		case name == "tokenizer_config.json":
			return []byte(`{"eos_token": "<|im_end|>"}`), nil
		case source == "":
			return nil, fs.ErrNotExist
		default:
			return []byte(source), nil
		}
	}
}

// newTinyFamily binds format to a vocabulary that has its control tokens. If source is empty, it uses RenderPrompt or else chatML.
func newTinyFamily(format *Format, source string) *Family {
	tokenizer := loadVocabularies()[format.Name]
	if source == "" && format.RenderPrompt != nil {
		return New(format, tokenizer, nil)
	}
	return New(format, tokenizer, testutil.Must(template.Load(newTemplateReader(cmp.Or(source, chatML)), tokenizer)))
}

// newPlainTextFamily binds format to a vocabulary in which its markers are plain text.
func newPlainTextFamily(format *Format) *Family {
	tokenizer := loadVocabularies()[Generic.Name]
	return New(format, tokenizer, testutil.Must(template.Load(newTemplateReader(chatML), tokenizer)))
}

var schemas = map[string]string{
	"save": `{"type": "object", "required": ["text"],
		"properties": {"text": {"type": "string"}, "n": {"type": "number"}, "tags": {"type": "array", "items": {"type": "object"}}}}`,
	"save_page": `{"type": "object", "properties": {"side": {"enum": ["left", "right"]}}, "required": ["side"]}`,
	"ping":      `{"type": "object", "additionalProperties": false}`,
	"unions": `{"properties": {"a": {"type": ["string", "null"]},
		"b": {"anyOf": [{"type": "integer", "maximum": 5}, {"enum": ["7", "None", "{}"]}]},
		"c": {}, "d e": {"type": "boolean"}, "f:g": {"type": ["string", "array"], "items": {"type": "integer"}}}, "required": ["b"]}`,
	"bounds": `{"properties": {"code": {"type": "string", "pattern": "^[a-c<]{2}.?$"},
		"short": {"type": "string", "minLength": 1, "maxLength": 3},
		"pair": {"type": "array", "prefixItems": [{"const": "x"}, {"type": "boolean"}], "items": {"type": "null"},
		"minItems": 1, "maxItems": 3}}, "required": ["code", "short", "pair"]}`,
	"tree": `{"$ref": "#/$defs/node",
		"$defs": {"node": {"type": "object", "properties": {"left": {"$ref": "#/$defs/node"}, "n": {"const": 1}}}}}`,
	"wide": `{"properties": {"a": {"const": 1}, "b": {"const": 1}, "c": {"const": 1}, "d": {"const": 1}, "e": {"const": 1},
		"f": {"const": 1}, "g": {"const": 1}, "h": {"const": "h"}}, "required": ["a", "b"]}`,
	"strict": `{"properties": {"g": {"const": 1}, "b": {"const": 1}, "c": {"const": 1}, "d": {"const": 1}, "e": {"const": 1},
		"f": {"const": 1}, "a": {"const": 1}, "h": {"const": "h"}}, "required": ["a", "b", "c", "d", "e", "f", "g"]}`,
	"open": `{"properties": {"a": {"type": "string"}}, "additionalProperties": {"type": "integer"}}`,
}

func (f *Family) newCallable(name, source string) CallableTool {
	return CallableTool{Name: name, Arguments: testutil.Must(f.BuildArgumentGrammar(testutil.Must(schema.Parse([]byte(source)))))}
}

func (f *Family) newRules(stage Stage) Rules {
	rules := Rules{Stage: stage, HasTools: true, MaxCalls: 4}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		rules.CallableTools = append(rules.CallableTools, f.newCallable(name, schemas[name]))
	}
	return rules
}

func textPart(s string) llamada.Part { return llamada.Part{Kind: llamada.PartText, Text: s} }

func reasoningPart(s string) llamada.Part { return llamada.Part{Kind: llamada.PartReasoning, Text: s} }

func callPart(tool, arguments string) llamada.Part {
	return llamada.Part{Kind: llamada.PartCall, Tool: tool, Text: arguments}
}

func markIncomplete(part llamada.Part) llamada.Part {
	part.Incomplete = true
	return part
}

// parseOutput parses pieces from a source that then returns endErr, and checks the order of the events.
func parseOutput(tb testing.TB, f *Family, rules Rules, pieces []token.Piece, endErr error) ([]llamada.Part, error) {
	tb.Helper()
	parser := f.NewParser(rules, func() (token.Piece, error) {
		if len(pieces) == 0 {
			return token.Piece{}, endErr
		}
		piece := pieces[0]
		pieces = pieces[1:]
		return piece, nil
	})
	var parts []llamada.Part
	var deltas strings.Builder
	isOpen := false
	for event, err := range parser.Parts {
		if err != nil {
			return parts, err
		}
		if isOpen == (event.Kind == llamada.EventOpen) {
			tb.Fatalf("got %+v with an open part: %t, expected open, delta and close events in that order", event, isOpen)
		}
		isOpen = event.Kind != llamada.EventClose
		switch event.Kind {
		case llamada.EventOpen:
			deltas.Reset()
		case llamada.EventDelta:
			if !utf8.ValidString(event.Part.Text) {
				tb.Fatalf("got the delta %q, expected valid UTF-8", event.Part.Text)
			}
			deltas.WriteString(event.Part.Text)
		case llamada.EventClose:
			if deltas.String() != event.Part.Text {
				tb.Fatalf("got deltas that concatenate to %q, expected %q", deltas.String(), event.Part.Text)
			}
			parts = append(parts, event.Part)
		}
	}
	if isOpen {
		tb.Fatal("got no close event for the last part, expected one")
	}
	return parts, nil
}

// listChunkings returns pieces unchanged, then split into single bytes, then split in two at each byte offset.
func listChunkings(pieces []token.Piece) [][]token.Piece {
	chunkings := [][]token.Piece{pieces, nil}
	for i, piece := range pieces {
		if piece.IsControl {
			chunkings[1] = append(chunkings[1], piece)
			continue
		}
		for offset := range len(piece.Text) {
			chunkings[1] = append(chunkings[1], token.Piece{Text: piece.Text[offset : offset+1]})
			chunking := append(pieces[:i:i], token.Piece{Text: piece.Text[:offset]}, token.Piece{Text: piece.Text[offset:]})
			chunkings = append(chunkings, append(chunking, pieces[i+1:]...))
		}
	}
	return chunkings
}

var errTruncated = io.ErrUnexpectedEOF
