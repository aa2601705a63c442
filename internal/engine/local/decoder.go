package local

import (
	"slices"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/local/draft"
	"github.com/llamada/llamada/internal/engine/local/sampling"
	"github.com/llamada/llamada/internal/model/token"
)

const (
	maxDraftTokens           = 64
	minAcceptanceProbability = 0.04 // a draft ends at a step that is less probable
)

// A decoder does all of one sequence's work on its grammar: masks, sampling, forced tokens and drafts.
// That work may be slow, so it never runs on the loop's goroutine.
type decoder struct {
	*Engine
	matcher    *mask.Matcher
	sampler    *sampling.Sampler
	draftState draft.State
	length     int // of the prompt and the output
	maxLength  int

	// The current draft, and the grammar state before each of its steps and after the last.
	draft       []draftStep
	constraints []*sampling.Constraint
}

// A draftStep predicts one choice of the model.
type draftStep struct {
	tokens                []token.ID // the predicted token and those that it forces
	acceptanceProbability float64    // of this step and all before it
	proposals             []draft.Proposal
}

// A stepResult is what a decoder derived from one pass.
type stepResult struct {
	tokens             []token.ID // new output
	acceptedStepCount  int
	acceptedTokenCount int // the leading tokens that the pass computed, as part of the draft
	finishReason       engine.FinishReason
	draft              []draftStep // for the next pass
	err                error
}

func (e *Engine) newDecoder(request engine.Request) *decoder {
	matcher := e.vocab.NewMatcher(request.Grammar)
	return &decoder{
		Engine:     e,
		matcher:    matcher,
		sampler:    sampling.New(request.Sampling, request.Prompt),
		draftState: draft.NewState(e.vocab, request.Prompt, matcher),
		length:     len(request.Prompt),
		maxLength:  len(request.Prompt) + request.MaxTokens,
	}
}

// decodeForcedPrefix returns the output that precedes the model's first choice, and the first draft.
func (d *decoder) decodeForcedPrefix() (result stepResult) {
	d.appendTokens(&result, nil)
	d.proposeDraft(&result)
	return result
}

// precomputeMasks computes the masks of the first rowCount rows, if the sampler will need them. It runs during the pass.
func (d *decoder) precomputeMasks(rowCount int) {
	if !d.sampler.IsGreedy() {
		for _, constraint := range d.constraints[:rowCount] {
			_, _ = constraint.ComputeMask() // Sample gets the error, if the draft is accepted this far
		}
	}
}

// verifyDraft samples from one row after another, for as long as the draft that the next row was computed on
// matches the output. It then proposes the next draft.
func (d *decoder) verifyDraft(rows *logitRows) (result stepResult) {
	for i := range rows.count {
		var id token.ID
		rows.useRow(i, func(logits []float32) { id, result.err = d.sampler.Sample(logits, d.constraints[i], d.length) })
		if result.err != nil {
			return result
		}
		if i < len(d.draft) {
			d.acceptanceModel.Update(d.draft[i].proposals, id)
		}
		if d.vocab.IsEnd(id) {
			result.finishReason = engine.FinishEndOfTurn
			break
		}
		d.appendTokens(&result, []token.ID{id})
		if result.err != nil || i == rows.count-1 || !slices.Equal(result.tokens[result.acceptedTokenCount:], d.draft[i].tokens) {
			break
		}
		result.acceptedStepCount, result.acceptedTokenCount = i+1, len(result.tokens)
	}
	d.proposeDraft(&result)
	return result
}

// appendTokens adds the sampled token, if any, and the tokens that it forces to the output.
func (d *decoder) appendTokens(result *stepResult, sampled []token.ID) {
	tokens, err := jumpForward(d.matcher, sampled, d.maxLength-d.length)
	if err != nil {
		result.err = err
		return
	}
	result.tokens = append(result.tokens, tokens...)
	d.length += len(tokens)
	d.sampler.RecordOutput(tokens)
	d.draftState.Append(tokens, d.matcher)
	switch {
	case d.length == d.maxLength:
		result.finishReason = engine.FinishLength
	case d.matcher.MustEnd():
		result.finishReason = engine.FinishEndOfTurn
	}
}

// proposeDraft sets result.draft, unless the sequence is finished.
func (d *decoder) proposeDraft(result *stepResult) {
	if result.err != nil || result.finishReason != engine.FinishNone {
		return
	}
	d.draft, d.constraints = nil, []*sampling.Constraint{{Vocab: d.vocab, Matcher: d.matcher.Clone()}}
	_ = panics.Catch(d.extendDraft) // an error on a path that is only predicted must not fail the request
	result.draft = d.draft[:len(d.constraints)-1]
}

// extendDraft runs the drafter on copies of the decoder's state.
// The last step has no tokens if no choice of the model follows it, and then only trains the acceptance model.
func (d *decoder) extendDraft() error {
	matcher, state := d.matcher.Clone(), d.draftState
	remainingTokens, probability := d.maxLength-d.length, 1.0
	for tokenCount := 0; tokenCount < d.maxDraftTokens; {
		proposals := state.Propose()
		id, stepProbability := d.acceptanceModel.SelectBest(proposals)
		probability *= stepProbability
		d.draft = append(d.draft, draftStep{acceptanceProbability: probability, proposals: proposals})
		if probability < minAcceptanceProbability || d.vocab.IsEnd(id) {
			break
		}
		tokens, err := jumpForward(matcher, []token.ID{id}, remainingTokens-tokenCount)
		tokenCount += len(tokens)
		if err != nil || tokenCount == remainingTokens || matcher.MustEnd() {
			return err
		}
		d.draft[len(d.draft)-1].tokens = tokens
		d.constraints = append(d.constraints, &sampling.Constraint{Vocab: d.vocab, Matcher: matcher.Clone()})
		state.Append(tokens, matcher)
	}
	return nil
}

// jumpForward advances matcher over sampled and then over the tokens that the grammar forces, up to maxTokens in all,
// and returns them. Both drafts and output come from here, so their forced runs begin and end at the same positions.
func jumpForward(matcher *mask.Matcher, sampled []token.ID, maxTokens int) ([]token.ID, error) {
	var tokens []token.ID
	next := sampled
	if len(next) == 0 {
		next = matcher.ForcedTokens()
	}
	for ; len(next) > 0; next = matcher.ForcedTokens() {
		for _, id := range next {
			if err := matcher.Accept(id); err != nil {
				return nil, err
			}
			tokens = append(tokens, id)
			if len(tokens) == maxTokens {
				return tokens, nil
			}
		}
	}
	return tokens, nil
}
