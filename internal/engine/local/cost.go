package local

import (
	"math"
	"time"
)

// costCurveKnots lists the token counts at which the cost curve is learned. It is linear between them.
var costCurveKnots = [...]int{1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024}

// A backend may rebuild its compute graph when the batch shape changes, and is fastest again after warmUpPasses passes.
const warmUpPasses = 2

// A batchShape is the size of a pass.
type batchShape struct{ tokenCount, rowCount int }

// A costModel learns how the time of a pass, with its decode steps, grows with its token count.
// That is nearly flat at first on some processors, and steep from the start on others.
//
// The logarithm of the time is logScale + logCurve(tokenCount), plus logRepeatFactor if the shape is that of the passes before.
// logScale follows each pass closely, and so absorbs what affects all sizes alike, such as the context length or other load.
type costModel struct {
	logScale        float64
	logCurve        [len(costCurveKnots)]float64
	sampleCounts    [len(costCurveKnots)]float64
	logRepeatFactor float64 // at most 0

	lastShape   batchShape
	repeatCount int // consecutive passes before the last that had lastShape
}

// newCostModel starts from a straight line whose slope is tokenCost.
func newCostModel(tokenCost float64) *costModel {
	c := &costModel{}
	for i, tokenCount := range costCurveKnots {
		c.logCurve[i] = math.Log(1 + float64(tokenCount-1)*tokenCost)
	}
	return c
}

// findKnot returns the index of the knot at or below tokenCount, and tokenCount's fraction of the distance to the next.
func findKnot(tokenCount int) (index int, fraction float64) {
	for index < len(costCurveKnots)-2 && costCurveKnots[index+1] <= tokenCount {
		index++
	}
	return index, float64(tokenCount-costCurveKnots[index]) / float64(costCurveKnots[index+1]-costCurveKnots[index])
}

// estimateCost returns the relative cost of a pass with a new shape. It grows with tokenCount, however noisy the samples were.
func (c *costModel) estimateCost(tokenCount int) float64 {
	index, fraction := findKnot(tokenCount)
	low, high := 0.0, math.Exp(c.logCurve[0])
	minSlope := 0.002 * high
	for i := range index + 1 {
		low, high = high, max(math.Exp(c.logCurve[i+1]), high+minSlope*float64(costCurveKnots[i+1]-costCurveKnots[i]))
	}
	return low + fraction*(high-low)
}

// estimateMinTokenCost returns the cost of one token in the most efficient batch.
func (c *costModel) estimateMinTokenCost() float64 {
	minCost := c.estimateCost(1)
	for tokenCount := 8; tokenCount <= 64; tokenCount *= 2 {
		minCost = min(minCost, c.estimateCost(tokenCount)/float64(tokenCount))
	}
	return minCost
}

// estimateRepeatSaving returns what running shape next saves because the last pass had it too.
// Another shape would cost one slow pass, and then the warm-up again.
func (c *costModel) estimateRepeatSaving(shape batchShape) float64 {
	if shape != c.lastShape {
		return 0
	}
	return float64(min(c.repeatCount, warmUpPasses)+1) * (1 - math.Exp(c.logRepeatFactor)) * c.estimateCost(shape.tokenCount)
}

func (c *costModel) recordPass(shape batchShape, duration time.Duration) {
	isFirst := c.lastShape == batchShape{}
	c.repeatCount++
	if shape != c.lastShape {
		c.lastShape, c.repeatCount = shape, 0
	}
	index, fraction := findKnot(shape.tokenCount)
	fraction = min(fraction, 1)
	logEstimate := c.logScale + math.Log((1-fraction)*math.Exp(c.logCurve[index])+fraction*math.Exp(c.logCurve[index+1]))
	isWarm := c.repeatCount >= warmUpPasses
	if isWarm {
		logEstimate += c.logRepeatFactor
	}
	residual := math.Log(max(duration, time.Microsecond).Seconds()) - logEstimate
	if isFirst {
		c.logScale = residual
		return
	}
	c.logScale += 0.4 * residual
	residual = max(-0.3, min(residual, 0.3)) // one stalled pass must not distort the curve
	if c.repeatCount == warmUpPasses {
		c.logRepeatFactor = min(0, c.logRepeatFactor+0.2*residual)
		return
	}
	for i, weight := range [2]float64{1 - fraction, fraction} {
		c.sampleCounts[index+i] += weight
		c.logCurve[index+i] += weight * residual * max(0.05, 1/(2+c.sampleCounts[index+i]/3))
	}
}
