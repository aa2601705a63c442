package pipeline

import (
	"fmt"
	"slices"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline/admission"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// maxBytesPerToken is far above the mean token length of any real prompt.
const maxBytesPerToken = 32

// A Plan is a request that is prepared for an engine.
type Plan struct {
	Prompt []token.Piece
	Tokens []token.ID

	request *llamada.Request
	tools   *toolset.Set
	rules   family.Rules // without MaxCalls, which changes during the turn
}

// Prepare validates a request, compiles its schemas and renders its prompt. It finds every error in a request, except
// a token count past the context length.
func (p *Pipeline) Prepare(request *llamada.Request) (*Plan, error) {
	request, err := p.admitRequest(*request)
	if err != nil {
		return nil, err
	}
	target := toolset.Target{BuildArgumentGrammar: p.buildArgumentGrammar}
	if checker, ok := p.Engine.(engine.GrammarChecker); ok {
		target.IsEnforced = checker.Enforces
	}
	tools, err := p.compiler.Compile(request, target)
	if err != nil {
		return nil, err
	}
	prompt, stage, err := p.renderPrompt(*request)
	if err != nil {
		return nil, err
	}
	if err := checkPromptSize(prompt, p.ContextTokens); err != nil {
		return nil, err
	}
	tokens := p.Tokenizer.EncodeCached(request.CacheScope, prompt)
	if len(tokens) == 0 {
		return nil, llamada.Invalid("messages", "the model's chat template renders these messages as an empty prompt")
	}
	return &Plan{Prompt: prompt, Tokens: tokens, request: request, tools: tools, rules: family.Rules{
		Stage:         stage,
		HasTools:      len(request.Tools) > 0,
		CallableTools: tools.Callable,
		MustCall:      request.Choice.Mode == llamada.ChoiceRequired,
		JSON:          tools.Answer,
		Stop:          request.Stop,
	}}, nil
}

func (p *Pipeline) admitRequest(request llamada.Request) (*llamada.Request, error) {
	messages, err := admission.ConvertToText(request.Messages)
	if err != nil {
		return nil, err
	}
	request.Messages = messages
	capabilities := admission.Capabilities{Name: p.Name, NoTools: p.NoTools, NoJSON: p.NoJSON, VocabularySize: p.Tokenizer.VocabSize()}
	return admission.Admit(request, capabilities)
}

func (p *Pipeline) buildArgumentGrammar(arguments *schema.Schema, lark string) (*grammar.Tree, error) {
	if lark == "" {
		return p.Family.BuildArgumentGrammar(arguments)
	}
	return p.Family.BuildTextGrammar(arguments, lark)
}

// renderPrompt returns the prompt, and the stage at which the output begins.
func (p *Pipeline) renderPrompt(request llamada.Request) ([]token.Piece, family.Stage, error) {
	now := time.Now
	if p.Now != nil {
		now = p.Now
	}
	// The messages describe the deferred tools.
	request.Tools = slices.DeleteFunc(slices.Clone(request.Tools), func(tool llamada.Tool) bool { return tool.Deferred })
	prompt, stage, err := p.Family.Render(&request, now())
	if err != nil || request.Prefill == "" {
		return prompt, stage, err
	}
	return p.Family.AppendPrefill(prompt, stage, request.Prefill), family.InText, nil
}

// checkPromptSize rejects a prompt that is far past contextTokens, which could take many seconds to tokenize.
// A contextTokens of 0 means that the context length is unknown.
func checkPromptSize(prompt []token.Piece, contextTokens int) error {
	byteCount := 0
	for _, piece := range prompt {
		byteCount += len(piece.Text)
	}
	if contextTokens == 0 || byteCount/maxBytesPerToken <= contextTokens {
		return nil
	}
	tokenCount := byteCount / meter.BytesPerToken
	return newOverflowError(tokenCount, contextTokens, fmt.Sprintf("%d bytes, or about %d tokens", byteCount, tokenCount))
}

// newOverflowError uses the words "maximum context length", which clients match to start compaction.
func newOverflowError(promptTokens, contextTokens int, promptSize string) error {
	return &llamada.Error{Kind: llamada.KindOverflow, Field: "messages", Tokens: promptTokens, Context: contextTokens, Message: fmt.Sprintf(
		"This model's maximum context length is %d tokens, but the messages and tools take %s. Shorten them.", contextTokens, promptSize)}
}
