package transformer

import (
	"cmp"
	"fmt"
	"math"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// ropeConfig holds the RoPE settings of config.json. Version 5 of transformers moved them all into rope_parameters.
type ropeConfig struct {
	Theta               float64        `json:"rope_theta"`
	PartialRotaryFactor float64        `json:"partial_rotary_factor"`
	Interleaved         bool           `json:"rope_interleaved"`
	Scaling             ropeParameters `json:"rope_scaling"`
	Parameters          ropeParameters `json:"rope_parameters"`
}

type ropeParameters struct {
	RopeType            string          `json:"rope_type"`
	Type                string          `json:"type"`
	Theta               float64         `json:"rope_theta"`
	PartialRotaryFactor float64         `json:"partial_rotary_factor"`
	Factor              float64         `json:"factor"`
	LowFreqFactor       float64         `json:"low_freq_factor"`
	HighFreqFactor      float64         `json:"high_freq_factor"`
	OriginalContext     float64         `json:"original_max_position_embeddings"`
	PerLayer            *ropeParameters `json:"full_attention"`
}

// computeFrequencies returns the angle per position, in radians, of each pair of dimensions.
func (s ropeConfig) computeFrequencies(headDim, contextLength int) ([]float32, error) {
	r := cmp.Or(s.Scaling, s.Parameters)
	ropeType := cmp.Or(r.RopeType, r.Type, "default")
	theta := cmp.Or(r.Theta, s.Theta, s.Parameters.Theta, 10000)
	switch {
	case ropeType != "default" && ropeType != "llama3":
		return nil, newUnsupportedError("rope_type %q", ropeType)
	case cmp.Or(r.PartialRotaryFactor, s.PartialRotaryFactor, 1) != 1:
		return nil, newUnsupportedError("partial_rotary_factor")
	case s.Interleaved:
		return nil, newUnsupportedError("rope_interleaved")
	case r.PerLayer != nil:
		return nil, newUnsupportedError("rope_parameters by layer type")
	case theta < 1:
		return nil, fmt.Errorf("config.json: rope_theta is %g, and must be at least 1", theta)
	case ropeType == "llama3" && (r.Factor < 1 || r.LowFreqFactor <= 0 || r.HighFreqFactor < r.LowFreqFactor):
		return nil, fmt.Errorf("config.json: llama3 rope needs factor (%g) >= 1 and 0 < low_freq_factor (%g) <= high_freq_factor (%g)",
			r.Factor, r.LowFreqFactor, r.HighFreqFactor)
	}
	frequencies := make([]float32, headDim/2)
	for i := range frequencies {
		f := math.Pow(theta, -2*float64(i)/float64(headDim))
		// Llama 3 divides the frequencies with few rotations in the original context by Factor, and interpolates in between.
		rotationCount := cmp.Or(r.OriginalContext, float64(contextLength)) * f / (2 * math.Pi)
		if ropeType == "llama3" && rotationCount < r.HighFreqFactor {
			smoothing := max(0, (rotationCount-r.LowFreqFactor)/(r.HighFreqFactor-r.LowFreqFactor))
			f *= smoothing + (1-smoothing)/r.Factor
		}
		frequencies[i] = float32(f)
	}
	return frequencies, nil
}

// computeAngles sets dst to the cosines and sines that kernel.ApplyRoPE needs for one chunk of a head at position.
func (c *Config) computeAngles(dst *kernel.Vec, chunk, position int) {
	const pairsPerChunk = kernel.Width / 2
	frequencies := c.frequencies[chunk*pairsPerChunk:]
	for i, f := range frequencies[:min(pairsPerChunk, len(frequencies))] {
		sin, cos := math.Sincos(float64(f * float32(position)))
		dst[i], dst[pairsPerChunk+i] = float32(cos), float32(sin)
	}
}
