// Package hosted runs one model turn on a host: a Chat Completions endpoint that renders the prompt itself. A host receives
// no grammar, so calls and JSON answers are buffered until the turn ends, validated, and requested again if they are invalid.
package hosted

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/pipeline/admission"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// maxAttempts bounds the replies that a host generates for one turn. The operator may pay for each.
const maxAttempts = 3

// A Model is a [llamada.Model] on top of a host.
type Model struct {
	Name string
	Host llamada.Model

	// NoTools removes a request's tools, so that the model answers in text.
	NoTools bool
	// NoJSON rejects requests for JSON output.
	NoJSON bool

	// InvalidCount counts the calls and JSON answers that failed validation.
	InvalidCount atomic.Int64

	limiter  admission.Limiter
	compiler toolset.Compiler
	prefixes prefixIndex
}

// Stream implements [llamada.Model].
func (m *Model) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return emit.NewStream(func(emitter *emit.Emitter) error {
		t := &turn{
			modelName: m.Name,
			emitter:   emitter,
			validator: toolset.Validator{MaxAttempts: maxAttempts, InvalidCount: &m.InvalidCount},
			host:      meteredHost{model: m.Host, meter: meter.FromContext(ctx), prefixes: &m.prefixes},
		}
		release, err := m.limiter.Acquire(ctx, request.Account, func() (_ *toolset.Set, err error) {
			capabilities := admission.Capabilities{Name: m.Name, NoTools: m.NoTools, NoJSON: m.NoJSON, VocabularySize: math.MaxInt32}
			t.request, err = admission.Admit(*request, capabilities)
			if err == nil {
				t.validator.Set, err = m.compiler.Compile(t.request, toolset.Target{BuildArgumentGrammar: buildJSONGrammar})
			}
			return t.validator.Set, err
		})
		if err != nil {
			return err
		}
		defer release()
		return t.run(ctx)
	})
}

// buildJSONGrammar rejects the same schemas as an engine with JSON arguments does. The grammar itself is not used.
func buildJSONGrammar(arguments *schema.Schema, _ string) (*grammar.Tree, error) {
	return grammar.JSONObject(arguments)
}
