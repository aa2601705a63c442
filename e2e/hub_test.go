//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/model/hub"
)

func TestCacheIsSharedWithHuggingFaceHub(t *testing.T) {
	const repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
	interpreter, cache := installPython(t, "reference"), t.TempDir()
	readWithLlamada := func(name, offline string) []byte {
		settings := map[string]string{"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": offline}
		source, err := hub.FromEnv(func(name string) string {
			if value, ok := settings[name]; ok {
				return value
			}
			return os.Getenv(name)
		}).Open(t.Context(), repository)
		requireNoError(t, err)
		data, err := source.ReadFile(t.Context(), name)
		requireNoError(t, err)
		return data
	}
	readWithPython := func(name, offline string) []byte {
		return runCommand(t, nil, interpreter, filepath.Join("reference", "cache.py"), cache, repository, name, offline)
	}
	if !bytes.Equal(readWithLlamada("tokenizer.json", "0"), readWithPython("tokenizer.json", "1")) {
		t.Error("huggingface_hub reads different content from the file that llamada downloaded")
	}
	if !bytes.Equal(readWithPython("config.json", "0"), readWithLlamada("config.json", "1")) {
		t.Error("llamada reads different content from the file that huggingface_hub downloaded")
	}
}
