package family

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
)

// Load returns the family called name for a model, or detects it from the model's files if name is empty. readFile must return
// fs.ErrNotExist for a missing file.
func Load(name string, readFile func(name string) ([]byte, error), tokenizer *token.Tokenizer) (*Family, error) {
	candidates := Formats
	if name != "" {
		candidates = slices.DeleteFunc(slices.Clone(Formats), func(f *Format) bool { return f.Name != name })
	}
	if len(candidates) == 0 {
		return nil, fmt.Errorf("unknown family %q: use one of %s, or omit it for automatic detection",
			name, strings.Join(listNames(), ", "))
	}
	chatTemplate, err := template.Load(readFile, tokenizer)
	if err != nil && !errors.Is(err, template.ErrNoTemplate) {
		return nil, err
	}
	format := candidates[len(candidates)-1]
	if i := slices.IndexFunc(candidates, func(f *Format) bool { return f.matchesModel(chatTemplate, tokenizer) }); i >= 0 {
		format = candidates[i]
	}
	if chatTemplate == nil && format.RenderPrompt == nil {
		return nil, err
	}
	return New(format, tokenizer, chatTemplate), nil
}

func (f *Format) matchesModel(chatTemplate *template.Template, tokenizer *token.Tokenizer) bool {
	if chatTemplate != nil {
		return f.matchesTemplate(chatTemplate.Source())
	}
	return len(f.VocabMarkers) > 0 && !slices.ContainsFunc(f.VocabMarkers, func(marker string) bool {
		_, isControl := tokenizer.LookupControl(marker)
		return !isControl
	})
}

func listNames() []string {
	var names []string
	for _, format := range Formats {
		names = append(names, format.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
