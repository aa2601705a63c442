package ggufmodel

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/llamada/llamada/internal/testutil"
)

// alignment is GGUF's default alignment of tensor data, in bytes.
const alignment = 32

// A builder collects the contents of a file.
type builder struct {
	Shape
	keyCount int
	metadata []byte // the encoded key-value pairs
	tensors  []tensor
}

// addHyperparameters adds keys under the architecture's prefix.
func (b *builder) addHyperparameters(values map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		b.addKey(b.Architecture+"."+key, values[key])
	}
}

func (b *builder) addKey(key string, value any) {
	const uint32Code, int32Code, float32Code, boolCode, stringCode, arrayCode uint32 = 4, 5, 6, 7, 8, 9
	var fields []any
	switch value := value.(type) {
	case int:
		fields = []any{uint32Code, uint32(value)}
	case float32:
		fields = []any{float32Code, value}
	case bool:
		fields = []any{boolCode, value}
	case string:
		fields = []any{stringCode, value}
	case []int32:
		fields = []any{arrayCode, int32Code, len(value), value}
	case []bool:
		fields = []any{arrayCode, boolCode, len(value), value}
	case []string:
		fields = []any{arrayCode, stringCode, len(value)}
		for _, element := range value {
			fields = append(fields, element)
		}
	default:
		panic(fmt.Sprintf("ggufmodel: key %s has the unsupported type %T", key, value))
	}
	b.keyCount++
	b.metadata = appendFields(appendFields(b.metadata, key), fields...)
}

// appendFields encodes fields in little-endian order. An int has 64 bits, and a string is preceded by its length.
func appendFields(data []byte, fields ...any) []byte {
	for _, field := range fields {
		switch field := field.(type) {
		case int:
			data = binary.LittleEndian.AppendUint64(data, uint64(field))
		case string:
			data = append(binary.LittleEndian.AppendUint64(data, uint64(len(field))), field...)
		default:
			data = testutil.Must(binary.Append(data, binary.LittleEndian, field))
		}
	}
	return data
}

// writeTo leaves any error in writer, whose Flush reports it.
func (b *builder) writeTo(writer *bufio.Writer) {
	const version uint32 = 3
	header := append(appendFields([]byte("GGUF"), version, len(b.tensors), b.keyCount), b.metadata...)
	offset := 0
	for _, t := range b.tensors {
		header = appendFields(header, t.name, uint32(len(t.dims)))
		for _, dim := range t.dims {
			header = appendFields(header, dim)
		}
		header = appendFields(header, t.dataType, offset)
		offset += t.byteCount() + len(makePadding(t.byteCount()))
	}
	_, _ = writer.Write(append(header, makePadding(len(header))...))
	generator := newWeightGenerator()
	for _, t := range b.tensors {
		for _, chunk := range generator.generateChunks(t) {
			_, _ = writer.Write(chunk)
		}
		_, _ = writer.Write(makePadding(t.byteCount()))
	}
}

func makePadding(byteCount int) []byte { return make([]byte, -byteCount&(alignment-1)) }
