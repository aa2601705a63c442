package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for name, expected := range generateFiles() {
		actual, err := os.ReadFile(filepath.Join("..", name))
		if err != nil {
			t.Fatal(err)
		}
		if strings.ReplaceAll(string(actual), "\r\n", "\n") != expected {
			t.Errorf("%s is out of date: run go generate ./internal/engine/backend/cpu/kernel", name)
		}
	}
}
