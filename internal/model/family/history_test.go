package family

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func TestTemplateKeepsLeadingSystemMessage(t *testing.T) {
	directory := tinymodel.Write(t, tinymodel.Options{})
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	tokenizer := testutil.Must(token.Load(readFile))
	prompt, _, _ := renderRequest(t, New(Generic, tokenizer, testutil.Must(template.Load(readFile, tokenizer))), llamada.Request{
		Messages: []llamada.Message{
			{Role: llamada.RoleSystem, Parts: []llamada.Part{textPart("Be brief.")}},
			{Role: llamada.RoleUser, Parts: []llamada.Part{textPart("Hello")}},
		},
	})
	if expected := "<|im_start|>system\nBe brief.<|im_end|>"; !strings.HasPrefix(prompt, expected) {
		t.Errorf("got %q, expected the prefix %q", prompt, expected)
	}
}
