package kernel

import (
	"math"

	"github.com/x448/float16"
)

// PageTokens is the number of positions in a KV cache Page.
const PageTokens = 16

// TilePages is the number of pages that attention reads in one step.
const TilePages = Width / PageTokens

// Float16Vec is a Vec in half precision.
type Float16Vec [Width]float16.Float16

// A Page holds one chunk of one head's keys and values for PageTokens positions. All its values are finite, so a position with
// weight 0 contributes nothing.
type Page struct {
	keys   [Width][PageTokens]float16.Float16
	values [PageTokens]Float16Vec
}

// SetKey stores the key of a position.
func (p *Page) SetKey(position int, key *Float16Vec) {
	position %= PageTokens
	for i, half := range key {
		p.keys[i][position] = half
	}
}

// SetValue stores the value of a position.
func (p *Page) SetValue(position int, value *Float16Vec) { p.values[position%PageTokens] = *value }

// A KVTile holds the pages of 64 positions, followed by the pages to prefetch for the next step.
type KVTile [2 * TilePages]*Page

// A SoftmaxState is the state of one query's online softmax across KV tiles.
type SoftmaxState struct {
	max           float32 // the running maximum of the scores
	Sum           float32 // the running sum of the weights, by which the caller divides the output
	rescaleFactor float32 // the factor by which the last update of max scaled the earlier weights
}

// NewSoftmaxState returns the state before the first tile.
func NewSoftmaxState() SoftmaxState { return SoftmaxState{max: -math.MaxFloat32} }

// ConvertToFloat16 converts each Vec of src to dst. Values outside the float16 range saturate.
func ConvertToFloat16(dst []Float16Vec, src []Vec) {
	if len(src) > 0 {
		activeSet.convertToFloat16(dst[:len(src)], src)
	}
}

// ComputeScores adds the dot product of queries[q] and the key at position p of tile to dst[q][p].
func ComputeScores(dst, queries []Vec, tile *KVTile) {
	activeSet.computeScores(dst, queries[:len(dst)], tile)
}

// UpdateSoftmax converts the scores of the next tile, multiplied by factor, to weights in place, and updates state. A score of
// -Inf gets weight 0.
func UpdateSoftmax(scores []Vec, state []SoftmaxState, factor float32) {
	if len(scores) > 0 {
		activeSet.updateSoftmax(scores, state[:len(scores)], factor*math.Log2E)
	}
}

// AccumulateValues rescales dst, and adds the values of tile multiplied by the weights from the preceding UpdateSoftmax.
func AccumulateValues(dst, weights []Vec, state []SoftmaxState, tile *KVTile) {
	activeSet.accumulateValues(dst, weights[:len(dst)], state[:len(dst)], tile)
}
