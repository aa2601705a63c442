package tinymodel

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// A checkpointBuilder accumulates the header and data of a safetensors file.
type checkpointBuilder struct {
	random *rand.Rand
	header object
	data   []byte
}

// addTensor appends a tensor of normally distributed bfloat16 values.
func (c *checkpointBuilder) addTensor(name string, mean, stdDev float64, shape ...int) {
	elementCount := 1
	for _, n := range shape {
		elementCount *= n
	}
	start := len(c.data)
	for range elementCount {
		value := float32(mean + stdDev*c.random.NormFloat64())
		c.data = binary.LittleEndian.AppendUint16(c.data, uint16(math.Float32bits(value)>>16))
	}
	c.header[name] = object{"dtype": "BF16", "shape": shape, "data_offsets": []int{start, len(c.data)}}
}

// addMatrix appends weights that keep the variance of the activations near 1.
func (c *checkpointBuilder) addMatrix(name string, outputSize, inputSize int) {
	c.addTensor(name+".weight", 0, 1/math.Sqrt(float64(inputSize)), outputSize, inputSize)
}

func (c *checkpointBuilder) addNorm(name string, size int) { c.addTensor(name+".weight", 1, 0.1, size) }

func (c *checkpointBuilder) addLayer(prefix string, options Options) {
	querySize, kvSize := headCount*options.headDim(), kvHeadCount*options.headDim()
	c.addNorm(prefix+"input_layernorm", hiddenSize)
	c.addMatrix(prefix+"self_attn.q_proj", querySize, hiddenSize)
	c.addMatrix(prefix+"self_attn.k_proj", kvSize, hiddenSize)
	c.addMatrix(prefix+"self_attn.v_proj", kvSize, hiddenSize)
	c.addMatrix(prefix+"self_attn.o_proj", hiddenSize, querySize)
	c.addNorm(prefix+"post_attention_layernorm", hiddenSize)
	c.addMatrix(prefix+"mlp.gate_proj", intermediateSize, hiddenSize)
	c.addMatrix(prefix+"mlp.up_proj", intermediateSize, hiddenSize)
	c.addMatrix(prefix+"mlp.down_proj", hiddenSize, intermediateSize)
	if options.Architecture == "qwen3" {
		c.addNorm(prefix+"self_attn.q_norm", options.headDim())
		c.addNorm(prefix+"self_attn.k_norm", options.headDim())
	}
	addBias := func(name string, size int) { c.addTensor(prefix+name+".bias", 0, 0.3, size) }
	if options.Architecture == "qwen2" || options.Biases {
		addBias("self_attn.q_proj", querySize)
		addBias("self_attn.k_proj", kvSize)
		addBias("self_attn.v_proj", kvSize)
	}
	if options.Architecture != "qwen2" && options.Biases {
		addBias("self_attn.o_proj", hiddenSize)
	}
	if options.Architecture == "llama" && options.Biases {
		addBias("mlp.gate_proj", intermediateSize)
		addBias("mlp.up_proj", intermediateSize)
		addBias("mlp.down_proj", hiddenSize)
	}
}

func buildSafetensors(options Options) []byte {
	c := checkpointBuilder{random: rand.New(rand.NewPCG(1, 2)), header: object{"__metadata__": object{"format": "pt"}}}
	c.addMatrix("model.embed_tokens", embeddingRowCount, hiddenSize)
	for i := range layerCount {
		c.addLayer(fmt.Sprintf("model.layers.%d.", i), options)
	}
	c.addNorm("model.norm", hiddenSize)
	if !options.hasTiedEmbeddings() {
		c.addMatrix("lm_head", embeddingRowCount, hiddenSize)
	}
	header := mustMarshal(c.header)
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, c.data)
}
