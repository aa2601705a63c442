package family

import (
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// Every output that the token mask allows must parse to parts that satisfy the rules.
func TestRandomWalksSatisfyRules(t *testing.T) {
	for _, format := range Formats {
		t.Run(format.Name, func(t *testing.T) { checkWalks(t, newTinyFamily(format, "")) })
		t.Run(format.Name+" with plain-text markers", func(t *testing.T) { checkWalks(t, newPlainTextFamily(format)) })
	}
}

func checkWalks(t *testing.T, f *Family) {
	// With additional properties, a random walk would almost never generate the required key.
	answer := testutil.Must(schema.Parse([]byte(
		`{"type": "object", "properties": {"side": {"type": "string"}}, "required": ["side"], "additionalProperties": false}`)))
	validators := map[string]*schema.Schema{"": answer}
	for name, source := range schemas {
		validators[name] = testutil.Must(schema.Parse([]byte(source)))
	}
	stages := []Stage{AtAnswer, AtName, InReasoning, BeforeReasoning}
	if f.Reasoning == (Pair{}) {
		stages = stages[:2]
	}
	vocab, allRules, callCount := mask.NewVocab(f.tokenizer, f.EndTokens()), f.newRules(AtAnswer), 0
	const walkCount = 120
	for seed := range uint64(walkCount) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := allRules
		rules.Stage, rules.MustCall, rules.MaxCalls = stages[random.IntN(len(stages))], random.IntN(3) == 0, 1+random.IntN(3)
		rules.CallableTools = rules.CallableTools[random.IntN(len(schemas)-1):][:2]
		if random.IntN(3) == 0 {
			rules.JSON = testutil.Must(grammar.JSON(answer))
		}
		pieces := sampleOutput(t, f, vocab, rules, random)
		parts, err := parseOutput(t, f, rules, pieces, io.EOF)
		calls := llamada.Message{Parts: parts}.Calls()
		if err != nil || len(calls) > rules.MaxCalls || rules.MustCall && len(calls) == 0 {
			t.Fatalf("seed %d: got %+v, %v from %q, expected at most %d calls and, if MustCall (%t), at least one",
				seed, parts, err, joinPieces(pieces), rules.MaxCalls, rules.MustCall)
		}
		for _, part := range parts {
			if part.Kind == llamada.PartCall && rules.findCallable(part.Tool) == nil {
				t.Fatalf("seed %d: got a call of %q, expected a callable tool", seed, part.Tool)
			}
			if part.Kind == llamada.PartCall && slices.Contains(listUnenforcedKeywords(*rules.findCallable(part.Tool)), schema.UniqueKeys) {
				// FormatPythonJSON merges the duplicate keys that this grammar allows, so that the other keywords are validated.
				part.Text = testutil.Must(template.FormatPythonJSON([]byte(part.Text)))
			}
			if part.Kind == llamada.PartCall || part.Kind == llamada.PartText && rules.JSON != nil {
				err = validators[part.Tool].Validate([]byte(part.Text))
			}
			if err != nil || part.Incomplete {
				t.Fatalf("seed %d: got %+v, %v from %q, expected a complete and valid part", seed, part, err, joinPieces(pieces))
			}
		}
		callCount += len(calls)
	}
	if callCount < walkCount/2 {
		t.Errorf("got %d calls from all walks, expected at least %d", callCount, walkCount/2)
	}
}

func joinPieces(pieces []token.Piece) string {
	var text strings.Builder
	for _, piece := range pieces {
		text.WriteString(piece.Text)
	}
	return text.String()
}

// listBiasedSequences returns the token sequences of the markers that end free text, and of values that a raw string can be
// confused with.
func listBiasedSequences(f *Family) (biasedSequences [][]token.ID) {
	texts := []string{strings.TrimSpace(f.Reasoning.Close), f.Trigger, f.Call.Close, `"`, "}", "]", "null", "True", "[1]"}
	switch codec := f.Arguments.(type) {
	case taggedCodec:
		texts = append(texts, codec.Key.Close, codec.Value.Close)
	case gemmaCodec:
		texts = append(texts, codec.Quote, ":")
	}
	for _, text := range texts {
		if text != "" {
			biasedSequences = append(biasedSequences, f.tokenizer.Encode(f.tokenizer.Split(text)...))
		}
	}
	return append(biasedSequences, f.EndTokens()[:1])
}

// sampleOutput samples allowed tokens until the turn ends. It often tries a biased sequence, since uniform sampling would rarely
// terminate.
func sampleOutput(t testing.TB, f *Family, vocab *mask.Vocab, rules Rules, random *rand.Rand) (pieces []token.Piece) {
	matcher, allowed := vocab.NewMatcher(f.BuildGrammar(rules)), vocab.NewBits()
	biasedSequences := listBiasedSequences(f)
	var queued, choices []token.ID
	for range 5000 {
		if err := matcher.ComputeMask(allowed); err != nil {
			t.Fatal(err)
		}
		if len(queued) == 0 && random.IntN(2) == 0 {
			queued = biasedSequences[random.IntN(len(biasedSequences))]
		}
		if len(queued) == 0 || !allowed.Has(queued[0]) {
			choices = choices[:0]
			for id := range token.ID(vocab.Size()) {
				if allowed.Has(id) {
					choices = append(choices, id)
				}
			}
			queued = []token.ID{choices[random.IntN(len(choices))]}
		}
		id := queued[0]
		if vocab.IsEnd(id) {
			return pieces
		}
		if err := matcher.Accept(id); err != nil {
			t.Fatal(err)
		}
		pieces, queued = append(pieces, f.tokenizer.Piece(id)), queued[1:]
	}
	t.Fatalf("got no stop token in 5000 steps, expected one; the output starts with %q", joinPieces(pieces[:300]))
	return nil
}
