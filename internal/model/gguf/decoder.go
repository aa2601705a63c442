// Package gguf reads the vocabulary, chat template and settings of a GGUF file,
// and presents them as the files of a model directory.
package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

// Metadata holds the key-value pairs of a file's header. A value is a string, a float64,
// a []string or a []float64; a boolean is 0 or 1.
type Metadata map[string]any

// Open reads the metadata of the file at path.
func Open(path string) (Metadata, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	metadata, err := decodeMetadata(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return metadata, nil
}

// maxMetadataBytes is far above the size of the largest real vocabulary.
const maxMetadataBytes = 256 << 20

// Limits on the length of one string and one array, which bound the allocations for a corrupt file.
const (
	maxStringBytes = 32 << 20
	maxArrayLength = 1 << 22
)

var errCorrupt = errors.New("the GGUF file is corrupt or truncated; download it again")

func decodeMetadata(file io.Reader) (Metadata, error) {
	d := &decoder{reader: bufio.NewReaderSize(io.LimitReader(file, maxMetadataBytes), 1<<16)}
	if magic := d.readUint(4); magic != uint64(binary.LittleEndian.Uint32([]byte("GGUF"))) {
		return nil, errors.New("not a GGUF file")
	}
	if version := d.readUint(4); version != 2 && version != 3 {
		return nil, fmt.Errorf("GGUF version %d is not supported", version)
	}
	d.readUint(8) // the tensor count
	metadata := Metadata{}
	for keyCount := d.readUint(8); keyCount > 0 && !d.hasFailed; keyCount-- {
		key := d.readString()
		metadata[key] = d.readValue(d.readUint(4))
	}
	if d.hasFailed {
		return nil, errCorrupt
	}
	return metadata, nil
}

// A decoder reads little-endian values. After its first failure, its results are meaningless and lengths are 0.
type decoder struct {
	reader    *bufio.Reader
	hasFailed bool
}

// GGUF's value types.
const (
	typeUint8 = iota
	typeInt8
	typeUint16
	typeInt16
	typeUint32
	typeInt32
	typeFloat32
	typeBool
	typeString
	typeArray
	typeUint64
	typeInt64
	typeFloat64
)

func (d *decoder) readFull(buffer []byte) {
	if _, err := io.ReadFull(d.reader, buffer); err != nil {
		d.hasFailed = true
	}
}

func (d *decoder) readUint(byteCount int) uint64 {
	var buffer [8]byte
	d.readFull(buffer[:byteCount])
	return binary.LittleEndian.Uint64(buffer[:])
}

func (d *decoder) readLength(maxLength uint64) int {
	length := d.readUint(8)
	d.hasFailed = d.hasFailed || length > maxLength
	if d.hasFailed {
		return 0
	}
	return int(length)
}

func (d *decoder) readString() string {
	text := make([]byte, d.readLength(maxStringBytes))
	d.readFull(text)
	return string(text)
}

func (d *decoder) readNumber(valueType uint64) float64 {
	switch valueType {
	case typeUint8, typeBool:
		return float64(d.readUint(1))
	case typeInt8:
		return float64(int8(d.readUint(1)))
	case typeUint16:
		return float64(d.readUint(2))
	case typeInt16:
		return float64(int16(d.readUint(2)))
	case typeUint32:
		return float64(d.readUint(4))
	case typeInt32:
		return float64(int32(d.readUint(4)))
	case typeUint64:
		return float64(d.readUint(8))
	case typeInt64:
		return float64(int64(d.readUint(8)))
	case typeFloat32:
		return float64(math.Float32frombits(uint32(d.readUint(4))))
	case typeFloat64:
		return math.Float64frombits(d.readUint(8))
	default: // includes nested arrays, which llama.cpp also rejects
		d.hasFailed = true
		return 0
	}
}

func (d *decoder) readValue(valueType uint64) any {
	if valueType == typeString {
		return d.readString()
	}
	if valueType != typeArray {
		return d.readNumber(valueType)
	}
	elementType := d.readUint(4)
	if elementType == typeString {
		return readArray(d, d.readString)
	}
	return readArray(d, func() float64 { return d.readNumber(elementType) })
}

func readArray[T any](d *decoder, readElement func() T) (elements []T) {
	for remainingCount := d.readLength(maxArrayLength); remainingCount > 0 && !d.hasFailed; remainingCount-- {
		elements = append(elements, readElement())
	}
	return elements
}

// getValue returns the value of key, or the zero value if it is missing or not a T.
func getValue[T any](m Metadata, key string) T {
	value, _ := m[key].(T)
	return value
}
