package pipeline

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// The reasons to stop reading before the end of the turn.
var (
	errTokenLimit              = errors.New("the token limit is reached")
	errReasoningBudgetExceeded = errors.New("the reasoning budget is exceeded")
)

// A generation feeds an engine's output to one parser. It reads one token at a time, so that where the turn stops does not depend
// on how the engine groups tokens into chunks.
type generation struct {
	*turn
	parser     *family.Parser
	startIndex int   // in the turn's output
	readErr    error // why reading stopped

	nextChunk    func() (engine.Chunk, error, bool)
	abortRequest func()
	chunk        engine.Chunk // the unread part of the latest chunk
}

// runGeneration returns no ending if the turn needs another generation.
func (t *turn) runGeneration(ctx context.Context) (llamada.Ending, error) {
	g := &generation{turn: t, startIndex: len(t.output), abortRequest: func() {}}
	defer func() { g.abortRequest() }()
	if err := g.startRequest(ctx, t.stage); err != nil {
		return "", err
	}
	g.parser = t.Family.NewParser(t.buildRules(t.stage), func() (token.Piece, error) { return g.readPiece(ctx) })
	for event, err := range g.parser.Parts {
		if err != nil {
			t.InvalidCount.Add(1)
			return "", err
		}
		if err := t.handleEvent(event); err != nil {
			return g.handleRejectedPart(event.Part, err)
		}
	}
	return g.handleEnd()
}

func (t *turn) buildRules(stage family.Stage) family.Rules {
	rules := t.plan.rules
	rules.Stage, rules.MaxCalls = stage, t.validator.MaxGrammarCalls()
	return rules
}

// startRequest asks the engine to continue the output from stage, and waits until it accepts.
func (g *generation) startRequest(ctx context.Context, stage family.Stage) error {
	g.requestCount++
	g.nextChunk, g.abortRequest = iter.Pull2(g.Engine.Generate(ctx, engine.Request{
		Prompt:            slices.Concat(g.plan.Tokens, g.output),
		Grammar:           g.getGrammar(g.plan, g.buildRules(stage)),
		IsGrammarOptional: g.isGrammarOptional,
		MaxTokens:         g.maxTokens - len(g.output),
		Sampling:          g.sampling,
		CacheScope:        g.plan.request.CacheScope,
		Account:           g.plan.request.Account,
	}))
	if err := g.fetchChunk(); err != nil || g.isStarted {
		return err
	}
	g.isStarted = true
	return g.emitter.Send(llamada.Event{Kind: llamada.EventStart, Model: g.Name})
}

func (g *generation) fetchChunk() error {
	chunk, err, ok := g.nextChunk()
	if !ok {
		return emit.ErrEngineTruncated
	}
	g.chunk = chunk
	g.recordChunk(chunk, err)
	return err
}

// readPiece is the parser's source.
func (g *generation) readPiece(ctx context.Context) (token.Piece, error) {
	if g.parser.IsInReasoning {
		if len(g.output) >= g.reasoningBudget {
			g.readErr = errReasoningBudgetExceeded
		}
		g.counts.reasoningTokens = len(g.output) + 1
	}
	if g.readErr == nil {
		g.readErr = g.awaitToken(ctx)
	}
	if g.readErr == nil {
		g.readErr = g.reserveToken()
	}
	if g.readErr != nil {
		return token.Piece{}, g.readErr
	}
	id := g.chunk.Tokens[0]
	g.chunk.Tokens, g.output = g.chunk.Tokens[1:], append(g.output, id)
	return g.Tokenizer.Piece(id), nil
}

// awaitToken waits until chunk begins with a token for the parser. It returns io.EOF at the end of the turn.
func (g *generation) awaitToken(ctx context.Context) (err error) {
	for err == nil {
		switch {
		case len(g.chunk.Tokens) > 0:
			if !g.isGrammarOptional || !g.isStrayMarker(g.Tokenizer.Piece(g.chunk.Tokens[0])) {
				return nil
			}
			err = g.restartWithGrammar(ctx)
		case g.chunk.FinishReason == engine.FinishEndOfTurn:
			if !g.isGrammarOptional || !g.parser.IsInReasoning {
				return io.EOF
			}
			err = g.restartWithGrammar(ctx)
		case g.chunk.FinishReason == engine.FinishLength:
			return errTokenLimit
		default:
			err = g.fetchChunk()
		}
	}
	return err
}

// reserveToken holds funds for the next token. Insufficient funds end the turn like the token limit.
func (g *generation) reserveToken() error {
	err := g.reservation.Reserve(len(g.output) + 1)
	if clientError, ok := errors.AsType[*llamada.Error](err); ok && clientError.Kind != llamada.KindOverloaded {
		return errTokenLimit
	}
	return err
}

// handleEnd decides how the turn continues once the parser has consumed its input.
func (g *generation) handleEnd() (llamada.Ending, error) {
	hasCalls, needsJSON := g.validator.CallCount() > 0, g.plan.rules.JSON != nil
	switch {
	case g.parser.IsStopped && needsJSON:
		return llamada.EndLength, nil // the JSON is incomplete
	case g.parser.IsStopped:
		g.stopString = g.parser.StopString
		return llamada.EndStop, nil
	case errors.Is(g.readErr, errTokenLimit):
		return llamada.EndLength, nil
	case errors.Is(g.readErr, errReasoningBudgetExceeded):
		g.truncateOutput(g.parser.Offset())
		g.appendMarker(g.Family.Reasoning.Close)
		g.stage, g.counts.reasoningTokens = family.AtAnswer, len(g.output)
		return "", nil
	case !errors.Is(g.readErr, io.EOF):
		return "", g.readErr
	case !hasCalls && (g.plan.rules.MustCall || needsJSON && !g.hasAnswer):
		return "", errGrammarViolated
	}
	g.counts.hiddenTokens++ // the end-of-turn token
	if hasCalls {
		return llamada.EndCalls, nil
	}
	return llamada.EndTurn, nil
}

// handleRejectedPart decides how the turn continues after an event of part failed with err.
func (g *generation) handleRejectedPart(part llamada.Part, err error) (llamada.Ending, error) {
	invalid, isInvalid := errors.AsType[*validationError](err)
	switch {
	case errors.Is(err, toolset.ErrCallLimit):
		g.truncateOutput(g.parser.PartOffset)
		return llamada.EndLength, nil
	case errors.Is(err, toolset.ErrSecondCall):
		g.truncateOutput(g.parser.PartOffset)
		return llamada.EndCalls, nil
	case !isInvalid:
		return "", err
	}
	g.truncateOutput(g.parser.PartOffset)
	g.sampling, g.stage = deriveRetrySampling(g.sampling), family.AtAnswer
	if part.Kind == llamada.PartCall {
		g.stage = family.AtName
	}
	return g.validator.HandleInvalid(invalid.cause, g.emitter.HasSentPart())
}

// truncateOutput keeps only the first byteCount bytes of this generation's output.
func (g *generation) truncateOutput(byteCount int) {
	for i, id := range g.output[g.startIndex:] {
		text := g.Tokenizer.Piece(id).Text
		if len(text) > byteCount {
			g.output = append(g.output[:g.startIndex+i], g.Tokenizer.EncodeContinuation(text[:byteCount])...)
			return
		}
		byteCount -= len(text)
	}
}
