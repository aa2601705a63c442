package sampling

import (
	"slices"

	"github.com/llamada/llamada/internal/model/token"
)

// A candidate is a token with its unnormalized probability.
type candidate struct {
	id     token.ID
	weight float32
}

func (c candidate) isRankedAbove(other candidate) bool {
	return c.weight > other.weight || c.weight == other.weight && c.id < other.id
}

func measureCount(candidate) float64    { return 1 }
func measureWeight(c candidate) float64 { return float64(c.weight) }

func sumWeights(candidates []candidate) float64 {
	sum := 0.0
	for _, c := range candidates {
		sum += float64(c.weight)
	}
	return sum
}

func removeBelow(candidates []candidate, minWeight float32) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return c.weight < minWeight })
}

// selectTop returns the fewest top-ranked candidates whose measures add up to target, or all candidates.
// It is a quickselect: it takes linear time and does not sort, but if target is reached, the lowest-ranked one comes last.
func selectTop(candidates []candidate, target float64, measure func(candidate) float64) []candidate {
	low, high := 0, len(candidates)
	for low < high {
		middle, last := (low+high)/2, high-1
		candidates[middle], candidates[last] = candidates[last], candidates[middle]
		pivot, split, sumAbovePivot := candidates[last], low, 0.0
		for i := low; i < last; i++ {
			if c := candidates[i]; c.isRankedAbove(pivot) {
				candidates[i], candidates[split] = candidates[split], c
				sumAbovePivot += measure(c)
				split++
			}
		}
		candidates[last], candidates[split] = candidates[split], pivot
		if sumAbovePivot >= target {
			high = split
			continue
		}
		target -= sumAbovePivot + measure(pivot)
		if target <= 0 {
			return candidates[:split+1]
		}
		low = split + 1
	}
	return candidates[:high]
}
