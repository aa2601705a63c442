package gguf

import (
	"fmt"
	"os"
	"strings"
)

// Weights summarizes a model's tensors, for planning memory.
type Weights struct {
	Architecture string
	Bytes        int64 // the size of all of its files
	LayerCount   int
	HasExperts   bool
}

// DescribeWeights returns the summary of the model whose first file is at path.
func (m Metadata) DescribeWeights(path string) (Weights, error) {
	architecture := getValue[string](m, "general.architecture")
	weights := Weights{
		Architecture: architecture,
		LayerCount:   int(getValue[float64](m, architecture+".block_count")),
		HasExperts:   getValue[float64](m, architecture+".expert_count") > 1,
	}
	shardCount := max(1, int(getValue[float64](m, "split.count")))
	formatSuffix := func(shard int) string { return fmt.Sprintf("-%05d-of-%05d.gguf", shard, shardCount) }
	for shard := 1; shard <= shardCount; shard++ {
		info, err := os.Stat(strings.Replace(path, formatSuffix(1), formatSuffix(shard), 1))
		if err != nil {
			return weights, err
		}
		weights.Bytes += info.Size()
	}
	return weights, nil
}
