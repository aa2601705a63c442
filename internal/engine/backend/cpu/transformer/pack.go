package transformer

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// Pack quantizes a checkpoint's safetensors files to the file dst, which it creates atomically.
func Pack(ctx context.Context, c *Config, safetensorsPaths []string, dst string) error {
	tensors := map[string]tensor{}
	for _, path := range safetensorsPaths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // read-only
		info, err := file.Stat()
		if err != nil {
			return err
		}
		index, err := readTensorIndex(file, info.Size())
		if err != nil {
			return fmt.Errorf("%s is damaged or is not a safetensors file: %w", path, err)
		}
		maps.Copy(tensors, index)
	}
	sections := c.listSections(&weights{})
	for _, s := range sections {
		t, ok := tensors[s.name]
		if !ok {
			return fmt.Errorf("the checkpoint lacks the tensor %s, which config.json requires", s.name)
		}
		if err := t.validate(s.shape()...); err != nil {
			return fmt.Errorf("tensor %s: %w", s.name, err)
		}
	}
	return writeFileAtomically(dst, func(file io.Writer) error {
		checksum := crc32.NewIEEE()
		out := io.MultiWriter(file, checksum)
		p := newPacker(out)
		defer p.pool.close()
		if _, err := out.Write(c.buildHeader()); err != nil {
			return err
		}
		for _, s := range sections {
			if err := p.pack(ctx, s, tensors[s.name]); err != nil {
				return fmt.Errorf("packing %s: %w", s.name, err)
			}
		}
		_, err := file.Write(checksum.Sum(nil))
		return err
	})
}

func (s section) shape() []int {
	if s.matrix != nil {
		return []int{s.rows.size(), s.columns.size()}
	}
	return []int{s.rows.size()}
}

// A packer quantizes tiles in parallel, one per task.
type packer struct {
	out     io.Writer
	pool    *threadPool
	buffers []packBuffers
}

// packBuffers is one thread's scratch memory for packing.
type packBuffers struct {
	raw       []uint32
	values    []float32
	row       []kernel.Vec
	quantized []kernel.QuantizedVec
}

func newPacker(out io.Writer) *packer {
	threadCount := min(runtime.GOMAXPROCS(0), 8) // beyond 8 threads, packing is disk-bound
	return &packer{out: out, pool: newThreadPool(threadCount), buffers: make([]packBuffers, threadCount)}
}

func (p *packer) pack(ctx context.Context, s section, t tensor) error {
	if s.matrix == nil {
		b := &p.buffers[0]
		if err := b.read(t, 0, s.rows.size()); err != nil {
			return err
		}
		vector := make([]kernel.Vec, s.rows.chunkCount())
		s.rows.scatter(vector, b.values)
		_, err := p.out.Write(kernel.Cast[byte](vector))
		return err
	}
	const tilesPerBatch = 16
	blocksPerTile := s.columns.chunkCount()
	blocks := make([]kernel.Block, tilesPerBatch*blocksPerTile)
	for firstTile := 0; firstTile < s.rows.chunkCount(); firstTile += tilesPerBatch {
		errs := make([]error, min(tilesPerBatch, s.rows.chunkCount()-firstTile))
		p.pool.run(len(errs), func(thread, i int) {
			errs[i] = p.buffers[thread].packTile(blocks[i*blocksPerTile:][:blocksPerTile], s, t, firstTile+i)
		})
		if err := cmp.Or(ctx.Err(), cmp.Or(errs...)); err != nil {
			return err
		}
		for i := range len(errs) * blocksPerTile { // one large write would bypass the buffer
			if _, err := p.out.Write(kernel.Cast[byte](blocks[i : i+1])); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *packBuffers) read(t tensor, start, count int) error {
	b.raw, b.values = resizeSlice(b.raw, count), resizeSlice(b.values, count)
	return t.read(b.values, start, b.raw)
}

func (b *packBuffers) packTile(dst []kernel.Block, s section, t tensor, tile int) error {
	firstRow, lastRow := s.rows.sourceIndex(tile, 0), 0
	for i := range kernel.Width {
		lastRow = max(lastRow, s.rows.sourceIndex(tile, i))
	}
	length := s.columns.size()
	if err := b.read(t, firstRow*length, (lastRow+1-firstRow)*length); err != nil {
		return err
	}
	b.row, b.quantized = resizeSlice(b.row, len(dst)), resizeSlice(b.quantized, kernel.Width*len(dst))
	for i := range kernel.Width {
		clear(b.row)
		if source := s.rows.sourceIndex(tile, i); source >= 0 {
			s.columns.scatter(b.row, b.values[(source-firstRow)*length:])
		}
		kernel.QuantizeWeights(b.quantized[i*len(dst):], b.row)
	}
	for k := range dst {
		for i := range kernel.Width {
			if !dst[k].SetRow(i, &b.quantized[i*len(dst)+k]) {
				return errNotFinite
			}
		}
	}
	return nil
}

// scatter copies values to their packed positions in dst, and does not modify the padding.
func (a axisLayout) scatter(dst []kernel.Vec, values []float32) {
	if !a.isRoPEPaired {
		for segment := range a.segmentCount {
			copy(kernel.Cast[float32](dst[segment*countChunks(a.segmentLength):]), values[segment*a.segmentLength:][:a.segmentLength])
		}
		return
	}
	for chunk := range dst {
		for i := range kernel.Width {
			if source := a.sourceIndex(chunk, i); source >= 0 {
				dst[chunk][i] = values[source]
			}
		}
	}
}

// resizeSlice returns a slice of length n with unspecified contents. It reuses s if its capacity is sufficient.
func resizeSlice[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n)
	}
	return s[:n]
}

const hugePageBytes = 2 << 20

// writeFileAtomically writes a temporary file with write, syncs it, and renames it to path.
func writeFileAtomically(path string, writeContent func(io.Writer) error) error {
	directory, prefix := filepath.Dir(path), filepath.Base(path)+".partial-"
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	removeStaleFiles(directory, prefix)
	file, err := os.CreateTemp(directory, prefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // fails harmlessly after a successful rename
	// Linux uses huge pages in the page cache for a file that is written in blocks of that size.
	out := bufio.NewWriterSize(file, hugePageBytes)
	if err := cmp.Or(writeContent(out), out.Flush(), file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// removeStaleFiles removes the temporary files of killed processes, and ignores errors.
func removeStaleFiles(directory, prefix string) {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), prefix) && time.Since(info.ModTime()) > 10*time.Minute {
			_ = os.Remove(filepath.Join(directory, entry.Name()))
		}
	}
}
