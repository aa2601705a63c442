package main

import "slices"

// emitQuantize keeps a whole Vec in registers from the Hadamard transform until the bytes are stored.
func emitQuantize(b *builder) {
	dst, src, remaining, signs := b.loadArg("dst_base"), b.loadArg("src_base"), b.loadArg("src_len"), b.loadArg("signs")
	absMask, minRange := b.constantBits(1<<31-1), b.constantFloat(1e-30)
	maxInt8, dequantizeFactor := b.constantFloat(127), b.constantFloat(1.0/(127*127*width))
	limits, maximum, sum, tmp, candidate := b.loadArg("limits"), b.allocVector(), b.allocVector(), b.allocVector(), b.allocVector()
	x := b.allocVectors(width / b.laneCount)
	emitIfLimited := func(body func()) {
		done := b.newLabel()
		b.jumpIfBelow(limits, 1, done)
		body()
		b.emitLabel(done)
	}
	updateMaximum := func(factor addr) {
		b.broadcast(tmp, factor)
		b.apply(opMul, candidate, candidate, tmp)
		b.apply(opMax, maximum, candidate, maximum)
	}
	var scratch vec // needed only if a vector is shorter than a subgroup
	if b.laneCount < subgroupLength {
		scratch = b.allocVector()
	}
	// reduceSubgroups reduces term over each of the two subgroups of run, into lanes 0 and 2 of sum. The order of the additions
	// is the same for every vector length.
	reduceSubgroups := func(o op, run []vec, emitTerm func(dst, v vec)) {
		emitTerm(sum, run[0])
		if len(run) > 1 {
			emitTerm(tmp, run[len(run)/2])
			b.apply(o, sum, sum, tmp)
		}
		if len(run) > 2 {
			emitTerm(scratch, run[1])
			emitTerm(tmp, run[3])
			b.apply(o, scratch, scratch, tmp)
			b.apply(o, sum, sum, scratch)
		}
		for _, distance := range []int{8, 4, 1} {
			if distance < b.laneCount {
				b.swapLanes(tmp, sum, distance)
				b.apply(o, sum, sum, tmp)
			}
		}
	}
	runLength := 2 * subgroupLength / b.laneCount // in vectors
	b.emitLoop(remaining, func() {
		for i, v := range x {
			b.load(v, src.at(i*b.vectorBytes))
		}
		for stage := 0; 1<<stage < b.laneCount; stage++ {
			b.load(sum, signs.at(64*stage))
			for _, v := range x {
				b.swapLanes(tmp, v, 1<<stage)
				b.mulAdd(v, v, sum, tmp)
			}
		}
		for distance := 1; distance < len(x); distance *= 2 {
			for i := range x {
				if j := i | distance; i != j {
					b.apply(opSub, tmp, x[i], x[j])
					b.apply(opAdd, x[i], x[i], x[j])
					x[j], tmp = tmp, x[j]
				}
			}
		}

		b.move(maximum, minRange)
		for _, v := range x {
			b.apply(opAnd, tmp, v, absMask)
			b.apply(opMax, maximum, tmp, maximum)
		}
		emitIfLimited(func() {
			b.zero(candidate)
			for _, v := range x {
				b.swapLanes(tmp, v, 1)
				b.apply(opAdd, tmp, tmp, v)
				b.apply(opAnd, tmp, tmp, absMask)
				b.apply(opMax, candidate, tmp, candidate)
			}
			updateMaximum(limits.at(0))
			b.zero(candidate)
			for run := range slices.Chunk(x, runLength) {
				reduceSubgroups(opAdd, run, func(dst, v vec) { b.apply(opMul, dst, v, v) })
				b.apply(opMax, candidate, sum, candidate)
			}
			b.apply(opSqrt, candidate, candidate, candidate)
			updateMaximum(limits.at(4))
		})
		b.reduce(opMax, maximum, tmp)
		b.apply(opMul, tmp, maximum, dequantizeFactor)
		b.storeLane(dst.at(quantizedScaleOffset), tmp)
		b.apply(opDiv, maximum, maxInt8, maximum)

		for _, v := range x {
			b.apply(opMul, v, v, maximum)
			b.apply(opToInt, v, v, v)
		}
		emitIfLimited(func() {
			// Each 32-bit store overlaps the next 16-bit field, and the last overlaps the offset field, which is written afterwards.
			for i := range len(x) / runLength {
				reduceSubgroups(opAddInt, x[i*runLength:][:runLength], b.move)
				b.shiftLeft(sum, 7)
				b.storeLane(dst.at(quantizedSubgroupsOffset+4*i), sum)
				b.swapLanes(tmp, sum, 2)
				b.storeLane(dst.at(quantizedSubgroupsOffset+4*i+2), tmp)
			}
		})
		b.zero(sum)
		for i, v := range x {
			b.apply(opAddInt, sum, sum, v)
			b.storeBytes(dst.at(i*b.laneCount), v, tmp)
		}
		b.reduce(opAddInt, sum, tmp)
		b.apply(opToFloat, sum, sum, sum)
		b.zero(tmp)
		b.apply(opSub, sum, tmp, sum)
		b.apply(opToInt, sum, sum, sum)
		b.shiftLeft(sum, 7)
		b.storeLane(dst.at(quantizedSumOffset), sum)
		b.advance(src, vecSize)
		b.advance(dst, quantizedSize)
	})
}
