package main

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/internal/cli/check"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/serve/config"
)

func TestEncodingsAndLineEndingsParseEqually(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	const tool = `{"type": "function", "function": {"name": "f", "description": "Café"}}`
	const evalCase = `{"messages": [{"role": "user", "content": "Café"}], "tools": [` + tool + `], "ground_truth": []}`
	for original, parse := range map[string]func([]byte) (any, error){
		"[[model]]\nname = 'Café'\nsource = 'a/b'\naliases = ['''\nx\ny''']\n": func([]byte) (any, error) { return config.Load(path) },
		"{\"mcpServers\": { // mine\n\"a\": {\"command\": \"Café\"}}}\n":       func([]byte) (any, error) { return mcptool.ReadFile(path) },
		"[\n" + tool + "\n]\n":            func(data []byte) (any, error) { return check.Read(bytes.NewReader(data)) },
		evalCase + "\n" + evalCase + "\n": func(data []byte) (any, error) { return eval.Load(bytes.NewReader(data)) },
	} {
		parseText := func(text string) (any, error) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			return parse([]byte(text))
		}
		expected, _ := parseText(original)
		crlfText := strings.ReplaceAll(original, "\n", "\r\n")
		utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlfText)
		for _, variant := range []string{
			crlfText, "\ufeff" + crlfText, utf16Text, strings.ReplaceAll(original, "\n", "\r"), original +
				" \t\r\n\n", strings.TrimSpace(original),
		} {
			if actual, err := parseText(variant); err != nil || !reflect.DeepEqual(actual, expected) {
				t.Errorf("%q: got %+v, %v; expected %+v", variant, actual, err, expected)
			}
		}
		if _, err := parseText(strings.ReplaceAll(original, "é", "\xe9")); err == nil || !strings.Contains(err.Error(), "not UTF-8") {
			t.Errorf("%q in Latin-1: got %v, expected an error about UTF-8", original, err)
		}
	}
}
