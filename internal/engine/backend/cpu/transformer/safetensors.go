package transformer

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// maxHeaderBytes is the safetensors format's limit on the header size.
const maxHeaderBytes = 100_000_000

// A tensor is an entry of a safetensors file.
type tensor struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
	data    *io.SectionReader
}

var dtypeBytes = map[string]int{"BF16": 2, "F16": 2, "F32": 4}

// readTensorIndex returns the tensors of a safetensors file by name.
func readTensorIndex(file io.ReaderAt, size int64) (map[string]tensor, error) {
	var prefix [8]byte
	if _, err := file.ReadAt(prefix[:], 0); err != nil {
		return nil, fmt.Errorf("reading the header: %w", err)
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > maxHeaderBytes || int64(length) > size-8 {
		return nil, fmt.Errorf("the header length of %d bytes is longer than the file or the limit of %d", length, maxHeaderBytes)
	}
	var entries map[string]jsontext.Value
	header := jsontext.NewDecoder(io.NewSectionReader(file, 8, int64(length)), lenientOptions)
	if err := json.UnmarshalDecode(header, &entries); err != nil {
		return nil, fmt.Errorf("reading the header: %w", err)
	}
	delete(entries, "__metadata__")
	start, tensors := 8+int64(length), map[string]tensor{}
	for name, entry := range entries {
		var t tensor
		if err := json.Unmarshal(entry, &t, lenientOptions); err != nil {
			return nil, fmt.Errorf("tensor %s: %w", name, err)
		}
		begin, end := t.Offsets[0], t.Offsets[1]
		if begin < 0 || end < begin || end > size-start {
			return nil, fmt.Errorf("tensor %s has the data_offsets %v, outside the file's %d data bytes", name, t.Offsets, size-start)
		}
		t.data = io.NewSectionReader(file, start+begin, end-begin)
		tensors[name] = t
	}
	return tensors, nil
}

// validate returns an error unless the tensor has a supported dtype, the given shape and the matching size.
func (t tensor) validate(shape ...int) error {
	size := int64(dtypeBytes[t.Type])
	if size == 0 {
		return newUnsupportedError("weights of type %q", t.Type)
	}
	if !slices.Equal(t.Shape, shape) {
		return fmt.Errorf("its shape is %v, but config.json needs %v", t.Shape, shape)
	}
	for _, n := range shape {
		size *= int64(n)
	}
	if size != t.data.Size() {
		return fmt.Errorf("it has %d bytes, but its shape needs %d", t.data.Size(), size)
	}
	return nil
}

var errNotFinite = errors.New("it has a weight that is infinite, NaN or outside the float16 range of a block's scale")

// read fills dst with the elements from index start. raw is a scratch buffer of the same length.
func (t tensor) read(dst []float32, start int, raw []uint32) error {
	size := dtypeBytes[t.Type]
	if _, err := t.data.ReadAt(kernel.Cast[byte](raw)[:size*len(dst)], int64(start)*int64(size)); err != nil {
		return err
	}
	words := kernel.Cast[uint16](raw)[:len(dst)]
	switch t.Type {
	case "BF16":
		for i, word := range words {
			dst[i] = math.Float32frombits(uint32(word) << 16)
		}
	case "F16":
		for i, word := range words {
			dst[i] = float16.Frombits(word).Float32()
		}
	default:
		copy(dst, kernel.Cast[float32](raw))
	}
	const exponentMask = 0xff << 23
	if slices.ContainsFunc(kernel.Cast[uint32](dst), func(bits uint32) bool { return bits&exponentMask == exponentMask }) {
		return errNotFinite
	}
	return nil
}
