//go:build e2e

package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// A ggufWriter builds a GGUF file with the Llama architecture. It replaces llama.cpp's converter, which requires PyTorch.
type ggufWriter struct {
	keyCount, tensorCount      uint64
	metadata, tensorInfo, data bytes.Buffer
}

func writeValues(buffer *bytes.Buffer, values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			writeValues(buffer, uint64(len(text)), []byte(text))
		} else if err := binary.Write(buffer, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
}

func (g *ggufWriter) setMetadata(key string, value any) {
	g.keyCount++
	switch value := value.(type) {
	case int:
		writeValues(&g.metadata, key, uint32(4), uint32(value))
	case float64:
		writeValues(&g.metadata, key, uint32(6), float32(value))
	case string:
		writeValues(&g.metadata, key, uint32(8), value)
	case []int32:
		writeValues(&g.metadata, key, uint32(9), uint32(5), uint64(len(value)), value)
	case []string:
		writeValues(&g.metadata, key, uint32(9), uint32(8), uint64(len(value)))
		for _, item := range value {
			writeValues(&g.metadata, item)
		}
	}
}

func padToAlignment(buffer *bytes.Buffer) { buffer.Write(make([]byte, -buffer.Len()&31)) }

// addTensor adds a vector, given as one row, or a matrix.
func (g *ggufWriter) addTensor(name string, rows ...[]float32) {
	g.tensorCount++
	writeValues(&g.tensorInfo, name+".weight", uint32(2), uint64(len(rows[0])), uint64(len(rows)), uint32(0), uint64(g.data.Len()))
	for _, row := range rows {
		writeValues(&g.data, row)
	}
	padToAlignment(&g.data)
}

func newGGUFWriter(
	tokenizerJSON []byte, preTokenizer, template string,
	layerCount, hiddenSize, intermediateSize, headCount, kvHeadCount int, theta float64,
) (g *ggufWriter, vocabSize int) {
	g = new(ggufWriter)
	file := gjson.ParseBytes(tokenizerJSON)
	ids, kinds := file.Get("model.vocab").Map(), map[string]int32{}
	for _, addedToken := range file.Get("added_tokens").Array() {
		content := addedToken.Get("content").Str
		ids[content], kinds[content] = addedToken.Get("id"), map[bool]int32{true: 3, false: 4}[addedToken.Get("special").Bool()]
	}
	tokens, types := make([]string, len(ids)), make([]int32, len(ids))
	for tokenText, id := range ids {
		tokens[id.Int()], types[id.Int()] = tokenText, max(1, kinds[tokenText])
	}
	var merges []string
	for _, merge := range file.Get("model.merges").Array() {
		if merge.IsArray() {
			merge.Str = merge.Get("0").Str + " " + merge.Get("1").Str
		}
		merges = append(merges, merge.Str)
	}
	for key, value := range map[string]any{
		"general.architecture":                   "llama",
		"llama.context_length":                   8192,
		"llama.block_count":                      layerCount,
		"llama.embedding_length":                 hiddenSize,
		"llama.feed_forward_length":              intermediateSize,
		"llama.attention.head_count":             headCount,
		"llama.attention.head_count_kv":          kvHeadCount,
		"llama.attention.layer_norm_rms_epsilon": 1e-5,
		"llama.rope.freq_base":                   theta,
		"tokenizer.chat_template":                template,
		"tokenizer.ggml.model":                   "gpt2",
		"tokenizer.ggml.pre":                     preTokenizer,
		"tokenizer.ggml.tokens":                  tokens,
		"tokenizer.ggml.token_type":              types,
		"tokenizer.ggml.merges":                  merges,
		"tokenizer.ggml.bos_token_id":            int(ids["<|im_start|>"].Int()),
		"tokenizer.ggml.eos_token_id":            int(ids["<|im_end|>"].Int()),
	} {
		g.setMetadata(key, value)
	}
	return g, len(tokens)
}

func (g *ggufWriter) writeFile(t *testing.T, path string) string {
	var file bytes.Buffer
	writeValues(&file, []byte("GGUF"), uint32(3), g.tensorCount, g.keyCount, g.metadata.Bytes(), g.tensorInfo.Bytes())
	padToAlignment(&file)
	requireNoError(t, os.WriteFile(path, append(file.Bytes(), g.data.Bytes()...), 0o644))
	return path
}

func newMatrix(rowCount, columnCount int, getValue func(row, column int) float64) [][]float32 {
	m := make([][]float32, rowCount)
	for row := range m {
		m[row] = make([]float32, columnCount)
		for column := range m[row] {
			m[row][column] = float32(getValue(row, column))
		}
	}
	return m
}

const smallModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// convertSmallModel converts smallModel to GGUF and returns the file's path. Its directory has no other model files.
func convertSmallModel(t *testing.T) string {
	const name = "smollm2.gguf"
	return filepath.Join(installOnce(t, "gguf", []byte(smallModel), func(outputDirectory string) {
		directory := downloadModel(t, smallModel)
		readFile := func(name string) []byte { return testutil.Must(os.ReadFile(filepath.Join(directory, name))) }
		config := gjson.ParseBytes(readFile("config.json"))
		getInt := func(key string) int { return int(config.Get(key).Int()) }
		g, _ := newGGUFWriter(readFile("tokenizer.json"), "smollm", gjson.GetBytes(readFile("tokenizer_config.json"), "chat_template").Str,
			getInt("num_hidden_layers"), getInt("hidden_size"), getInt("intermediate_size"),
			getInt("num_attention_heads"), getInt("num_key_value_heads"), config.Get("rope_theta").Num)
		names := strings.NewReplacer(".weight", "", "model.layers", "blk", "model.embed_tokens", "token_embd", "model.norm", "output_norm",
			"input_layernorm", "attn_norm", "post_attention_layernorm", "ffn_norm", "self_attn.o_proj", "attn_output",
			"self_attn.", "attn_", "mlp.", "ffn_", "_proj", "")
		weights, headSize := readFile("model.safetensors"), getInt("hidden_size")/getInt("num_attention_heads")
		dataOffset := 8 + int(binary.LittleEndian.Uint64(weights))
		for name, tensor := range gjson.ParseBytes(weights[8:dataOffset]).Map() {
			if shape := append([]gjson.Result{{Num: 1}}, tensor.Get("shape").Array()...); len(shape) > 1 {
				rowCount, columnCount := int(shape[len(shape)-2].Num), int(shape[len(shape)-1].Num)
				data := weights[dataOffset+int(tensor.Get("data_offsets.0").Int()):]
				usesRoPE := strings.Contains(name, "q_proj") || strings.Contains(name, "k_proj")
				g.addTensor(names.Replace(name), newMatrix(rowCount, columnCount, func(row, column int) float64 {
					if index := row % headSize; usesRoPE { // llama.cpp's RoPE pairs adjacent dimensions instead of the two halves
						row += index/2 + index%2*headSize/2 - index
					}
					return float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*(row*columnCount+column):])) << 16))
				})...)
			}
		}
		g.writeFile(t, filepath.Join(outputDirectory, name))
	}), name)
}

// echoPromptTokens is the prompt length that an echo model requires.
const echoPromptTokens = 512

// writeEchoModel writes a model that repeats its prompt, as far as the grammar allows. The first half of the hidden state encodes the
// token. One attention head copies that code from a fixed distance into the second half, which the output layer reads.
func writeEchoModel(t *testing.T, tokenizerJSON []byte, template string) string {
	const codeSize, hiddenSize, theta = 64, 128, 10000.0
	g, vocabSize := newGGUFWriter(tokenizerJSON, "qwen2", template, 1, hiddenSize, 32, 1, 1, theta)
	random := rand.New(rand.NewPCG(1, 1))
	// Column 0 of each code is 1.
	codes := newMatrix(vocabSize, codeSize, func(_, column int) float64 { return float64(2*max(random.IntN(2), 1-min(1, column)) - 1) })
	valueIf := func(condition bool, value float64) float64 { return map[bool]float64{true: value}[condition] }
	g.addTensor("token_embd", newMatrix(vocabSize, hiddenSize, func(id, column int) float64 {
		return valueIf(column < codeSize, float64(codes[id][column%codeSize]))
	})...)
	g.addTensor("output", newMatrix(vocabSize, hiddenSize, func(id, column int) float64 {
		return valueIf(column >= codeSize, float64(codes[id][column%codeSize])/20)
	})...)
	for name, tensor := range map[string][][]float32{
		"attn_k": newMatrix(hiddenSize, hiddenSize, func(row, column int) float64 { return valueIf(column == 0 && row%2 == 0, 1) }),
		"attn_q": newMatrix(hiddenSize, hiddenSize, func(row, column int) float64 {
			sin, cos := math.Sincos(-(echoPromptTokens - 1) * math.Pow(theta, -float64(row/2)/codeSize))
			return valueIf(column == 0, 60*[]float64{cos, sin}[row%2])
		}),
		"attn_v":      newMatrix(hiddenSize, hiddenSize, func(row, column int) float64 { return valueIf(row == column+codeSize, 1) }),
		"attn_output": newMatrix(hiddenSize, hiddenSize, func(row, column int) float64 { return valueIf(row == column, 1) }),
		"ffn_gate":    newMatrix(32, hiddenSize, getZero), "ffn_up": newMatrix(32, hiddenSize, getZero),
		"ffn_down": newMatrix(hiddenSize, 32, getZero),
	} {
		g.addTensor(fmt.Sprint("blk.0.", name), tensor...)
	}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		g.addTensor(name, newMatrix(1, hiddenSize, func(int, int) float64 { return 1 })...)
	}
	return g.writeFile(t, filepath.Join(t.TempDir(), "echo.gguf"))
}

func getZero(int, int) float64 { return 0 }

// A vocabulary rebuilt from what llama-server exposes, and the known pre-tokenizer patterns, must tokenize like the vendor's
// tokenizer.json.
func TestRebuiltVocabularies(t *testing.T) {
	prose, conversations := testutil.Must(os.ReadFile("../docs/engines.md")), testutil.Must(os.ReadFile("testdata/conversations.json"))
	text := token.Piece{Text: string(prose) + string(conversations)}
	for _, name := range []string{"smollm2", "qwen3", "llama3_1", "deepseek_v3", "gptoss"} {
		vendorTokenizer := parseTokenizer(t, filepath.Join(installVocabulary(t, name), "tokenizer.json"))
		pieces := make([]string, vendorTokenizer.VocabSize())
		for id := range pieces {
			pieces[id] = vendorTokenizer.Piece(token.ID(id)).Text
		}
		metadata := testutil.Must(gguf.RebuildMetadata(pieces, vendorTokenizer.Encode(token.Piece{Text: gguf.SampleText})))
		rebuiltTokenizer := testutil.Must(token.Parse(testutil.Must(metadata.ReadFile("tokenizer.json"))))
		if actual, expected := rebuiltTokenizer.Encode(text), vendorTokenizer.Encode(text); !slices.Equal(actual, expected) {
			t.Errorf("%s: got %d tokens, which differ from the %d expected tokens", name, len(actual), len(expected))
		}
		for _, tokenText := range vendorTokenizer.ControlTokens() {
			if _, ok := rebuiltTokenizer.LookupControl(tokenText); !ok {
				t.Errorf("%s: %s is not a control token in the rebuilt vocabulary", name, tokenText)
			}
		}
	}
}
