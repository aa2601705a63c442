package ggufmodel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
)

// A tensorType is one of ggml's type codes.
type tensorType uint32

const (
	typeF32   tensorType = 0
	typeQ8    tensorType = 8 // Q8_0
	typeQ4K   tensorType = 12
	typeQ6K   tensorType = 14
	typeMXFP4 tensorType = 39
)

var blockSizes = map[tensorType]struct{ weightCount, byteCount int }{
	typeF32: {1, 4}, typeQ8: {32, 34}, typeQ4K: {256, 144}, typeQ6K: {256, 210}, typeMXFP4: {32, 17},
}

// A tensor has random weights of the given mean and standard deviation. A quantized tensor's mean is 0.
type tensor struct {
	name            string
	dims            []int // the innermost first
	dataType        tensorType
	mean, deviation float64
}

func (t tensor) byteCount() int {
	weightCount := 1
	for _, dim := range t.dims {
		weightCount *= dim
	}
	size := blockSizes[t.dataType]
	return weightCount / size.weightCount * size.byteCount
}

// poolBlockCount is the period at which a quantized tensor's blocks repeat. It is prime, so that this many consecutive rows differ.
const poolBlockCount = 65521

type poolKey struct {
	dataType  tensorType
	deviation float64
}

// A weightGenerator produces gigabytes of quantized weights quickly, by cycling through pools of random blocks.
type weightGenerator struct {
	source *rand.ChaCha8
	random *rand.Rand
	pools  map[poolKey][]byte
}

func newWeightGenerator() *weightGenerator {
	source := rand.NewChaCha8([32]byte{})
	return &weightGenerator{source: source, random: rand.New(source), pools: map[poolKey][]byte{}}
}

// generateChunks returns the data of t, in chunks that may share memory.
func (g *weightGenerator) generateChunks(t tensor) [][]byte {
	if t.dataType == typeF32 {
		data := make([]byte, t.byteCount())
		for weight := range slices.Chunk(data, 4) {
			binary.LittleEndian.PutUint32(weight, math.Float32bits(float32(t.mean+t.deviation*g.random.NormFloat64())))
		}
		return [][]byte{data}
	}
	pool := g.getPool(poolKey{t.dataType, t.deviation})
	var chunks [][]byte
	start := g.random.IntN(poolBlockCount) * blockSizes[t.dataType].byteCount
	for remaining := t.byteCount(); remaining > 0; start = 0 {
		chunk := pool[start:min(len(pool), start+remaining)]
		chunks, remaining = append(chunks, chunk), remaining-len(chunk)
	}
	return chunks
}

func (g *weightGenerator) getPool(key poolKey) []byte {
	if g.pools[key] == nil {
		blockBytes := blockSizes[key.dataType].byteCount
		pool := make([]byte, poolBlockCount*blockBytes)
		_, _ = g.source.Read(pool) // never fails
		for block := range slices.Chunk(pool, blockBytes) {
			setScales(block, key.dataType, key.deviation)
		}
		g.pools[key] = pool
	}
	return g.pools[key]
}

// setScales turns random bytes into a valid block. Each divisor is the standard deviation of the type's uniformly random codes.
func setScales(block []byte, dataType tensorType, deviation float64) {
	switch dataType {
	case typeQ8:
		putFloat16(block, deviation/73.9)
		block[1] |= block[2] << 7 // a random sign, which cancels the mean of the codes
	case typeQ4K:
		putFloat16(block, deviation/4.61)
		putFloat16(block[2:], 7.5*deviation/4.61)                               // subtracts the mean of the codes
		copy(block[4:], []byte{1, 1, 1, 1, 1, 1, 1, 1, 0x11, 0x11, 0x11, 0x11}) // every sub-block's scale and minimum is 1
	case typeQ6K:
		for i := 192; i < 208; i++ {
			block[i] = block[i]&2 - 1 // a sub-block's scale is 1 or -1
		}
		putFloat16(block[208:], deviation/18.5)
	case typeMXFP4:
		block[0] = byte(127 + math.Round(math.Log2(deviation/2.93)))
	case typeF32: // has no scale
	}
}

// putFloat16 truncates a value between 0 and 1 to half precision.
func putFloat16(data []byte, value float64) {
	// Multiplying by 2^-112 converts float32's exponent bias to float16's, for subnormal results too.
	binary.LittleEndian.PutUint16(data, uint16(math.Float32bits(float32(value*0x1p-112))>>13))
}
