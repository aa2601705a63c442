package mask_test

import (
	"encoding/json/v2"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A testVocab is a small trained vocabulary, in which the IDs below 256 are the bytes.
type testVocab struct {
	*mask.Vocab
	tokenizer *token.Tokenizer
	endToken  token.ID
}

// boundaryTokens cross the boundaries that the fast paths must handle.
var boundaryTokens = []string{
	`a"`, `b":`, `a":1,"a"`, `a","a"`, `a","`, `x",`, `x"}`, `x"]`, `é"`, `\""`, `\n",`, `\\`, `\n`, `\u`, `\u00`, `\u0061`, `\/`,
	`\ud83c`, `\udf0a`, `a\`, `a\nb`, `":"`, `":1`, `":[`, `","`, `"},{"`, `"a"`, `""`, `{"a":`, `{}`, `[]`, `[[`, `]]`, `}}`, `}]`,
	`1,`, `0}`, `1]`, `12`, `100`, `1.5`, `e-`, `-1`, `true,`, `null}`, `ue]`, "é", "éa", "aé", "日本", "🌊", "\u00a0", "a\u2028",
	"\r\n", ",\n  ", "\n}", "\t\t", `ab`, `abc`, `aaaa`, `AbC`, `a-b`, `a.b@c`, `<tool`, `_call>`, `>[{"`, `x<tool_call>[`, `}</`,
	strings.Repeat("a", 300),
}

var (
	// trainedVocab has only the tokens that its tokenizer learned, so EncodeContinuation behaves like a real BPE.
	trainedVocab  = sync.OnceValue(func() testVocab { return newTestVocab(nil) })
	boundaryVocab = sync.OnceValue(func() testVocab { return newTestVocab(boundaryTokens) })
)

// encodeByteLevel encodes text in the alphabet of byte-level BPE vocabularies.
func encodeByteLevel(text string) string {
	var letters [256]rune
	next := rune(256)
	for b := range rune(256) {
		letters[b] = b
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			letters[b] = next
			next++
		}
	}
	var out []rune
	for _, b := range []byte(text) {
		out = append(out, letters[b])
	}
	return string(out)
}

func newTestVocab(extraTokens []string) testVocab {
	data := tinymodel.TokenizerJSON(tinymodel.Options{Markers: true})
	size := testutil.Must(token.Parse(data)).VocabSize()
	var file map[string]any
	testutil.Must(0, json.Unmarshal(data, &file))
	model, _ := file["model"].(map[string]any)
	ids, _ := model["vocab"].(map[string]any)
	for _, text := range extraTokens {
		// Each token is also added without its first byte, and without its last.
		for _, piece := range []string{text, text[1:], text[:len(text)-1]} {
			if _, cached := ids[encodeByteLevel(piece)]; !cached && piece != "" {
				ids[encodeByteLevel(piece)] = size
				size++
			}
		}
	}
	tok := testutil.Must(token.Parse(testutil.Must(json.Marshal(file))))
	end, _ := tok.LookupControl("<|im_end|>")
	return testVocab{mask.NewVocab(tok, []token.ID{end}), tok, end}
}

func (v testVocab) getControlToken(marker string) token.ID {
	id, _ := v.tokenizer.LookupControl(marker)
	return id
}

func (v testVocab) decode(ids []token.ID) string {
	var out strings.Builder
	for _, id := range ids {
		out.WriteString(v.tokenizer.Piece(id).Text)
	}
	return out.String()
}

// matchPrefix returns a matcher that has accepted text byte by byte, or nil if it rejects text.
func (v testVocab) matchPrefix(tree *grammar.Tree, text string) *mask.Matcher {
	m := v.NewMatcher(tree)
	for _, b := range []byte(text) {
		if m.Accept(token.ID(b)) != nil {
			return nil
		}
	}
	return m
}

func isAccepted(tree *grammar.Tree, text string) bool {
	m := boundaryVocab().matchPrefix(tree, text)
	return m != nil && m.Allows(boundaryVocab().endToken)
}

func checkLanguage(t *testing.T, tree *grammar.Tree, accepted, rejected []string) {
	t.Helper()
	for _, text := range accepted {
		if !isAccepted(tree, text) {
			t.Errorf("%q is rejected, expected it to be accepted", text)
		}
	}
	for _, text := range rejected {
		if isAccepted(tree, text) {
			t.Errorf("%q is accepted, expected it to be rejected", text)
		}
	}
}

func mustParse(source []byte) *schema.Schema { return testutil.Must(schema.Parse(source)) }

func compileJSON(source string) *grammar.Tree {
	return testutil.Must(grammar.JSON(mustParse([]byte(source))))
}

func compileArguments(source string) *grammar.Tree {
	return testutil.Must(grammar.JSONObject(mustParse([]byte(source))))
}

func listTokens(set mask.Bits) (ids []token.ID) {
	for i, word := range set {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, token.ID(i*64+bits.TrailingZeros64(word)))
		}
	}
	return ids
}

// A randomWalk generates random output under the mask.
type randomWalk struct {
	testVocab
	random             *rand.Rand
	comparesWithAllows bool // check every mask against Allows
}

const maxWalkTokens = 400

// run returns the output, and whether it ended within maxWalkTokens. It fails the test at a dead end.
func (w randomWalk) run(t *testing.T, tree *grammar.Tree) (string, bool) {
	t.Helper()
	m, set := w.NewMatcher(tree), w.NewBits()
	var outputTokens []token.ID
	for step := range maxWalkTokens {
		if err := m.ComputeMask(set); err != nil {
			t.Fatalf("after %q: got %v, expected a mask", w.decode(outputTokens), err)
		}
		for id := token.ID(0); w.comparesWithAllows && int(id) < w.Size(); id++ {
			if set.Has(id) != m.Allows(id) {
				t.Fatalf("after %q the mask has %q: %t, expected the result of Allows", w.decode(outputTokens), w.tokenizer.Piece(id).Text,
					set.Has(id))
			}
		}
		allowed := listTokens(set)
		if len(allowed) == 0 {
			t.Fatalf("after %q the mask is empty, expected a token", w.decode(outputTokens))
		}
		if m.MustEnd() != (len(allowed) == 1 && allowed[0] == w.endToken) {
			t.Fatalf("after %q MustEnd is %t, expected the opposite for a mask of %d tokens", w.decode(outputTokens), m.MustEnd(),
				len(allowed))
		}
		id := w.sampleToken(set, allowed, step)
		if step%3 == 0 || step > 40 {
			if draftTokens := w.checkDrafts(t, m, outputTokens); len(draftTokens) > 0 && w.random.IntN(60) < step {
				id = draftTokens[0]
			}
		}
		if id == w.endToken {
			return w.decode(outputTokens), true
		}
		if err := m.Accept(id); err != nil {
			t.Fatalf("after %q, accepting %q: got %v, expected no error", w.decode(outputTokens), w.tokenizer.Piece(id).Text, err)
		}
		outputTokens = append(outputTokens, id)
	}
	return w.decode(outputTokens), false
}

// checkDrafts fails the test if the forced tokens or a path are not valid, and returns the start of the path
// that closes the most containers before its first comma, which leads the walk to an end.
func (w randomWalk) checkDrafts(t *testing.T, m *mask.Matcher, outputTokens []token.ID) []token.ID {
	t.Helper()
	var draftTokens []token.ID
	maxCommaIndex := -1
	for _, path := range m.ListPaths(rankRequiredFirst) {
		text, _, hasControl := strings.Cut(path.Text, string([]byte{mask.ControlByte}))
		pathTokens := w.tokenizer.EncodeContinuation(text)
		if hasControl {
			pathTokens = append(pathTokens, path.ControlToken)
		}
		w.checkAccepted(t, m, outputTokens, pathTokens)
		if commaIndex := strings.IndexByte(fmt.Sprintf("%-64s,", text), ','); commaIndex > maxCommaIndex {
			draftTokens, maxCommaIndex = pathTokens, commaIndex
		}
	}
	w.checkAccepted(t, m, outputTokens, m.ForcedTokens())
	return draftTokens[:min(len(draftTokens), 4)]
}

func (w randomWalk) checkAccepted(t *testing.T, m *mask.Matcher, outputTokens, draft []token.ID) {
	t.Helper()
	clone := m.Clone()
	for _, id := range draft {
		if id == w.endToken || clone.Accept(id) != nil {
			t.Fatalf("after %q the draft %q is rejected, expected it to be accepted", w.decode(outputTokens), w.decode(draft))
		}
	}
}

// sampleToken increasingly prefers closing tokens as step grows.
func (w randomWalk) sampleToken(set mask.Bits, allowed []token.ID, step int) token.ID {
	if w.random.IntN(40) < 8+step/2 && w.random.IntN(8) > 0 {
		for _, id := range []token.ID{w.endToken, '"', '}', ']', ',', '@', ':'} {
			if set.Has(id) && w.random.IntN(6) > 0 {
				return id
			}
		}
	}
	if commonToken := token.ID("ab1"[w.random.IntN(3)]); set.Has(commonToken) && w.random.IntN(3) == 0 {
		return commonToken
	}
	return allowed[w.random.IntN(len(allowed))]
}
