package family

import (
	"errors"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/testutil"
)

func TestLoad(t *testing.T) {
	const harmonyTemplate = "{# <|start|> <|channel|> functions. #}"
	for _, c := range []struct {
		name, vocabulary, source string
		expected                 *Format
		prompt                   string // the expected prefix
	}{
		{vocabulary: "deepseek-v4", expected: DeepSeekV4, prompt: deepSeekBOS},
		{vocabulary: "deepseek-v4.1", expected: DeepSeekV41, prompt: deepSeekBOS},
		{vocabulary: "mistral", expected: Mistral, prompt: "<s>[MODEL_SETTINGS]"},
		{vocabulary: "mistral", source: "{# [TOOL_CALLS] [ARGS] #}mine", expected: Mistral, prompt: "mine"},
		{vocabulary: "harmony", source: harmonyTemplate, expected: Harmony, prompt: "<|start|>system"},
		{vocabulary: "harmony", source: "mine", expected: Generic, prompt: "mine"},
		{name: "harmony", vocabulary: "harmony", source: "mine", expected: Harmony, prompt: "mine"},
		{name: "glm", vocabulary: "glm", source: "mine", expected: GLM, prompt: "mine"},
		{name: "glm", vocabulary: "glm", source: strings.Join(glm45.TemplateMarkers, ""), expected: glm45},
	} {
		f := testutil.Must(Load(c.name, newTemplateReader(c.source), loadVocabularies()[c.vocabulary]))
		prompt, _, _ := renderRequest(t, f, llamada.Request{Messages: buildRequestWithText("x").Messages[1:2]})
		if f.Format != c.expected || !strings.HasPrefix(prompt, c.prompt) {
			t.Errorf("%q on %s with %q: got %s and %q, expected %s and the prefix %q",
				c.name, c.vocabulary, c.source, f.Name, prompt, c.expected.Name, c.prompt)
		}
	}
	if _, err := Load("", newTemplateReader(""), loadVocabularies()["qwen3"]); !errors.Is(err, template.ErrNoTemplate) {
		t.Errorf("base model: got %v, expected %v", err, template.ErrNoTemplate)
	}
	_, err := Load("gpt", newTemplateReader("mine"), loadVocabularies()["qwen3"])
	if err == nil || !strings.Contains(err.Error(), "glm, harmony") {
		t.Errorf("unknown name: got %v, expected an error that lists the families", err)
	}
}
