package main

// AMX multiplies a strip of a block by up to 16 tokens in one instruction, in tile registers. The sums are stored to memory, and
// AVX-512 then scales them, with results bit-identical to those of emitMatMul.

type tile int

const (
	tileRows      = 16
	tileBytes     = 64 // in a row
	groupSumBytes = tileRows * vecSize

	// Tiles 0 to 3 hold the strips of a block. The last three hold the sums in rotation.
	tokenTile    tile = 4
	firstSumTile tile = 5
	tileCount         = 8
)

// An amxBuilder holds the registers of emitAMXMatMul.
type amxBuilder struct {
	*builder
	x86                             *x86
	stride                          reg // allocated first, since the instruction encodings assume that register (BX)
	prefetchAddress, prefetchStride reg

	// The token group whose sums are not yet scaled.
	sums, dst, x, count reg
	rowScales           []vec
	offset, scale, sum  vec
}

// emitAMXMatMul interleaves the scaling of each group's sums with the multiplication of the next group, so that neither the AMX
// unit nor the vector unit stalls.
func emitAMXMatMul(b *builder) {
	t := &amxBuilder{
		builder: b, x86: b.machine.(*x86),
		stride: b.allocRegister(), prefetchAddress: b.allocRegister(), prefetchStride: b.allocRegister(),
		sums: b.allocRegister(), dst: b.allocRegister(), x: b.allocRegister(), count: b.allocRegister(),
		rowScales: b.allocVectors(b.stripVectorCount), offset: b.allocVector(), scale: b.allocVector(), sum: b.allocVector(),
	}
	w, x := b.loadArg("weights_base"), b.loadArg("x_base")
	dst, remaining, count, sums := b.allocRegister(), b.allocRegister(), b.allocRegister(), b.allocRegister()
	emitInstruction := t.x86.emitInstruction

	const blockCountSlot, groupSizeSlot, firstGroupSizeSlot = "0(SP)", "8(SP)", "16(SP)"
	b.localBytes = 3*8 + tileBytes + 2*groupSumBytes
	b.loadWord(remaining, b.argAddress("weights_len"))
	emitInstruction("MOVQ", remaining, blockCountSlot)
	emitInstruction("LEAQ", "87(SP)", sums) // aligned, after those three words
	emitInstruction("ANDQ", -tileBytes, sums)
	emitInstruction("LEAQ", sums.at(groupSumBytes), t.sums)

	// All groups have the same size except for a shorter first one, whose tile load extends into the second group.
	b.loadWord(remaining, b.argAddress("dst_len"))
	emitInstruction("LEAQ", remaining.at(tileRows-1), count)
	emitInstruction("SHRQ", 4, count)
	emitInstruction("LEAQ", remaining.at(-1), "AX")
	emitInstruction("XORL", "DX", "DX")
	emitInstruction("DIVQ", count)
	emitInstruction("INCQ", "AX")
	emitInstruction("MOVQ", "AX", groupSizeSlot)
	emitInstruction("DECQ", count)
	emitInstruction("IMULQ", "AX", count)
	emitInstruction("SUBQ", count, remaining)
	emitInstruction("MOVQ", remaining, firstGroupSizeSlot)
	t.configure(sums)
	b.loadWord(t.prefetchStride, b.argAddress("prefetchStride")) // loaded after the division, which overwrites DX
	b.setWord(t.count, 0)

	nextBlock, nextGroup := b.newLabel(), b.newLabel()
	b.emitLabel(nextBlock)
	for strip := range b.stripVectorCount {
		t.loadTile(tile(strip), w.at(strip*tileBytes), 4*width)
	}
	emitInstruction("LEAQ", w.at(prefetchDistance), t.prefetchAddress)
	b.loadWord(dst, b.argAddress("dst_base"))
	b.loadWord(remaining, b.argAddress("dst_len"))
	emitInstruction("MOVQ", firstGroupSizeSlot, count)

	b.emitLabel(nextGroup)
	t.loadTile(tokenTile, x.at(0), quantizedSize)
	t.multiply(0)
	for strip := range b.stripVectorCount {
		if strip+1 < b.stripVectorCount {
			t.multiply(strip + 1)
		}
		t.scaleEveryFourth(strip)
		t.storeTile(sums.at(strip*tileBytes), vecSize, selectSumTile(strip))
	}
	for i, v := range t.rowScales {
		b.loadFloat16(v, w.at(blockScaleOffset+i*b.vectorBytes/2))
	}
	emitInstruction("XCHGQ", sums, t.sums)
	emitInstruction("MOVQ", dst, t.dst)
	emitInstruction("MOVQ", x, t.x)
	emitInstruction("MOVQ", count, t.count)
	emitInstruction("IMUL3Q", vecSize, count, "AX")
	emitInstruction("ADDQ", "AX", dst)
	emitInstruction("IMUL3Q", quantizedSize, count, "AX")
	emitInstruction("ADDQ", "AX", x)
	emitInstruction("SUBQ", count, remaining)
	emitInstruction("MOVQ", groupSizeSlot, count)
	emitInstruction("JNE", nextGroup)

	b.advance(w, blockSize)
	emitInstruction("ADDQ", b.argAddress("skipBytes"), x)
	emitInstruction("DECQ", blockCountSlot)
	emitInstruction("JNE", nextBlock)
	for start := range b.stripVectorCount {
		t.scaleEveryFourth(start)
	}
	t.emitEncoded("TILERELEASE", noPrefix, 0, 0x49, 0xc0)
}

// configure sets the strip tiles to tileRows rows and the other tiles to AX rows. It builds the configuration at scratch.
func (t *amxBuilder) configure(scratch reg) {
	const palette, widths, heights = 0, 16, 48
	t.zero(t.sum)
	t.store(scratch.at(0), t.sum)
	t.x86.emitInstruction("MOVB", 1, scratch.at(palette))
	for i := range tileCount {
		t.x86.emitInstruction("MOVB", tileBytes, scratch.at(widths+2*i))
		if tile(i) < tokenTile {
			t.x86.emitInstruction("MOVB", tileRows, scratch.at(heights+i))
		} else {
			t.x86.emitInstruction("MOVB", "AX", scratch.at(heights+i))
		}
	}
	t.x86.emitInstruction("MOVQ", scratch, "AX")
	t.emitEncoded("LDTILECFG (AX)", noPrefix, 0, 0x49, 0)
}

func selectSumTile(strip int) tile { return firstSumTile + tile(strip)%(tileCount-firstSumTile) }

func (t *amxBuilder) multiply(strip int) {
	sums := int(selectSumTile(strip))
	t.emitEncoded("TILEZERO", prefixF2, 0, 0x49, 0xc0|sums<<3)
	t.emitEncoded("TDPBSUD", prefixF3, tile(strip), 0x5e, 0xc0|sums<<3|int(tokenTile))
}

// scaleEveryFourth adds the pending sums of every fourth token from start to dst, and prefetches part of a later block.
func (t *amxBuilder) scaleEveryFourth(start int) {
	for range tileRows / t.stripVectorCount {
		for line := 0; line < 4*width; line += 64 {
			t.prefetch(t.prefetchAddress.at(line))
		}
		t.addWords(t.prefetchAddress, t.prefetchStride)
	}
	done := t.newLabel()
	for token := start; token < tileRows; token += t.stripVectorCount {
		t.jumpIfBelow(t.count, token+1, done)
		t.broadcast(t.offset, t.x.at(token*quantizedSize+quantizedSumOffset))
		t.broadcast(t.scale, t.x.at(token*quantizedSize+quantizedScaleOffset))
		for i, rowScale := range t.rowScales {
			offset := token*vecSize + i*t.vectorBytes
			t.x86.emitInstruction("VPADDD", t.sums.at(offset), t.offset, t.sum)
			t.apply(opToFloat, t.sum, t.sum, t.sum)
			t.apply(opMul, t.sum, t.sum, rowScale)
			t.addProduct(t.dst.at(offset), t.sum, t.scale)
		}
	}
	t.emitLabel(done)
}

func (t *amxBuilder) loadTile(dst tile, a addr, stride int) {
	t.moveTile("TILELOADD", prefixF2, dst, a, stride)
}

func (t *amxBuilder) storeTile(a addr, stride int, src tile) {
	t.moveTile("TILESTORED", prefixF3, src, a, stride)
}

func (t *amxBuilder) moveTile(name string, prefix int, operand tile, a addr, stride int) {
	const indexed, baseAXIndexBX = 0b100, 0b00_011_000
	t.x86.emitInstruction("LEAQ", a, "AX")
	t.setWord(t.stride, stride)
	t.emitEncoded(name+" (AX)(BX*1)", prefix, 0, 0x4b, int(operand)<<3|indexed, baseAXIndexBX)
}

const noPrefix, prefixF3, prefixF2 = 0, 2, 3

// emitEncoded emits an instruction as raw bytes, since the Go assembler does not support AMX.
func (t *amxBuilder) emitEncoded(name string, prefix int, thirdOperand tile, code ...int) {
	t.x86.emitBytes(name, append([]int{0xc4, 0xe2, int(15-thirdOperand)<<3 | prefix}, code...)...)
}
