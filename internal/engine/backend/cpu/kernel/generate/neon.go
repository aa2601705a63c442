package main

import "fmt"

// neon emits arm64 code with the dot product extension. The Go assembler lacks most vector arithmetic, so those instructions are
// WORD directives with the Arm mnemonic in a comment.
type neon struct{ *assemblyListing }

// R16 and V31 are reserved as scratch registers.
const neonScratch vec = 31

type encoding struct {
	name string
	bits uint32
}

var neonOps = map[op]encoding{
	opAdd: {"fadd", 0x4e20d400}, opSub: {"fsub", 0x4ea0d400}, opMul: {"fmul", 0x6e20dc00}, opDiv: {"fdiv", 0x6e20fc00},
	opMax: {"fmaxnm", 0x4e20c400}, opMin: {"fminnm", 0x4ea0c400},
	opAnd: {"and", 0x4e201c00}, opXor: {"eor", 0x6e201c00}, opAddInt: {"add", 0x4ea08400},
	opSqrt: {"fsqrt", 0x6ea1f800}, opToFloat: {"scvtf", 0x4e21d800}, opToInt: {"fcvtns", 0x4e21a800},
}

// emitWord emits an encoded instruction with up to three vector operands, destination first.
func (n *neon) emitWord(e encoding, operands ...vec) {
	separator := " "
	for i, v := range operands {
		e.bits |= uint32(v) << []int{0, 5, 16}[i]
		e.name += fmt.Sprintf("%sv%d", separator, v)
		separator = ", "
	}
	n.emit("WORD $%#08x // %s", e.bits, e.name)
}

func (n *neon) formatAddress(a addr) string {
	if a.name != "" {
		return fmt.Sprintf("%s+%d(FP)", a.name, a.offset)
	}
	return fmt.Sprintf("%d(R%d)", a.offset, a.base)
}

func (n *neon) loadWord(r reg, a addr)   { n.emit("MOVD %s, R%d", n.formatAddress(a), r) }
func (n *neon) setWord(r reg, value int) { n.emit("MOVD $%d, R%d", value, r) }
func (n *neon) addWords(r, s reg)        { n.emit("ADD R%d, R%d", s, r) }
func (n *neon) jump(label string)        { n.emit("B %s", label) }
func (n *neon) prefetch(a addr)          { n.emit("PRFM %s, PLDL1KEEP", n.formatAddress(a)) }
func (n *neon) ret()                     { n.emit("RET") }

func (n *neon) advance(r reg, delta int) {
	if delta > 0 {
		n.emit("ADD $%d, R%d", delta, r)
	} else if delta < 0 {
		n.emit("SUB $%d, R%d", -delta, r)
	}
}

func (n *neon) jumpIfBelow(r reg, limit int, label string) {
	n.emit("CMP $%d, R%d", limit, r)
	n.emit("BLT %s", label)
}

func (n *neon) jumpIfZero(v vec, label string) {
	n.emitWord(encoding{"umaxv", 0x6eb0a800}, v, v)
	n.emit("VMOV V%d.S[0], R16", v)
	n.emit("CBZ R16, %s", label)
}

func (n *neon) decrementAndJump(r reg, label string) {
	n.emit("SUBS $1, R%d", r)
	n.emit("BNE %s", label)
}

func (n *neon) load(v vec, a addr)        { n.emit("FMOVQ %s, F%d", n.formatAddress(a), v) }
func (n *neon) store(a addr, v vec)       { n.emit("FMOVQ F%d, %s", v, n.formatAddress(a)) }
func (n *neon) loadFactor(v vec, a addr)  { n.emit("FMOVS %s, F%d", n.formatAddress(a), v) }
func (n *neon) storeLane(a addr, v vec)   { n.emit("FMOVS F%d, %s", v, n.formatAddress(a)) }
func (n *neon) move(dst, src vec)         { n.emit("VMOV V%d.B16, V%d.B16", src, dst) }
func (n *neon) shiftLeft(v vec, bits int) { n.emit("VSHL $%d, V%d.S4, V%[2]d.S4", bits, v) }

func (n *neon) addMultiple(sum, v, factor vec) {
	n.emitWord(encoding{"fmla by lane 0", 0x4f801000}, sum, v, factor)
}

func (n *neon) loadFloat16(v vec, a addr) {
	n.emit("FMOVD %s, F%d", n.formatAddress(a), v)
	n.emitWord(encoding{"fcvtl", 0x0e217800}, v, v)
}

func (n *neon) storeFloat16(a addr, v vec) {
	n.emitWord(encoding{"fcvtn", 0x0e216800}, v, v)
	n.emit("FMOVD F%d, %s", v, n.formatAddress(a))
}

func (n *neon) storeBytes(a addr, v, _ vec) {
	n.emitWord(encoding{"sqxtn to 16 bits", 0x0e614800}, v, v)
	n.emitWord(encoding{"sqxtn to 8 bits", 0x0e214800}, v, v)
	n.storeLane(a, v)
}

func (n *neon) broadcast(v vec, a addr) {
	n.loadFactor(v, a)
	n.emit("VDUP V%d.S[0], V%[1]d.S4", v)
}

func (n *neon) fill(v vec, bits uint32) {
	n.emit("MOVD $%#x, R16", bits)
	n.emit("VDUP R16, V%d.S4", v)
}

func (n *neon) apply(o op, dst, a, b vec) {
	if o.isUnary() {
		n.emitWord(neonOps[o], dst, a)
		return
	}
	n.emitWord(neonOps[o], dst, a, b)
}

func (n *neon) mulAdd(dst, a, b, c vec) {
	if dst == c {
		n.emit("VFMLA V%d.S4, V%d.S4, V%d.S4", b, a, dst)
		return
	}
	n.move(neonScratch, c)
	n.mulAdd(neonScratch, a, b, neonScratch)
	n.move(dst, neonScratch)
}

func (n *neon) addProduct(a addr, v, w vec) {
	n.load(neonScratch, a)
	n.mulAdd(neonScratch, v, w, neonScratch)
	n.store(a, neonScratch)
}

func (n *neon) swapLanes(dst, v vec, distance int) {
	if distance == 1 {
		n.emit("VREV64 V%d.S4, V%d.S4", v, dst)
		return
	}
	n.emit("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", v, dst)
}

func (n *neon) newDotEmitter(regs *registerTile) dotEmitter {
	signBits := regs.constantBits(0x80808080) // SDOT needs both operands signed
	return dotEmitter{
		emitStart: func(sum vec, _ addr) { regs.zero(sum) },
		emitStep: func(tokenCount, step int, x reg) {
			for _, weights := range regs.row {
				n.apply(opXor, weights, weights, signBits)
			}
			regs.forEachDot(tokenCount, step, x, func(t, i int) {
				n.emitWord(encoding{"sdot by lane 0", 0x4f80e000}, regs.sums[t][i], regs.row[i], regs.factor)
			})
		},
	}
}
