package registry

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/engine/backend/llamacpp"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/ggufmodel"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func TestMissingLibllamaIsExplained(t *testing.T) {
	t.Setenv(llamacpp.DirectoryVariable, t.TempDir())
	t.Setenv("PATH", t.TempDir())
	path := ggufmodel.Write(t, ggufmodel.TinyQwen3, tinymodel.Options{})
	for _, isEngineDefault := range []bool{true, false} {
		log := slog.New(slog.DiscardHandler)
		models := &Registry{Loader: Loader{Progress: t.Output()}, Server: server.New(log), Log: log}
		modelConfig := config.Model{Name: "m", Source: path, Engine: config.Libllama, IsEngineDefault: isEngineDefault}
		err := models.Apply(t.Context(), &config.Config{Models: []config.Model{modelConfig}})
		if !errors.Is(err, llamacpp.ErrIncompatible) || strings.Contains(err.Error(), "llama-server is not") != isEngineDefault {
			t.Errorf("got %v, expected %v, and a fallback to llama-server to be %t", err, llamacpp.ErrIncompatible, isEngineDefault)
		}
	}
}

func TestDefinitionDescribesGGUFWeights(t *testing.T) {
	path := ggufmodel.Write(t, ggufmodel.TinyGPTOSS, tinymodel.Options{})
	modelConfig := config.Model{Name: filepath.Base(path), Source: path}
	actual := testutil.Must(Loader{Progress: t.Output()}.ReadDefinition(t.Context(), modelConfig)).ggufWeights
	fileBytes := testutil.Must(os.Stat(path)).Size()
	if actual.Bytes != fileBytes || actual.Architecture != "gpt-oss" || actual.LayerCount < 2 || !actual.HasExperts {
		t.Errorf("got %+v, expected gpt-oss with %d bytes in several layers with experts", actual, fileBytes)
	}
}
