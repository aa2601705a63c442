package mask_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

const weatherSchema = `{"properties":{"location":{"type":"string"},"unit":{"enum":["celsius","fahrenheit"]},` +
	`"days":{"type":"integer"}},"required":["location","days"]}`

func buildCallTree(names ...string) *grammar.Tree {
	var tools []*grammar.Tree
	for _, name := range names {
		tools = append(tools, grammar.Seq(grammar.Literal(name+`", "arguments": `), compileArguments(weatherSchema)))
	}
	return grammar.Seq(grammar.Literal(`{"name": "`), grammar.Alt(tools...), grammar.Literal("}"))
}

func buildTextOrCalls() *grammar.Tree {
	call := buildCallTree("get_weather", "get_time")
	return grammar.Alt(grammar.Text("<tool_call>"), grammar.Seq(grammar.TextUntil("<tool_call>"),
		grammar.Literal("["), call, grammar.Repeat(grammar.Seq(grammar.Literal(", "), call), 0, 1), grammar.Literal("]")))
}

func buildMarkedCalls(v testVocab) *grammar.Tree {
	call := grammar.Seq(grammar.Token(v.getControlToken("<tool_call>")), grammar.Literal("\n"), buildCallTree("get_weather"),
		grammar.Token(v.getControlToken("</tool_call>")))
	return grammar.Seq(grammar.Text(), grammar.Repeat(call, 0, 2))
}

const arithmeticGrammar = `
// Left-recursive and ambiguous.
?start: sum
sum: sum ("+" | "-") sum -> add
   | "(" sum ")"
   | NUMBER | call
call: NAME "(" [sum ("," sum)~0..2] ")"
NAME: ("a".."c")+ "_"i?
%import common.NUMBER
%ignore " "
`

func TestMasksEqualTheTokenByTokenCheck(t *testing.T) {
	v := boundaryVocab()
	for i, tree := range []*grammar.Tree{
		buildTextOrCalls(),
		grammar.Seq(grammar.Literal("<tool"), buildTextOrCalls()),
		grammar.Seq(grammar.TextUntil("ab"), buildCallTree("get_weather", "get_time")),
		buildMarkedCalls(v),
		grammar.Seq(testutil.Must(grammar.Regex(`[^\s<]`)), grammar.Text("a", "日本")),
		grammar.Repeat(grammar.Alt(testutil.Must(grammar.Regex(`[a-z]{0,3}`)), grammar.Literal("é"), grammar.Token('1')), 2, 6),
		grammar.Repeat(grammar.Seq(compileJSON(`{"type":["number","string"],"maxLength":3}`), grammar.Literal(",")), 1, -1),
		grammar.Seq(compileJSON(`{"type":"integer"}`), compileJSON(`{"enum":[1,12,"a"]}`), grammar.Text()),
		testutil.Must(grammar.Lark(arithmeticGrammar)),
	} {
		w := randomWalk{v, rand.New(rand.NewPCG(uint64(i), 9)), true}
		for range 6 * *roundCount {
			w.run(t, tree)
		}
	}
}

func TestTextEndsAtTheFirstMarker(t *testing.T) {
	const call = `{"name": "get_time", "arguments": {"days": 1, "location": "x"}}`
	checkLanguage(t, buildTextOrCalls(),
		stringList{"", "a <tool_cal> é", "<<tool_call>[" + call + "]", "<tool_call>[" + call + ", " + call + "]"},
		stringList{"<tool_call>", "<tool_call> <tool_call>[" + call + "]", "\xff", "\xc3",
			"<tool_call>[" + call + ", " + call + ", " + call + "]"})
	checkLanguage(t, grammar.Text("aab", "abc"), stringList{"abab", "aa"}, stringList{"aaab", "xabcx"})
}

func TestControlTokensRequireATokenNode(t *testing.T) {
	v := boundaryVocab()
	m, open := v.NewMatcher(buildMarkedCalls(v)), v.getControlToken("<tool_call>")
	if !m.Allows(open) || !m.Allows(v.endToken) || m.Allows(v.getControlToken("<think>")) || m.Allows(-1) || m.Allows(token.ID(v.Size())) {
		t.Fatal("free text allows the wrong control tokens, expected only <tool_call> and the end token")
	}
	previousMatcher := m.Clone()
	testutil.Must(0, m.Accept(open))
	if err := m.Accept(v.endToken); !errors.Is(err, mask.ErrTokenRejected) || !m.Allows('\n') || m.Allows('x') {
		t.Errorf("an end token inside a call: got %v, expected %v and an unchanged matcher", err, mask.ErrTokenRejected)
	}
	if !previousMatcher.Allows('x') || previousMatcher.Accept(v.endToken) != nil || !previousMatcher.MustEnd() {
		t.Error("the clone has advanced or continues after the end token, expected neither")
	}
}

func TestEmptyLanguageBranchIsRejected(t *testing.T) {
	tree := grammar.Alt(grammar.Seq(grammar.Literal("a"), grammar.Alt()), grammar.Literal("b"))
	if m := boundaryVocab().NewMatcher(tree); m.Allows('a') || !m.Allows('b') {
		t.Errorf("got a: %t and b: %t, expected only b to be allowed", m.Allows('a'), m.Allows('b'))
	}
}

func TestRegexAgreesWithGo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 10))
	var generateRegex func(depth int) string
	generateRegex = func(depth int) string {
		if depth == 0 {
			return chooseOption(schemaGenerator{random}, "a", "b", "é", "[ab]", "[^a]", `\w`, " ", `\b`, "(?i:A)", "$", "^")
		}
		form := chooseOption(schemaGenerator{random}, "%s%s", "%s%s", "(%s|%s)", "(%s)*%s", "(%s){1,2}(%s)?")
		return fmt.Sprintf(form, generateRegex(depth-1), generateRegex(random.IntN(depth)))
	}
	for range 400 * *roundCount {
		source := generateRegex(3)
		tree, err := grammar.Regex(source)
		reference := regexp.MustCompile(`^(?:` + source + `)$`)
		for range 30 {
			text := ""
			for range random.IntN(5) {
				text += chooseOption(schemaGenerator{random}, "a", "a", "b", "é", " ", "A")
			}
			if expected := reference.MatchString(text); expected != (err == nil && isAccepted(tree, text)) {
				t.Fatalf("/%s/ on %q: got %t (%v), expected %t", source, text, !expected, err, expected)
			}
		}
	}
}

func TestLarkGrammarsMatchTheirLanguages(t *testing.T) {
	checkLanguage(t, testutil.Must(grammar.Lark(arithmeticGrammar)),
		stringList{"1", " 1 + 2.5e3 - (3) ", "ab_(1, c(), 2)", strings.Repeat("1+", 200) + "1"},
		stringList{"", "1 +", "1 2", "d()", "a(1,2,3,4)", "(1"})
	checkLanguage(t, testutil.Must(grammar.Lark("start: a\na: e b \"x\" | \"y\"\nb: a\ne: | e e")), stringList{"y", "yxx"},
		stringList{"x", "yy"})
	checkLanguage(t, testutil.Must(grammar.Lark(`start: "SELECT"i /\s[a-z\/]+/ ("\n" | "\""){1,2}`)), stringList{"select a/b\n\""},
		stringList{"select a"})
}

func TestAmbiguousGrammarStaysWithinBudget(t *testing.T) {
	v := newTestVocab(stringList{strings.Repeat("a", 32)})
	m := v.matchPrefix(testutil.Must(grammar.Lark("start: start start | \"a\" | \"aa\"")), strings.Repeat("a", 40))
	set := v.NewBits()
	if err := m.ComputeMask(set); err != nil || !set.Has('a') || set.Has('b') {
		t.Errorf("got the mask %q and %v, expected one with a and without b", v.decode(listTokens(set)), err)
	}
}

func TestWorkPastTheBudgetIsAnError(t *testing.T) {
	v := boundaryVocab()
	for _, source := range (stringList{
		`start: start start | "a" | "aa"`, // cubic in the token length, and one token has 300 bytes
		`start: ((("a"?)~1000)~1000)~1000`,
	}) {
		if err := v.NewMatcher(testutil.Must(grammar.Lark(source))).ComputeMask(v.NewBits()); !errors.Is(err, mask.ErrTooComplex) {
			t.Errorf("%s: got %v, expected %v", source, err, mask.ErrTooComplex)
		}
	}
}

func FuzzLark(f *testing.F) {
	f.Add(arithmeticGrammar)
	f.Add("start: (A | /b+/i)* [x]\nx: x? \"c\"~2\nA.2: \"a\" WS\n%import common (WS, INT)")
	f.Fuzz(func(t *testing.T, source string) {
		if tree, err := grammar.Lark(source); err == nil {
			randomWalk{testVocab: trainedVocab(), random: rand.New(rand.NewPCG(1, 1))}.run(t, tree)
		}
	})
}

func TestClonesAreSafeForConcurrentUse(t *testing.T) {
	v := boundaryVocab()
	start := v.NewMatcher(grammar.Seq(compileJSON(`{"items":{"pattern":"^a.*b$"}}`), buildTextOrCalls()))
	masks := make([]mask.Bits, 4)
	var group sync.WaitGroup
	for i := range masks {
		m := start.Clone()
		masks[i] = v.NewBits()
		group.Go(func() {
			for _, b := range []byte(`["axb"]hi <tool_call>[{"name": "get_time", "arguments": {"`) {
				if err := errors.Join(m.Accept(token.ID(b)), m.ComputeMask(masks[i])); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if slices.ContainsFunc(masks, func(b mask.Bits) bool { return !slices.Equal(b, masks[0]) || !b.Has('l') }) {
		t.Error("the clones' masks differ or lack l, expected equal masks with l")
	}
}
