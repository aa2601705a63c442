package toolset

import (
	"errors"
	"fmt"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
)

// Limits on the tools of a request, set well above what agents send.
const (
	MaxTools     = 2048
	MaxNameBytes = 128

	// A typical schema takes about 1,000 steps to compile, and 60 KB once compiled.
	maxCompileSteps  = 20_000_000
	MaxCompiledBytes = 256 << 20
)

// CheckName returns an error if name is not a valid tool name.
func CheckName(name string) error {
	if name == "" {
		return errors.New("a tool needs a name")
	}
	if len(name) > MaxNameBytes {
		return fmt.Errorf("a tool's name may have at most %d characters, not %d", MaxNameBytes, len(name))
	}
	for _, c := range []byte(name) {
		if !family.IsNameByte(c) {
			return fmt.Errorf("the name %q may contain only ASCII letters, digits and _ - . : /", name)
		}
	}
	return nil
}

// CheckCost returns an error if the total cost of compiling a schema and the preceding ones exceeds a limit.
func CheckCost(stepCount, sizeBytes int) error {
	const advice = "send fewer or simpler tools"
	if sizeBytes > MaxCompiledBytes {
		return fmt.Errorf("with those before it, it takes more than %d MB once compiled; %s", MaxCompiledBytes>>20, advice)
	}
	if stepCount > maxCompileSteps {
		return fmt.Errorf("with those before it, it takes more than %d steps to compile; %s", maxCompileSteps, advice)
	}
	return nil
}

// CheckTools returns an error if there are too many tools, a name is invalid or duplicated, or choice cannot be satisfied.
func CheckTools(tools []llamada.Tool, choice llamada.ToolChoice) error {
	if len(tools) > MaxTools {
		return llamada.Invalid("tools", "%d tools are more than the limit of %d", len(tools), MaxTools)
	}
	isDeclared := make(map[string]bool, len(tools))
	for i, tool := range tools {
		err := CheckName(tool.Name)
		if isDeclared[tool.Name] {
			err = fmt.Errorf("two tools are named %q", tool.Name)
		}
		if err != nil {
			return llamada.InvalidAt(llamada.ToolPath(i, "function.name"), "%v", err)
		}
		isDeclared[tool.Name] = true
	}
	if choice.Mode == llamada.ChoiceRequired && len(tools) == 0 {
		return llamada.Invalid("tool_choice", "a call is required, but the request has no tools")
	}
	if choice.Mode == llamada.ChoiceRequired && choice.Allowed != nil && len(choice.Allowed) == 0 {
		return llamada.Invalid("tool_choice", "a call is required, but no tool is allowed")
	}
	for _, name := range choice.Allowed {
		if !isDeclared[name] {
			return llamada.Invalid("tool_choice", "%q is not one of the request's tools", name)
		}
	}
	return nil
}
