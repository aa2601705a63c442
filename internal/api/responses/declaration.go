package responses

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// These functions let the linter check a tool outside a request.

// QualifyName returns the model-facing name of a tool in a namespace.
func QualifyName(namespace, name string) string { return qualifyName(namespace, name) }

// ApplyCustomDeclaration sets a tool's schema and grammar from the JSON declaration of a custom tool.
func ApplyCustomDeclaration(tool *llamada.Tool, data []byte) error {
	declaration, err := api.Parse(data)
	if err != nil {
		return err
	}
	applyCustomFormat(tool, declaration.Get("format"))
	return declaration.Err()
}
