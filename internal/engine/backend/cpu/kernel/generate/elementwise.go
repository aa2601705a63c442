package main

func emitConvertToFloat16(b *builder) {
	dst, src, remaining := b.loadArg("dst_base"), b.loadArg("src_base"), b.loadArg("src_len")
	lowest, highest, v := b.constantFloat(-65504), b.constantFloat(65504), b.allocVector()
	b.emitLoop(remaining, func() {
		b.forEachVector(width, func(offset int) {
			b.load(v, src.at(offset))
			b.apply(opMax, v, v, lowest)
			b.apply(opMin, v, v, highest)
			b.storeFloat16(dst.at(offset/2), v)
		})
		b.advance(src, vecSize)
		b.advance(dst, vecSize/2)
	})
}

func emitAddSquares(b *builder) {
	sums, src, remaining := b.loadArg("sums_base"), b.loadArg("src_base"), b.loadArg("src_len")
	sum, v := b.allocVector(), b.allocVector()
	b.emitLoop(remaining, func() {
		b.zero(sum)
		b.forEachVector(width, func(offset int) {
			b.load(v, src.at(offset))
			b.mulAdd(sum, v, v, sum)
		})
		b.reduce(opAdd, sum, v)
		b.broadcast(v, sums.at(0))
		b.apply(opAdd, sum, sum, v)
		b.storeLane(sums.at(0), sum)
		b.advance(src, vecSize)
		b.advance(sums, 4)
	})
}

func emitScale(b *builder) {
	dst, src, remaining := b.loadArg("dst_base"), b.loadArg("src_base"), b.loadArg("src_len")
	weights, factors := b.loadArg("weights"), b.loadArg("factors_base")
	factor, weight, v := b.allocVector(), b.allocVector(), b.allocVector()
	b.emitLoop(remaining, func() {
		b.broadcast(factor, factors.at(0))
		b.forEachVector(width, func(offset int) {
			b.load(v, src.at(offset))
			b.load(weight, weights.at(offset))
			b.apply(opMul, v, v, factor)
			b.apply(opMul, v, v, weight)
			b.store(dst.at(offset), v)
		})
		b.advance(src, vecSize)
		b.advance(dst, vecSize)
		b.advance(factors, 4)
	})
}

func emitApplyRoPE(b *builder) {
	x, remaining, angles := b.loadArg("x_base"), b.loadArg("x_len"), b.loadArg("angles_base")
	first, second, cos, sin := b.allocVector(), b.allocVector(), b.allocVector(), b.allocVector()
	result, term := b.allocVector(), b.allocVector()
	b.emitLoop(remaining, func() {
		b.forEachVector(width/2, func(offset int) {
			b.load(first, x.at(offset))
			b.load(second, x.at(offset+vecSize/2))
			b.load(cos, angles.at(offset))
			b.load(sin, angles.at(offset+vecSize/2))
			b.apply(opMul, result, first, cos)
			b.apply(opMul, term, second, sin)
			b.apply(opSub, result, result, term)
			b.store(x.at(offset), result)
			b.apply(opMul, result, second, cos)
			b.mulAdd(result, first, sin, result)
			b.store(x.at(offset+vecSize/2), result)
		})
		b.advance(x, vecSize)
		b.advance(angles, vecSize)
	})
}
