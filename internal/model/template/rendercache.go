package template

import (
	"strings"
	"sync/atomic"

	minijinja "github.com/mitsuhiko/minijinja/minijinja-go/v2"
	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
)

// A renderCache holds the latest rendered text of a tool, for later requests with the same tool.
type renderCache struct {
	maxBytes int // the longest text that the tool cache's size accounting covers
	latest   atomic.Pointer[renderedText]
}

type renderedText struct {
	key  any
	text string
}

// renderCached returns the result of render, or the cached text if v is a tool that was last rendered with the same key. key
// is a comparable value that covers every other input of render.
func renderCached(v value.Value, key any, render func() (string, error)) (value.Value, error) {
	tool, _ := v.Raw().(*dict)
	if tool == nil || tool.renderCache == nil {
		text, err := render()
		return value.FromString(text), err
	}
	if last := tool.renderCache.latest.Load(); last != nil && last.key == key {
		return value.FromString(last.text), nil
	}
	text, err := render()
	if err == nil && len(text) <= tool.renderCache.maxBytes {
		tool.renderCache.latest.Store(&renderedText{key, text})
	}
	return value.FromString(text), err
}

// gemmaMacro is the macro with which Gemma 4's templates declare a tool. It runs thousands of instructions and reads only the
// tool. A modified template may also read a variable, so the cache key covers Input.Vars.
const gemmaMacro = "format_function_declaration"

func cacheToolDeclarations(source string) string {
	return strings.ReplaceAll(source, "{{- "+gemmaMacro+"(tool)", "{{- _declare(tool)")
}

func renderDeclaration(s *minijinja.State, args []value.Value, _ map[string]value.Value) (value.Value, error) {
	state, _ := s.Context().Value(renderStateKey{}).(*renderState)
	return renderCached(args[0], state.variablesKey, func() (string, error) {
		text, err := s.CallMacro(gemmaMacro, args[0])
		return text.String(), err
	})
}
