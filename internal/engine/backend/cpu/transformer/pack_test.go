package transformer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/x448/float16"

	"github.com/llamada/llamada/internal/testutil"
)

// encodeSafetensors returns a safetensors file with the tensors in names. dtype is "F32" or "F16".
func encodeSafetensors(names []string, values map[string][]float32, shapes map[string][]int, dtype string) []byte {
	index, data := map[string]tensor{}, []byte{}
	for _, name := range names {
		start := len(data)
		for _, v := range values[name] {
			if dtype == "F16" {
				data = binary.LittleEndian.AppendUint16(data, float16.Fromfloat32(v).Bits())
			} else {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
			}
		}
		index[name] = tensor{Type: dtype, Shape: shapes[name], Offsets: [2]int64{int64(start), int64(len(data))}}
	}
	header := testutil.Must(json.Marshal(index, json.Deterministic(true)))
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)
}

func writeFile(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// packShards returns the packed file, and checks that Pack leaves no other file.
func packShards(ctx context.Context, t *testing.T, c *Config, shards ...[]byte) ([]byte, error) {
	t.Helper()
	var paths []string
	for _, shard := range shards {
		paths = append(paths, writeFile(t, filepath.Join(t.TempDir(), "model.safetensors"), shard))
	}
	directory := t.TempDir()
	err := Pack(ctx, c, paths, filepath.Join(directory, "packed"))
	remainingFiles := testutil.Must(os.ReadDir(directory))
	if err != nil && len(remainingFiles) != 0 || err == nil && len(remainingFiles) != 1 {
		t.Errorf("got the error %v and the files %v, expected one file on success and none on error", err, remainingFiles)
	}
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(directory, "packed"))
}

func TestPackedBytesMatchPackedVersion(t *testing.T) {
	digest := sha256.New()
	for _, architecture := range architectures {
		digest.Write(testutil.Must(os.ReadFile(newTinyModel(t, architecture).packedPath)))
	}
	if actual, expected := fmt.Sprintf("%d %.8x", PackedVersion, digest.Sum(nil)), "3 c12c32aec764a539"; actual != expected {
		t.Errorf("got %q, expected %q: increment PackedVersion, unless the tiny models changed", actual, expected)
	}
}

func TestShardsAndDtypesPackIdentically(t *testing.T) {
	files := newTinyModel(t, "qwen2")
	values, shapes := readCheckpoint(files.weightsPath)
	names := slices.Sorted(maps.Keys(values))
	pack := func(shards ...[]byte) []byte {
		return testutil.Must(packShards(t.Context(), t, files.config, shards...))
	}
	sharded := pack(encodeSafetensors(names[5:], values, shapes, "F32"), encodeSafetensors(names[:5], values, shapes, "F32"))
	if !bytes.Equal(sharded, testutil.Must(os.ReadFile(files.packedPath))) {
		t.Error("got different packed files from two F32 shards and one BF16 file, expected identical ones")
	}
	for _, elements := range values {
		for i, v := range elements {
			elements[i] = float16.Fromfloat32(v).Float32()
		}
	}
	if !bytes.Equal(pack(encodeSafetensors(names, values, shapes, "F16")), pack(encodeSafetensors(names, values, shapes, "F32"))) {
		t.Error("got different packed files from F16 and F32, expected identical ones")
	}
}

func TestCorruptCheckpointsAreRejected(t *testing.T) {
	files := newTinyModel(t, "llama")
	values, shapes := readCheckpoint(files.weightsPath)
	names := slices.Sorted(maps.Keys(values))
	validBytes := encodeSafetensors(names, values, shapes, "F32")
	replaceBytes := func(staleTime, replacement string) []byte {
		return bytes.Replace(validBytes, []byte(staleTime), []byte(replacement), 1)
	}
	withWeight := func(name string, v float32) []byte {
		changedValues := maps.Clone(values)
		changedValues[name] = append([]float32{v}, values[name][1:]...)
		return encodeSafetensors(names, changedValues, shapes, "F32")
	}
	for _, c := range []struct {
		file     []byte
		expected string
	}{
		{nil, "is damaged"},
		{[]byte("version https://git-lfs.github.com/spec/v1\n"), "not a safetensors file"},
		{validBytes[:100], "longer than the file"},
		{validBytes[:len(validBytes)-1], "outside the file"},
		{replaceBytes(`"lm_head.weight":{`, `"lm_head.weight":[`), "invalid character"},
		{replaceBytes("lm_head", "no_head"), "lacks the tensor lm_head.weight"},
		{replaceBytes(`"F32"`, `"I32"`), `weights of type "I32"`},
		{replaceBytes(`"F32"`, `"F16"`), "bytes, but its shape needs"},
		{replaceBytes("[896,64]", "[64,896]"), "config.json needs [896 64]"},
		{withWeight("lm_head.weight", float32(math.NaN())), "NaN"},
		{withWeight("lm_head.weight", 1e9), "outside the float16 range"},
		{withWeight("model.norm.weight", float32(math.Inf(1))), "infinite"},
	} {
		if _, err := packShards(t.Context(), t, files.config, c.file); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := packShards(ctx, t, files.config, validBytes); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected %v", err, context.Canceled)
	}
}

func TestPackRemovesStaleTemporaryFiles(t *testing.T) {
	files := newTinyModel(t, "llama")
	stalePath, recentPath := writeFile(t, files.packedPath+".partial-1", nil), writeFile(t, files.packedPath+".partial-2", nil)
	staleTime := time.Now().Add(-time.Hour)
	err := errors.Join(os.Chtimes(stalePath, staleTime, staleTime),
		Pack(t.Context(), files.config, []string{files.weightsPath}, files.packedPath))
	if err != nil {
		t.Fatal(err)
	}
	if remainingFiles := testutil.Must(filepath.Glob(files.packedPath + ".*")); !slices.Equal(remainingFiles, []string{recentPath}) {
		t.Errorf("got the files %v, expected only %s", remainingFiles, recentPath)
	}
}

func TestCorruptPackedFilesAreRejected(t *testing.T) {
	files := newTinyModel(t, "llama")
	validBytes, otherConfig := testutil.Must(os.ReadFile(files.packedPath)), *files.config
	otherConfig.VocabSize-- // the file size stays the same
	for name, data := range map[string][]byte{
		"flipped bit":   slices.Concat(validBytes[:999], []byte{validBytes[999] ^ 1}, validBytes[1000:]),
		"empty":         nil,
		"truncated":     validBytes[:len(validBytes)-1],
		"zeroed":        make([]byte, len(validBytes)),
		"another model": slices.Concat(otherConfig.buildHeader(), validBytes[headerBytes:]),
	} {
		if _, err := Open(files.config, writeFile(t, files.packedPath, data), Options{PageCount: 1}); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v, expected %v", name, err, ErrCorrupt)
		}
	}
}

func FuzzSafetensors(f *testing.F) {
	for _, dtype := range []string{"F16", "F32"} {
		f.Add(encodeSafetensors([]string{"a"}, map[string][]float32{"a": {1, 2, 3, 4, 5, 6}}, map[string][]int{"a": {2, 3}}, dtype))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		index, _ := readTensorIndex(bytes.NewReader(file), int64(len(file)))
		for name, entry := range index {
			if entry.validate(2, 3) != nil {
				continue
			}
			if err := new(packBuffers).read(entry, 0, 6); err != nil && !errors.Is(err, errNotFinite) {
				t.Errorf("%s: got the read error %v, expected none after validation", name, err)
			}
		}
	})
}
