package main

import "math"

// The memory layout of kernel.SoftmaxState.
const (
	softmaxMaxOffset     = 0
	softmaxSumOffset     = 4
	softmaxRescaleOffset = 8
	softmaxSize          = 12
)

// newExp2Emitter allocates registers, and returns a function that emits v = 2^v for v up to 127. The relative error is at most 3e-6,
// and the result is 0 for v <= -127.
func newExp2Emitter(b *builder) func(v vec) {
	var coefficients []vec // Taylor coefficients, lowest order first
	for k, term := 1.0, 1.0; k <= 6; k++ {
		coefficients = append(coefficients, b.constantFloat(term))
		term *= math.Ln2 / k
	}
	lowerBound, integerPart, sum := b.constantFloat(-127), b.allocVector(), b.allocVector()
	return func(v vec) {
		b.apply(opMax, v, v, lowerBound)
		b.apply(opToInt, integerPart, v, v)
		b.apply(opToFloat, sum, integerPart, integerPart)
		b.apply(opSub, v, v, sum)
		b.move(sum, coefficients[len(coefficients)-1])
		for k := len(coefficients) - 2; k >= 0; k-- {
			b.mulAdd(sum, sum, v, coefficients[k])
		}
		// Adding to the exponent field of 1.0 gives 2^integerPart, or 0 at the lower bound.
		b.shiftLeft(integerPart, 23)
		b.apply(opAddInt, integerPart, integerPart, coefficients[0])
		b.apply(opMul, v, sum, integerPart)
	}
}

// emitExponentials stores 2^((src-maximum)*factor) for one Vec to dst, and adds it to sum.
func emitExponentials(b *builder, emitExp2 func(vec), dst, src reg, maximum, factor, sum, v vec) {
	b.forEachVector(width, func(offset int) {
		b.load(v, src.at(offset))
		b.apply(opSub, v, v, maximum)
		b.apply(opMul, v, v, factor)
		emitExp2(v)
		b.store(dst.at(offset), v)
		b.apply(opAdd, sum, sum, v)
	})
}

// emitLaneMax updates each lane of maximum with the values of the Vec at src.
func emitLaneMax(b *builder, maximum vec, src reg, tmp vec) {
	b.forEachVector(width, func(offset int) {
		b.load(tmp, src.at(offset))
		b.apply(opMax, maximum, tmp, maximum)
	})
}

func emitUpdateSoftmax(b *builder) {
	one := b.constantFloat(1)
	x, remaining, state := b.loadArg("scores_base"), b.loadArg("scores_len"), b.loadArg("state_base")
	exp, factor, maximum, sum, v := newExp2Emitter(b), b.broadcastArg("factor"), b.allocVector(), b.allocVector(), b.allocVector()
	previousMax, rescale := b.allocVector(), b.allocVector()
	b.emitLoop(remaining, func() {
		b.broadcast(previousMax, state.at(softmaxMaxOffset))
		b.move(maximum, previousMax)
		emitLaneMax(b, maximum, x, v)
		// The maximum rarely changes, and the horizontal reduction is slow.
		maxUnchanged := b.newLabel()
		b.move(rescale, one)
		b.apply(opXor, v, maximum, previousMax)
		b.jumpIfZero(v, maxUnchanged)
		b.reduce(opMax, maximum, v)
		b.storeLane(state.at(softmaxMaxOffset), maximum)
		b.apply(opSub, rescale, previousMax, maximum)
		b.apply(opMul, rescale, rescale, factor)
		exp(rescale)
		b.emitLabel(maxUnchanged)
		b.storeLane(state.at(softmaxRescaleOffset), rescale)
		b.zero(sum)
		emitExponentials(b, exp, x, x, maximum, factor, sum, v)
		b.reduce(opAdd, sum, v)
		b.broadcast(v, state.at(softmaxSumOffset))
		b.mulAdd(sum, v, rescale, sum)
		b.storeLane(state.at(softmaxSumOffset), sum)
		b.advance(x, vecSize)
		b.advance(state, softmaxSize)
	})
}

func emitFindMax(b *builder) {
	x, remaining, maximum, v := b.loadArg("x_base"), b.loadArg("x_len"), b.allocVector(), b.allocVector()
	b.move(maximum, b.constantFloat(math.Inf(-1)))
	b.emitLoop(remaining, func() {
		emitLaneMax(b, maximum, x, v)
		b.advance(x, vecSize)
	})
	b.reduce(opMax, maximum, v)
	b.storeLane(b.argAddress("ret"), maximum)
}

func emitExpSum(b *builder) {
	dst, src, remaining := b.loadArg("dst_base"), b.loadArg("src_base"), b.loadArg("src_len")
	exp, maximum, factor, sum, v := newExp2Emitter(b), b.broadcastArg("maximum"), b.broadcastArg("factor"), b.allocVector(), b.allocVector()
	b.zero(sum)
	b.emitLoop(remaining, func() {
		emitExponentials(b, exp, dst, src, maximum, factor, sum, v)
		b.advance(dst, vecSize)
		b.advance(src, vecSize)
	})
	b.reduce(opAdd, sum, v)
	b.storeLane(b.argAddress("ret"), sum)
}

func emitSwiGLU(b *builder) {
	gates, remaining, values := b.loadArg("gates_base"), b.loadArg("gates_len"), b.loadArg("values_base")
	exp, factor, upperBound, one := newExp2Emitter(b), b.constantFloat(-math.Log2E), b.constantFloat(64), b.constantFloat(1)
	x, v := b.allocVector(), b.allocVector()
	b.emitLoop(remaining, func() {
		b.forEachVector(width, func(offset int) {
			b.load(x, gates.at(offset))
			b.apply(opMul, v, x, factor)
			b.apply(opMin, v, v, upperBound)
			exp(v)
			b.apply(opAdd, v, v, one)
			b.apply(opDiv, x, x, v)
			b.load(v, values.at(offset))
			b.apply(opMul, x, x, v)
			b.store(gates.at(offset), x)
		})
		b.advance(gates, vecSize)
		b.advance(values, vecSize)
	})
}
