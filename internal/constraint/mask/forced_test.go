package mask_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/testutil"
)

// checkForced accepts the canonical tokenization of a valid text, and returns how many of its tokens were forced.
func checkForced(t *testing.T, v testVocab, tree *grammar.Tree, text string) (count int) {
	t.Helper()
	ids, m := v.tokenizer.EncodeContinuation(text), v.NewMatcher(tree)
	for i, id := range ids {
		forcedTokens := m.ForcedTokens()
		if len(forcedTokens) > len(ids)-i || !slices.Equal(forcedTokens, ids[i:i+len(forcedTokens)]) {
			t.Fatalf("after %q of %q: forced %v (%q), expected a prefix of %v", v.decode(ids[:i]), text, forcedTokens,
				v.decode(forcedTokens), ids[i:])
		}
		count += min(len(forcedTokens), 1)
		testutil.Must(0, m.Accept(id))
	}
	return count
}

func TestForcedTokensMatchCanonicalTokenization(t *testing.T) {
	v, forcedCount := trainedVocab(), 0
	w := randomWalk{testVocab: v, random: rand.New(rand.NewPCG(1, 11))}
	for _, tree := range []*grammar.Tree{
		buildCallTree("get_weather"),
		buildCallTree("get_weather", "get_the_time", "get"),
		grammar.Seq(grammar.Literal("the answer is:\n\n"),
			grammar.Alt(grammar.Literal(" the end"), grammar.Literal("there"), grammar.Literal("\nno"))),
		grammar.Seq(grammar.Literal("it is  "), testutil.Must(grammar.Regex(`(1|in|  )-(é|è) and then`))),
	} {
		for range 60 * *roundCount {
			if text, isComplete := w.run(t, tree); isComplete {
				forcedCount += checkForced(t, v, tree, text)
			}
		}
	}
	for seed := range uint64(300 * *roundCount) {
		g := schemaGenerator{rand.New(rand.NewPCG(seed, 12))}
		if tree, err := grammar.JSONObject(mustParse(g.generateDocument())); err == nil {
			if text, isComplete := w.run(t, tree); isComplete {
				forcedCount += checkForced(t, v, tree, text)
			}
		}
	}
	if forcedCount < 2000 {
		t.Errorf("%d tokens were forced, expected at least 2000", forcedCount)
	}
}

func TestForcedTokensIncludeControlTokens(t *testing.T) {
	v := trainedVocab()
	tree := grammar.Seq(grammar.Literal("a\n"), grammar.Token(v.getControlToken("<tool_call>")), grammar.Literal("the end"))
	forcedTokens := v.NewMatcher(tree).ForcedTokens()
	if !slices.Equal(forcedTokens, v.tokenizer.Encode(v.tokenizer.Split("a\n<tool_call>the end")...)) {
		t.Errorf("forced %q, expected the entire text", v.decode(forcedTokens))
	}
	if forcedTokens := v.NewMatcher(grammar.Repeat(grammar.Literal("a"), 0, 1)).ForcedTokens(); len(forcedTokens) > 0 {
		t.Errorf("forced %q where the turn may end, expected nothing", v.decode(forcedTokens))
	}
}
