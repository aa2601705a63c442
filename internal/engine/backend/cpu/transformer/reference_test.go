package transformer

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A referenceModel is a float32 implementation without quantization, padding or batching.
type referenceModel struct {
	*Config
	tensors      map[string][]float32
	keys, values map[int][][]float32 // by layer, then position
}

// readCheckpoint returns the values and the shape of each tensor.
func readCheckpoint(path string) (values map[string][]float32, shapes map[string][]int) {
	file := testutil.Must(os.ReadFile(path))
	values, shapes = map[string][]float32{}, map[string][]int{}
	for name, t := range testutil.Must(readTensorIndex(bytes.NewReader(file), int64(len(file)))) {
		var b packBuffers
		if err := b.read(t, 0, int(t.data.Size())/dtypeBytes[t.Type]); err != nil {
			panic(err)
		}
		values[name], shapes[name] = b.values, t.Shape
	}
	return values, shapes
}

func computeDot(a, b []float32) (sum float32) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func (r *referenceModel) applyLinear(name string, x []float32) (y []float32) {
	for row := range slices.Chunk(r.tensors[name+".weight"], len(x)) {
		y = append(y, computeDot(row, x))
	}
	return addInPlace(y, r.tensors[name+".bias"])
}

func addInPlace(x, y []float32) []float32 {
	for i := range y {
		x[i] += y[i]
	}
	return x
}

func (r *referenceModel) applyRMSNorm(name string, x []float32) (y []float32) {
	rms := float32(math.Sqrt(float64(computeDot(x, x)/float32(len(x)) + r.epsilon)))
	for i, weight := range r.tensors[name+".weight"] {
		y = append(y, x[i]/rms*weight)
	}
	return y
}

func (r *referenceModel) projectWithRoPE(name string, x []float32, position int) []float32 {
	heads := r.applyLinear(name+"_proj", x)
	for head := range slices.Chunk(heads, r.headDim) {
		copy(head, r.applyRMSNorm(name+"_norm", head)) // a no-op for a model without head norms
		for i, f := range r.frequencies {
			sin, cos := math.Sincos(float64(f) * float64(position))
			rotated := complex(head[i], head[i+r.headDim/2]) * complex64(complex(cos, sin))
			head[i], head[i+r.headDim/2] = real(rotated), imag(rotated)
		}
	}
	return heads
}

func (r *referenceModel) computeAttention(name string, layer int, x []float32) []float32 {
	position := len(r.keys[layer])
	r.keys[layer] = append(r.keys[layer], r.projectWithRoPE(name+"k", x, position))
	r.values[layer] = append(r.values[layer], r.applyLinear(name+"v_proj", x))
	queries, result := r.projectWithRoPE(name+"q", x, position), make([]float32, r.headCount*r.headDim)
	for h := range r.headCount {
		queryOffset, kvOffset := h*r.headDim, h/(r.headCount/r.kvHeadCount)*r.headDim
		var weights []float64
		var total float64
		for p, key := range r.keys[layer] {
			score := computeDot(queries[queryOffset:][:r.headDim], key[kvOffset:])
			weights = append(weights, math.Exp(float64(score)/math.Sqrt(float64(r.headDim))))
			total += weights[p]
		}
		for p, value := range r.values[layer] {
			for i := range r.headDim {
				result[queryOffset+i] += float32(weights[p]/total) * value[kvOffset+i]
			}
		}
	}
	return r.applyLinear(name+"o_proj", result)
}

func (r *referenceModel) forwardToken(id token.ID) []float32 {
	x := slices.Clone(r.tensors["model.embed_tokens.weight"][int(id)*r.hiddenSize:][:r.hiddenSize])
	for layer := range r.layerCount {
		name := fmt.Sprintf("model.layers.%d.", layer)
		addInPlace(x, r.computeAttention(name+"self_attn.", layer, r.applyRMSNorm(name+"input_layernorm", x)))
		normalized := r.applyRMSNorm(name+"post_attention_layernorm", x)
		intermediate := r.applyLinear(name+"mlp.up_proj", normalized)
		for i, gate := range r.applyLinear(name+"mlp.gate_proj", normalized) {
			intermediate[i] *= gate / float32(1+math.Exp(-float64(gate)))
		}
		addInPlace(x, r.applyLinear(name+"mlp.down_proj", intermediate))
	}
	if r.hasTiedEmbeddings {
		return r.applyLinear("model.embed_tokens", r.applyRMSNorm("model.norm", x))
	}
	return r.applyLinear("lm_head", r.applyRMSNorm("model.norm", x))
}

// modelVariants covers each architecture, and each config option that changes the forward pass.
var modelVariants = []tinymodel.Options{
	{Architecture: "qwen3"}, {Architecture: "qwen3", Biases: true}, {Architecture: "qwen2"},
	{Architecture: "llama"}, {Architecture: "llama", Biases: true}, {Architecture: "llama", Llama3RoPE: true},
}

// Bounds on the relative error of quantized logits. Each 8-bit matrix multiplication adds about 0.8%.
const maxMeanQuantizationError, maxQuantizationError = 0.045, 0.1

func TestLogitsApproximateReference(t *testing.T) {
	for _, variant := range modelVariants {
		files := packModel(t, tinymodel.Write(t, variant))
		r := newReferenceModel(files)
		tokens := newRandomTokens(rand.New(rand.NewPCG(1, 2)), files.config, 150)
		var total, maxError float64 // relative L2 errors
		for i, actual := range forwardUnbatched(files.open(t, 2), tokens) {
			relativeError := computeRelativeError(actual, r.forwardToken(tokens[i]))
			total, maxError = total+relativeError, max(maxError, relativeError)
		}
		if mean := total / float64(len(tokens)); !(mean < maxMeanQuantizationError && maxError < maxQuantizationError) {
			t.Errorf("%+v: got a mean error of %g and a maximum of %g, expected less than %g and %g",
				variant, mean, maxError, maxMeanQuantizationError, maxQuantizationError)
		}
	}
}

func newReferenceModel(files modelFiles) *referenceModel {
	tensors, _ := readCheckpoint(files.weightsPath)
	return &referenceModel{files.config, tensors, map[int][][]float32{}, map[int][][]float32{}}
}

// computeRelativeError returns the L2 norm of actual - expected, divided by that of expected.
func computeRelativeError(actual, expected []float32) float64 {
	difference := make([]float32, len(expected))
	for i := range expected {
		difference[i] = actual[i] - expected[i]
	}
	return math.Sqrt(float64(computeDot(difference, difference) / computeDot(expected, expected)))
}
