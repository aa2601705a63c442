package main

// These kernels multiply a 64 by 64 matrix by many tokens. Each keeps the accumulators of a strip of outputs for a group of tokens
// in registers, so that the group shares each matrix load and no horizontal sum is needed.

// prefetchDistance is the offset in bytes at which matMul prefetches weights.
const prefetchDistance = 12288

// A registerTile holds the registers of such a kernel.
type registerTile struct {
	*builder
	sums         [][]vec // by token, then vector of the strip
	row          []vec   // the strip of one row of the matrix
	factor       vec
	stripLanes   int
	stripCount   int
	outerCounter reg // loop counters
	innerCounter reg
}

func newRegisterTile(b *builder, tokenCount int) *registerTile {
	regs := &registerTile{builder: b, row: b.allocVectors(b.stripVectorCount), factor: b.allocVector()}
	regs.outerCounter, regs.innerCounter = b.allocRegister(), b.allocRegister()
	regs.stripLanes = b.stripVectorCount * b.laneCount
	regs.stripCount = width / regs.stripLanes
	for range tokenCount {
		regs.sums = append(regs.sums, b.allocVectors(b.stripVectorCount))
	}
	return regs
}

// forEachSum calls body with each accumulator of the first tokenCount tokens, and its address in dst.
func (regs *registerTile) forEachSum(tokenCount int, dst reg, body func(token int, i int, sum vec, address addr)) {
	for t, sums := range regs.sums[:tokenCount] {
		for i, sum := range sums {
			body(t, i, sum, dst.at(t*vecSize+i*regs.vectorBytes))
		}
	}
}

// addRow adds the matrix row, multiplied by each token's float at x, to that token's accumulators.
func (regs *registerTile) addRow(tokenCount int, x reg) {
	for t, sums := range regs.sums[:tokenCount] {
		regs.loadFactor(regs.factor, x.at(t*vecSize))
		for i, sum := range sums {
			regs.addMultiple(sum, regs.row[i], regs.factor)
		}
	}
	regs.advance(x, 4)
}

// forEachDot calls body for each accumulator, with the token's four bytes for step loaded in factor.
func (regs *registerTile) forEachDot(tokenCount, step int, x reg, body func(token, i int)) {
	for t := range tokenCount {
		regs.loadFactor(regs.factor, x.at(t*quantizedSize+4*step))
		for i := range regs.row {
			body(t, i)
		}
	}
}

// emitMatMul iterates over the blocks in order, and multiplies each by all tokens while it is in the L1 cache. It prefetches a
// later block at a constant rate, so that memory access and arithmetic overlap at any batch size.
func emitMatMul(b *builder) {
	regs := newRegisterTile(b, b.dotGroupSizes[0])
	dot := b.newDotEmitter(regs)
	w, blockCount, x := b.loadArg("weights_base"), b.loadArg("weights_len"), b.loadArg("x_base")
	prefetchStride, skipBytes := b.loadArg("prefetchStride"), b.loadArg("skipBytes")
	scales, prefetchAddress, dst, remaining := b.allocRegister(), b.allocRegister(), b.allocRegister(), b.allocRegister()

	multiplyFourColumns := func(tokenCount, step int) {
		for i, v := range regs.row {
			b.load(v, w.at(4*width*step+i*b.vectorBytes))
		}
		for line := 0; line < 4*regs.stripLanes; line += 64 {
			b.prefetch(prefetchAddress.at(line))
		}
		b.addWords(prefetchAddress, prefetchStride)
		dot.emitStep(tokenCount, step, x)
	}
	multiply := func(tokenCount int) {
		for t, sums := range regs.sums[:tokenCount] {
			if dot.emitStart == nil {
				break
			}
			dot.emitStart(sums[0], x.at(t*quantizedSize+quantizedSumOffset))
			for _, sum := range sums[1:] {
				b.move(sum, sums[0])
			}
		}
		b.emitFixedLoop(regs.innerCounter, width/4/b.unrollFactor, func() {
			for step := range b.unrollFactor {
				multiplyFourColumns(tokenCount, step)
			}
			b.advance(w, 4*width*b.unrollFactor)
			b.advance(x, 4*b.unrollFactor)
		})
		b.advance(x, -width)
	}
	accumulate := func(tokenCount int) {
		for i, v := range regs.row {
			b.loadFloat16(v, scales.at(i*b.vectorBytes/2))
		}
		regs.forEachSum(tokenCount, dst, func(t, i int, sum vec, address addr) {
			if i == 0 {
				b.broadcast(regs.factor, x.at(t*quantizedSize+quantizedScaleOffset))
			}
			b.apply(opToFloat, sum, sum, sum)
			b.apply(opMul, sum, sum, regs.row[i])
			b.addProduct(address, sum, regs.factor)
		})
	}
	setWeightAddress := func(r reg, offset int) {
		b.setWord(r, offset)
		b.addWords(r, w)
	}

	b.emitLoop(blockCount, func() {
		b.loadWord(dst, b.argAddress("dst_base"))
		b.loadWord(remaining, b.argAddress("dst_len"))
		setWeightAddress(prefetchAddress, prefetchDistance)
		b.emitGroupLoops(remaining, b.dotGroupSizes, func(tokenCount int) {
			setWeightAddress(scales, blockScaleOffset)
			b.emitFixedLoop(regs.outerCounter, regs.stripCount, func() {
				multiply(tokenCount)
				accumulate(tokenCount)
				b.advance(w, 4*regs.stripLanes-blockScaleOffset)
				b.advance(scales, 2*regs.stripLanes)
				b.advance(dst, 4*regs.stripLanes)
			})
			b.advance(w, -4*width)
			b.advance(dst, (tokenCount-1)*vecSize)
			b.advance(x, tokenCount*quantizedSize)
		})
		b.advance(w, blockSize)
		b.addWords(x, skipBytes)
	})
}

// emitComputeScores uses one lane per position, and prefetches the values that accumulateValues reads next.
func emitComputeScores(b *builder) {
	regs := newRegisterTile(b, b.groupSizes[0])
	dst, remaining, q, kvTile := b.loadArg("dst_base"), b.loadArg("dst_len"), b.loadArg("queries_base"), b.allocRegister()
	pages := make([]reg, regs.stripLanes/pageTokens)
	for i := range pages {
		pages[i] = b.allocRegister()
	}
	b.emitGroupLoops(remaining, b.groupSizes, func(tokenCount int) {
		b.loadWord(kvTile, b.argAddress("tile"))
		b.emitFixedLoop(regs.outerCounter, regs.stripCount, func() {
			for i, page := range pages {
				b.loadWord(page, kvTile.at(8*i))
			}
			regs.forEachSum(tokenCount, dst, func(_, _ int, sum vec, address addr) { b.load(sum, address) })
			b.emitFixedLoop(regs.innerCounter, width, func() {
				for i, v := range regs.row {
					position := i * b.laneCount
					b.loadFloat16(v, pages[position/pageTokens].at(position%pageTokens*2))
				}
				for _, page := range pages {
					b.prefetch(page.at(pageValuesOffset))
					b.advance(page, 2*pageTokens)
				}
				regs.addRow(tokenCount, q)
			})
			regs.forEachSum(tokenCount, dst, func(_, _ int, sum vec, address addr) { b.store(address, sum) })
			b.advance(q, -vecSize)
			b.advance(dst, 4*regs.stripLanes)
			b.advance(kvTile, 8*len(pages))
		})
		b.advance(dst, (tokenCount-1)*vecSize)
		b.advance(q, tokenCount*vecSize)
	})
}

// emitAccumulateValues uses one lane per dimension, and prefetches the keys of the next KV tile.
func emitAccumulateValues(b *builder) {
	const tilePages = width / pageTokens
	regs := newRegisterTile(b, b.groupSizes[0])
	dst, remaining, weights, state := b.loadArg("dst_base"), b.loadArg("dst_len"), b.loadArg("weights_base"), b.loadArg("state_base")
	kvTile, remainingPages := b.allocRegister(), b.allocRegister()
	page, nextPage, column := b.allocRegister(), b.allocRegister(), b.allocRegister()
	b.emitGroupLoops(remaining, b.groupSizes, func(tokenCount int) {
		b.setWord(column, 0)
		b.emitFixedLoop(regs.outerCounter, regs.stripCount, func() {
			regs.forEachSum(tokenCount, dst, func(t, i int, sum vec, address addr) {
				if i == 0 {
					b.broadcast(regs.factor, state.at(t*softmaxSize+softmaxRescaleOffset))
				}
				b.load(sum, address)
				b.apply(opMul, sum, sum, regs.factor)
			})
			b.loadWord(kvTile, b.argAddress("tile"))
			b.emitFixedLoop(remainingPages, tilePages, func() {
				b.loadWord(page, kvTile.at(0))
				b.loadWord(nextPage, kvTile.at(8*tilePages))
				b.addWords(page, column)
				b.addWords(nextPage, column)
				b.emitFixedLoop(regs.innerCounter, pageTokens, func() {
					for i, v := range regs.row {
						b.loadFloat16(v, page.at(pageValuesOffset+i*b.vectorBytes/2))
					}
					for line := 0; line < 2*regs.stripLanes; line += 64 {
						b.prefetch(nextPage.at(line))
					}
					b.advance(page, 2*width)
					b.advance(nextPage, 2*width)
					regs.addRow(tokenCount, weights)
				})
				b.advance(kvTile, 8)
			})
			regs.forEachSum(tokenCount, dst, func(_, _ int, sum vec, address addr) { b.store(address, sum) })
			b.advance(weights, -vecSize)
			b.advance(dst, 4*regs.stripLanes)
			b.advance(column, 2*regs.stripLanes)
		})
		b.advance(dst, (tokenCount-1)*vecSize)
		b.advance(weights, tokenCount*vecSize)
		b.advance(state, tokenCount*softmaxSize)
	})
}
