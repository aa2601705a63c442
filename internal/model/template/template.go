// Package template renders a model's chat template as apply_chat_template in transformers does, and prevents client text from
// becoming control tokens.
//
// The Jinja engine is minijinja. Chat templates depend on Python semantics that minijinja lacks, so the source is rewritten to call
// helper functions that implement them.
package template

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	minijinja "github.com/mitsuhiko/minijinja/minijinja-go/v2"
	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/model/token"
)

// A Template turns conversations into prompts. It is safe for concurrent use.
type Template struct {
	// Both are compiled from the same source unless the model has a tool_use template.
	withoutTools, withTools *minijinja.Template

	source        string
	specialTokens map[string]string // special token strings by variable name, such as bos_token
	tokenizer     *token.Tokenizer
	sanitizer     *sanitizer

	toolCache ttlcache.Cache[ttlcache.Key, value.Value]
}

// A RaisedError is the error that a template raises with raise_exception. Message comes from the template and may quote the request.
type RaisedError struct{ Message string }

func (r *RaisedError) Error() string { return r.Message }

// ErrNoTemplate is the error that Load returns for a model without a chat template.
var ErrNoTemplate = errors.New("the model has no chat template in chat_template.jinja or tokenizer_config.json; " +
	"if it is a base model, try its Instruct version")

// Load reads a model's template from chat_template.jinja, or from tokenizer_config.json if that file does not exist. readFile must
// return fs.ErrNotExist for a missing file.
func Load(readFile func(name string) ([]byte, error), tokenizer *token.Tokenizer) (*Template, error) {
	config, err := loadTokenizerConfig(readFile, tokenizer)
	if err != nil {
		return nil, err
	}
	withoutTools, withTools := config.selectSources()
	switch file, err := readFile("chat_template.jinja"); {
	case err == nil:
		withoutTools, withTools = string(file), string(file)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	if withoutTools == "" {
		return nil, ErrNoTemplate
	}

	t := &Template{source: withTools, specialTokens: config.specialTokens, tokenizer: tokenizer}
	t.sanitizer = newSanitizer(tokenizer, withoutTools+withTools)
	t.withoutTools, err = compileSource(withoutTools)
	if err != nil {
		return nil, err
	}
	t.withTools, err = compileSource(withTools)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func compileSource(source string) (compiled *minijinja.Template, err error) {
	defer recoverInto(&err)
	compiled, err = newEnvironment().TemplateFromNamedString("chat_template", rewriteSource(cacheToolDeclarations(addLoopBreaks(source))))
	if err != nil {
		return nil, fmt.Errorf("the chat template does not compile: %w", err)
	}
	return compiled, nil
}

// recoverInto converts a panic to an error in *err. It omits the panic value, which might quote a prompt.
func recoverInto(err *error) {
	if recover() != nil {
		*err = errors.New("the template engine panicked on the chat template")
	}
}

// Source returns the source of the template for requests with tools.
func (t *Template) Source() string { return t.source }

// EOS returns the model's eos_token string, or "".
func (t *Template) EOS() string { return t.specialTokens["eos_token"] }

// Render returns the prompt for the next assistant turn. Only markers that the template itself writes become control pieces.
func (t *Template) Render(in Input) (pieces []token.Piece, err error) {
	defer recoverInto(&err)
	variables, err := t.buildVariables(in)
	if err != nil {
		return nil, err
	}
	compiled := t.withoutTools
	if len(in.Tools) > 0 {
		compiled = t.withTools
	}
	state := &renderState{now: in.Now, appendBuffers: map[string]*appendBuffer{}}
	for _, vars := range in.Vars {
		state.variablesKey = state.variablesKey.WithBytes(vars)
	}
	text, err := compiled.RenderCtx(context.WithValue(context.Background(), renderStateKey{}, state), value.FromMap(variables))
	if state.raisedError != nil {
		return nil, state.raisedError
	}
	if engineErr, ok := errors.AsType[*minijinja.Error](err); ok && engineErr.Kind == minijinja.ErrOutOfFuel {
		return nil, fmt.Errorf("rendering exceeds the limit of %d steps; send fewer messages or tools", maxSteps)
	}
	if err != nil {
		// The rest of a minijinja message may quote a value from the request.
		cause, _, _ := strings.Cut(err.Error(), `"`)
		return nil, errors.New("the chat template failed: " + cause)
	}
	pieces = t.tokenizer.Split(text)
	for i := range pieces {
		pieces[i].Text = removeSentinels(pieces[i].Text)
	}
	return pieces, nil
}
