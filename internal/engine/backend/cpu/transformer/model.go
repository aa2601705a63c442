// Package transformer runs dense Qwen3, Qwen2 and Llama models on the CPU, with 8-bit weights and a paged float16 KV cache.
//
// Logits are batch-invariant: they are bit-identical for any split of a sequence into batches, any other sequences in those
// batches, and any thread count.
package transformer

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"

	"github.com/edsrzf/mmap-go"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// ErrCorrupt means that a packed file is truncated, is corrupt or belongs to another model.
var ErrCorrupt = errors.New("the packed weights are damaged")

// Options set a model's resource limits.
type Options struct {
	ThreadCount int // at most GOMAXPROCS, which is also the default
	PageCount   int // the KV cache size; a page's memory is committed on first use
}

// A Model holds weights, a KV cache and a thread pool. It is not safe for concurrent use.
type Model struct {
	config  *Config
	file    mmap.MMap
	weights *weights
	cache   *kvCache
	pool    *threadPool
	scratch []*scratchBuffers // one for each thread
	batch   batch
	logits  []float32
}

// Open memory-maps the file at packedPath, which Pack wrote.
func Open(c *Config, packedPath string, options Options) (*Model, error) {
	file, err := mapPacked(c, packedPath)
	if err != nil {
		return nil, err
	}
	cache, err := newKVCache(c, options.PageCount)
	if err != nil {
		return nil, errors.Join(err, file.Unmap())
	}
	threadCount := min(cmp.Or(max(options.ThreadCount, 0), runtime.GOMAXPROCS(0)), runtime.GOMAXPROCS(0))
	m := &Model{config: c, file: file, weights: c.viewWeights(file), cache: cache, pool: newThreadPool(threadCount), batch: newBatch(c)}
	for range threadCount {
		m.scratch = append(m.scratch, newScratchBuffers(c))
	}
	return m, nil
}

func mapPacked(c *Config, path string) (mmap.MMap, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // read-only
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	header := make([]byte, headerBytes)
	if _, err := file.ReadAt(header, 0); err != nil || info.Size() != c.PackedBytes() || !bytes.Equal(header, c.buildHeader()) {
		return nil, fmt.Errorf("%s: %w", path, ErrCorrupt)
	}
	memory, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	preferHugePages(memory)
	if end := len(memory) - crc32.Size; crc32.ChecksumIEEE(memory[:end]) != binary.BigEndian.Uint32(memory[end:]) {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, ErrCorrupt), memory.Unmap())
	}
	return memory, nil
}

// Kernel returns the name of the instruction set in use.
func (m *Model) Kernel() string { return kernel.InstructionSet() }

// Close stops the threads and frees the memory.
func (m *Model) Close() error {
	if m.weights == nil {
		return nil
	}
	m.pool.close()
	m.weights, m.cache.slots = nil, nil // a use after Close then panics instead of causing a segmentation fault
	return errors.Join(m.file.Unmap(), m.cache.memory.Unmap())
}
