package llamacpp

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

const gibibyte = 1 << 30

func TestOffloadTakesWhatFits(t *testing.T) {
	for _, c := range []struct {
		freeBytes  int64
		hasExperts bool
		expected   offloadPlan
	}{
		{0, false, offloadPlan{}},
		{0, true, offloadPlan{}},
		{24 * gibibyte, true, offloadPlan{gpuLayerCount: 41}},
		{8 * gibibyte, false, offloadPlan{gpuLayerCount: 23}},
		{8 * gibibyte, true, offloadPlan{41, 20}},
		{3 * gibibyte, true, offloadPlan{20, 40}},
	} {
		options := Options{WeightBytes: 10 * gibibyte, LayerCount: 40, HasExperts: c.hasExperts}
		if actual := planOffload(options, c.freeBytes); actual != c.expected {
			t.Errorf("%d bytes free, experts %t: got %+v, expected %+v", c.freeBytes, c.hasExperts, actual, c.expected)
		}
	}
}

func TestCachePlanStaysWithinTheBudget(t *testing.T) {
	for _, profile := range []memoryProfile{{tokenBytes: 128 << 10}, {32 << 10, 50 << 20, true}, {0, 100 << 20, true}} {
		for budgetBytes := int64(gibibyte); budgetBytes < 100*gibibyte; budgetBytes *= 3 {
			plan := testutil.Must(planCache(Options{}, profile, 131072, budgetBytes, true))
			usedBytes := int64(plan.CacheTokens) * profile.tokenBytes
			if profile.needsCheckpoints {
				usedBytes += int64(plan.idCount*(1+plan.MaxRollbackTokens)) * profile.sequenceBytes
			}
			if usedBytes > budgetBytes || plan.CacheTokens < plan.contextTokens || plan.MaxSequences > plan.idCount {
				t.Errorf("%+v: the plan %+v uses %d bytes, expected one context in at most %d", profile, plan, usedBytes, budgetBytes)
			}
		}
	}
	if _, err := planCache(Options{ContextTokens: 5000}, memoryProfile{}, 4096, gibibyte, false); err == nil {
		t.Error("a context above the model's maximum was accepted, expected an error")
	}
}

func TestUnknownABIIsRejected(t *testing.T) {
	for version, isSupported := range map[string]bool{"1.0.0-dev": true, "1.4.2": true, "0.7.0": false, "2.0.0": false, "10.1": false} {
		if err := checkVersion(version); err == nil != isSupported {
			t.Errorf("version %s got %v, expected support to be %t", version, err, isSupported)
		}
	}
	if checkDefaults(modelParams{}, contextParams{}) == nil {
		t.Error("structs without the known defaults were accepted, expected an error")
	}
}

func TestLibraryIsFoundBesideLlamaServer(t *testing.T) {
	if errUnsupportedBuild != nil {
		t.Skip(errUnsupportedBuild)
	}
	prefix := testutil.Must(filepath.EvalSymlinks(t.TempDir()))
	for _, name := range []string{"bin/llama-server", "lib/libllama.so"} {
		testutil.Must(0, os.Mkdir(filepath.Dir(filepath.Join(prefix, name)), 0o700))
		testutil.Must(0, os.WriteFile(filepath.Join(prefix, name), nil, 0o700))
	}
	t.Setenv("PATH", filepath.Join(prefix, "bin"))
	t.Setenv(DirectoryVariable, "")
	path, err := FindLibrary()
	if expected := filepath.Join(prefix, "lib/libllama.so"); path != expected {
		t.Errorf("got %q and %v, expected %q", path, err, expected)
	}
	if _, err := openLibrary(path); !errors.Is(err, ErrIncompatible) {
		t.Errorf("an empty file got %v, expected %v", err, ErrIncompatible)
	}
	t.Setenv(DirectoryVariable, prefix)
	if _, err := FindLibrary(); err == nil || !strings.Contains(err.Error(), DirectoryVariable) {
		t.Errorf("a directory without the library got %v, expected an error that names %s", err, DirectoryVariable)
	}
}
