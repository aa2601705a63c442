package transformer

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// PackedVersion must be incremented whenever the bytes of a packed file change.
const PackedVersion = 3

// weights are views of a packed file.
type weights struct {
	embedding, output matrix
	layers            []layer
	finalNorm         []kernel.Vec
}

type layer struct {
	attentionNorm, mlpNorm    []kernel.Vec
	queryNorm, keyNorm        []kernel.Vec // nil unless the model has them
	query, key, value, output matrix
	gate, up, down            matrix
}

// A matrix is a sequence of tiles. A tile is 64 rows, stored as blocks from left to right.
type matrix struct {
	blocks        []kernel.Block
	blocksPerTile int
	bias          []kernel.Vec // one for each tile, or nil
}

func (w *matrix) tile(i int) []kernel.Block { return w.blocks[i*w.blocksPerTile:][:w.blocksPerTile] }

// countChunks returns the number of chunks that hold n values.
func countChunks(n int) int { return (n + kernel.Width - 1) / kernel.Width }

// An axisLayout maps a tensor's rows or columns to packed positions. Each segment, such as a head, is zero-padded to whole chunks,
// so that kernels need no remainder loop.
type axisLayout struct {
	segmentCount, segmentLength int
	isRoPEPaired                bool // each chunk has 32 values from a segment's first half, then their RoPE pairs from its second half
}

func (a axisLayout) size() int       { return a.segmentCount * a.segmentLength }
func (a axisLayout) chunkCount() int { return a.segmentCount * countChunks(a.segmentLength) }

// sourceIndex returns the index in the tensor of element i of a chunk, or -1 for padding.
func (a axisLayout) sourceIndex(chunk, i int) int {
	segment, chunk := chunk/countChunks(a.segmentLength), chunk%countChunks(a.segmentLength)
	start, length, width := segment*a.segmentLength, a.segmentLength, kernel.Width
	if a.isRoPEPaired {
		length, width = length/2, width/2
		start, i = start+i/width*length, i%width
	}
	i += chunk * width
	if i < length {
		return start + i
	}
	return -1
}

// A section is one tensor's part of the packed file: a matrix or a vector.
type section struct {
	name          string
	rows, columns axisLayout
	matrix        *matrix
	vector        *[]kernel.Vec
}

func (s section) byteCount() int64 {
	if s.matrix != nil {
		return int64(s.rows.chunkCount()) * int64(s.columns.chunkCount()) * int64(kernel.BlockBytes)
	}
	return int64(s.rows.chunkCount()) * 4 * kernel.Width
}

// listSections returns the sections that follow the packed file's header. Each points to its field in w.
func (c *Config) listSections(w *weights) (sections []section) {
	addVector := func(name string, v *[]kernel.Vec, length axisLayout) {
		sections = append(sections, section{name: name, rows: length, vector: v})
	}
	addLinear := func(name string, m *matrix, rows, columns axisLayout, hasBias bool) {
		sections = append(sections, section{name: name + ".weight", rows: rows, columns: columns, matrix: m})
		if hasBias {
			addVector(name+".bias", &m.bias, rows)
		}
	}
	vocab, hidden := axisLayout{1, c.VocabSize, false}, axisLayout{1, c.hiddenSize, false}
	intermediate := axisLayout{1, c.intermediateSize, false}
	w.layers = make([]layer, c.layerCount)
	for i := range w.layers {
		l, prefix := &w.layers[i], fmt.Sprintf("model.layers.%d.", i)
		addVector(prefix+"input_layernorm.weight", &l.attentionNorm, hidden)
		if c.hasHeadNorms {
			addVector(prefix+"self_attn.q_norm.weight", &l.queryNorm, axisLayout{1, c.headDim, true})
			addVector(prefix+"self_attn.k_norm.weight", &l.keyNorm, axisLayout{1, c.headDim, true})
		}
		addLinear(prefix+"self_attn.q_proj", &l.query, axisLayout{c.headCount, c.headDim, true}, hidden, c.hasQKVBias)
		addLinear(prefix+"self_attn.k_proj", &l.key, axisLayout{c.kvHeadCount, c.headDim, true}, hidden, c.hasQKVBias)
		addLinear(prefix+"self_attn.v_proj", &l.value, axisLayout{c.kvHeadCount, c.headDim, false}, hidden, c.hasQKVBias)
		addLinear(prefix+"self_attn.o_proj", &l.output, hidden, axisLayout{c.headCount, c.headDim, false}, c.hasOutputBias)
		addVector(prefix+"post_attention_layernorm.weight", &l.mlpNorm, hidden)
		addLinear(prefix+"mlp.gate_proj", &l.gate, intermediate, hidden, c.hasMLPBias)
		addLinear(prefix+"mlp.up_proj", &l.up, intermediate, hidden, c.hasMLPBias)
		addLinear(prefix+"mlp.down_proj", &l.down, hidden, intermediate, c.hasMLPBias)
	}
	addVector("model.norm.weight", &w.finalNorm, hidden)
	addLinear("model.embed_tokens", &w.embedding, vocab, hidden, false)
	if !c.hasTiedEmbeddings {
		addLinear("lm_head", &w.output, vocab, hidden, false)
	}
	return sections
}

// A packed file consists of a header, the sections, and the CRC-32 of both. headerBytes is the size of a cache line, so that every
// section is aligned to one.
const headerBytes = 64

// buildHeader returns the header, which identifies the format version and the model's shape.
func (c *Config) buildHeader() []byte {
	digest := sha256.Sum256(fmt.Append(nil, c.VocabSize, c.modelShape))
	return append(fmt.Appendf(nil, "llamada packed weights %8d\n", PackedVersion), digest[:]...)
}

// PackedBytes returns the size of the packed file, which is also the memory use of the weights.
func (c *Config) PackedBytes() int64 {
	size := int64(headerBytes + crc32.Size)
	for _, s := range c.listSections(&weights{}) {
		size += s.byteCount()
	}
	return size
}

// viewWeights returns weights that reference the bytes of a complete packed file.
func (c *Config) viewWeights(file []byte) *weights {
	w := &weights{}
	file = file[headerBytes:]
	for _, s := range c.listSections(w) {
		if data := file[:s.byteCount()]; s.matrix != nil {
			s.matrix.blocks, s.matrix.blocksPerTile = kernel.Cast[kernel.Block](data), s.columns.chunkCount()
		} else {
			*s.vector = kernel.Cast[kernel.Vec](data)
		}
		file = file[s.byteCount():]
	}
	if c.hasTiedEmbeddings {
		w.output = w.embedding
	}
	return w
}
