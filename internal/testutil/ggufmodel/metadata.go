package ggufmodel

import (
	"bufio"
	"bytes"
	"maps"
	"slices"
)

// EncodeMetadata returns a file that has the given keys and no tensors, such as a vocabulary.
func EncodeMetadata(values map[string]any) []byte {
	b := &builder{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		b.addKey(key, values[key])
	}
	var file bytes.Buffer
	writer := bufio.NewWriter(&file)
	b.writeTo(writer)
	_ = writer.Flush() // a bytes.Buffer returns no error
	return file.Bytes()
}
