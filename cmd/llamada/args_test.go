package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWrongArgumentCountShowsExample(t *testing.T) {
	for _, args := range [][]string{{"pull"}, {"check", "a", "b"}, {"eval"}, {"render", "request.json"}} {
		_, err := executeCommand(t, newRootCommand(), "", args...)
		if err == nil || !strings.Contains(err.Error(), "\n  llamada "+args[0]+" ") {
			t.Errorf("%q: got %v, expected an error with an example", args, err)
		}
	}
}

func TestModelFlagAcceptsAlias(t *testing.T) {
	path := filepath.Join(t.TempDir(), "llamada.toml")
	if err := os.WriteFile(path, []byte("[[model]]\nsource = 'a/b'\n[[model]]\nsource = 'c/d'\naliases = ['small']"), 0o600); err != nil {
		t.Fatal(err)
	}
	settings, err := (&modelFlags{configPath: path, source: "small"}).loadConfig()
	if err != nil || len(settings.Models) != 1 || settings.Models[0].Source != "c/d" {
		t.Errorf("got %+v, %v; expected only the model c/d", settings, err)
	}
}
