package local

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
)

type costFunc = func(tokenCount int) time.Duration

func computeSteepCost(tokenCount int) time.Duration {
	return time.Duration(3+9*tokenCount) * time.Millisecond
}

// newGraphCost simulates a GPU, which is fastest once a pass has had the same size twice before.
func newGraphCost() costFunc {
	var previousCounts [2]int
	return func(tokenCount int) time.Duration {
		duration := 4*time.Millisecond + time.Duration(tokenCount)*50*time.Microsecond
		if previousCounts != [2]int{tokenCount, tokenCount} {
			duration += 3 * time.Millisecond
		}
		previousCounts = [2]int{previousCounts[1], tokenCount}
		return duration
	}
}

type scriptedTurn struct{ prompt, output string }

// runScript runs the exchanges in order on a fake clock, with a model that generates their outputs.
func runScript(t *testing.T, options Options, cost costFunc, exchanges ...scriptedTurn) (duration time.Duration, passCount int) {
	synctest.Test(t, func(t *testing.T) {
		h, start := newHarness(t, 100, options), time.Now()
		h.model.PassDuration = cost
		for _, e := range exchanges {
			request := engine.Request{Prompt: encodeText(e.prompt), Grammar: grammar.Text(), MaxTokens: 900}
			h.model.ComputeLogits = newScriptedModel(len(request.Prompt), encodeText(e.output))
			if actual := decodeTokens(h.mustGenerate(request).Tokens); actual != e.output {
				t.Errorf("got %q, expected %q", actual, e.output)
			}
		}
		duration, passCount = time.Since(start), len(h.model.PassSizes())
	})
	return duration, passCount
}

func TestDraftsSavePassesOnACopy(t *testing.T) {
	const text = "Each job in the queue waits for its turn, and none of them is ever lost or served twice over."
	e := scriptedTurn{"Repeat this: " + text, text}
	_, plainCount := runScript(t, Options{DisableDrafts: true}, computeFlatCost, e)
	if _, draftedCount := runScript(t, Options{}, computeFlatCost, e); draftedCount*3 > plainCount {
		t.Errorf("got %d passes with drafts, expected at most a third of %d", draftedCount, plainCount)
	}
}

func TestDraftsDoNotSlowProse(t *testing.T) {
	// A few words in random order cause many proposals, and few correct ones.
	words := strings.Fields("the a of to and in is that for it with as on be at by this not are or from")
	random := rand.New(rand.NewPCG(1, 1))
	var exchanges []scriptedTurn
	for i := range 3 {
		text := "So"
		for range 150 {
			text += " " + words[random.IntN(len(words))]
		}
		exchanges = append(exchanges, scriptedTurn{fmt.Sprint(i, " Write."), text})
	}
	for name, cost := range map[string]costFunc{"flat": computeFlatCost, "steep": computeSteepCost, "graph": newGraphCost()} {
		plainDuration, _ := runScript(t, Options{DisableDrafts: true}, cost, exchanges...)
		draftedDuration, _ := runScript(t, Options{}, cost, exchanges...)
		if draftedDuration > plainDuration+plainDuration/50 {
			t.Errorf("%s cost: got %v with drafts, expected at most 2%% above %v", name, draftedDuration, plainDuration)
		}
	}
}

func TestCostModelLearnsTheCurveFromNoisySamples(t *testing.T) {
	for name, cost := range map[string]costFunc{"flat": computeFlatCost, "steep": computeSteepCost} {
		random, model := rand.New(rand.NewPCG(1, 1)), newCostModel(1.0/16)
		for i := range 400 {
			tokenCount := 1 + random.IntN(1<<random.IntN(7))
			slowdown := (1 + float64(i/50%2)) * (0.9 + random.Float64()/5)
			model.recordPass(batchShape{tokenCount, 1}, time.Duration(slowdown*float64(cost(tokenCount))))
		}
		for _, tokenCount := range []int{4, 8, 16, 32} {
			actual, expected := model.estimateCost(tokenCount)/model.estimateCost(1), float64(cost(tokenCount))/float64(cost(1))
			if actual < expected*0.8 || actual > expected*1.25 {
				t.Errorf("%s: %d tokens cost %.2f times one, expected %.2f", name, tokenCount, actual, expected)
			}
		}
	}
}
