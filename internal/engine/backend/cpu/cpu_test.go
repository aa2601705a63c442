package cpu_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func TestContract(t *testing.T) {
	directory := tinymodel.Write(t, tinymodel.Options{})
	config := testutil.Must(transformer.ParseConfig(testutil.Must(os.ReadFile(filepath.Join(directory, "config.json")))))
	weightsPath := filepath.Join(t.TempDir(), "weights")
	testutil.Must(0, transformer.Pack(t.Context(), config, []string{filepath.Join(directory, "model.safetensors")}, weightsPath))
	backendtest.Suite{Open: func(*testing.T) backend.Backend {
		pageCount := cpu.CountPages(backendtest.CacheTokens)
		model := testutil.Must(transformer.Open(config, weightsPath, transformer.Options{ThreadCount: 1, PageCount: pageCount}))
		return cpu.New(model, pageCount, backendtest.CacheTTL)
	}}.Run(t)
}
