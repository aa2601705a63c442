package main

import (
	"fmt"
	"strings"
)

// x86 emits AVX-512 if registerPrefix is "Z", and AVX2 if it is "Y".
type x86 struct {
	*assemblyListing
	registerPrefix string
	hasVNNI        bool
}

// AX is reserved as a scratch register.
var x86Registers = []string{"BX", "CX", "DX", "SI", "DI", "R8", "R9", "R10", "R11", "R12", "R13", "R14", "R15"}

var x86Ops = map[op]string{
	opAdd: "VADDPS", opSub: "VSUBPS", opMul: "VMULPS", opDiv: "VDIVPS", opMax: "VMAXPS", opMin: "VMINPS",
	opAnd: "VANDPS", opXor: "VXORPS", opAddInt: "VPADDD", opSqrt: "VSQRTPS", opToFloat: "VCVTDQ2PS", opToInt: "VCVTPS2DQ",
}

// emitInstruction emits an instruction whose operands are in the Go assembler's order.
func (x *x86) emitInstruction(name string, operands ...any) {
	separator := " "
	for _, operand := range operands {
		name += separator + x.formatOperand(operand)
		separator = ", "
	}
	x.emit("%s", name)
}

func (x *x86) formatOperand(operand any) string {
	switch o := operand.(type) {
	case reg:
		return x86Registers[o]
	case vec:
		return fmt.Sprint(x.registerPrefix, int(o))
	case int:
		return fmt.Sprint("$", o)
	case addr:
		if o.name != "" {
			return fmt.Sprintf("%s+%d(FP)", o.name, o.offset)
		}
		return fmt.Sprintf("%d(%s)", o.offset, x86Registers[o.base])
	}
	return fmt.Sprint(operand)
}

func formatXMM(v vec) string { return fmt.Sprint("X", int(v)) }

func (x *x86) loadWord(r reg, a addr) { x.emitInstruction("MOVQ", a, r) }
func (x *x86) setWord(r reg, n int)   { x.emitInstruction("MOVQ", n, r) }
func (x *x86) addWords(r, s reg)      { x.emitInstruction("ADDQ", s, r) }
func (x *x86) jump(label string)      { x.emitInstruction("JMP", label) }
func (x *x86) prefetch(a addr)        { x.emitInstruction("PREFETCHT0", a) }

func (x *x86) advance(r reg, n int) {
	if n != 0 {
		x.emitInstruction("ADDQ", n, r)
	}
}

func (x *x86) jumpIfBelow(r reg, n int, label string) {
	x.emitInstruction("CMPQ", r, n)
	x.emitInstruction("JLT", label)
}

func (x *x86) jumpIfZero(v vec, label string) {
	if x.registerPrefix == "Z" {
		x.emitInstruction("VPTESTMD", v, v, "K1")
		x.emitInstruction("KORTESTW", "K1", "K1")
	} else {
		x.emitInstruction("VPTEST", v, v)
	}
	x.emitInstruction("JEQ", label)
}

func (x *x86) decrementAndJump(r reg, label string) {
	x.emitInstruction("DECQ", r)
	x.emitInstruction("JNE", label)
}

func (x *x86) ret() {
	x.emitInstruction("VZEROUPPER")
	x.emitInstruction("RET")
}

func (x *x86) load(v vec, a addr)         { x.emitInstruction("VMOVUPS", a, v) }
func (x *x86) store(a addr, v vec)        { x.emitInstruction("VMOVUPS", v, a) }
func (x *x86) loadFloat16(v vec, a addr)  { x.emitInstruction("VCVTPH2PS", a, v) }
func (x *x86) storeFloat16(a addr, v vec) { x.emitInstruction("VCVTPS2PH", 0, v, a) }
func (x *x86) broadcast(v vec, a addr)    { x.emitInstruction("VBROADCASTSS", a, v) }
func (x *x86) storeLane(a addr, v vec)    { x.emitInstruction("VMOVSS", formatXMM(v), a) }
func (x *x86) move(dst, src vec)          { x.emitInstruction("VMOVAPS", src, dst) }
func (x *x86) shiftLeft(v vec, bits int)  { x.emitInstruction("VPSLLD", bits, v, v) }

func (x *x86) loadFactor(v vec, a addr)       { x.broadcast(v, a) }
func (x *x86) addMultiple(sum, v, factor vec) { x.mulAdd(sum, v, factor, sum) }

func (x *x86) storeBytes(a addr, v, tmp vec) {
	if x.registerPrefix == "Z" {
		x.emitInstruction("VPMOVSDB", v, a)
		return
	}
	x.emitInstruction("VEXTRACTI128", 1, v, formatXMM(tmp))
	x.emitInstruction("VPACKSSDW", formatXMM(tmp), formatXMM(v), formatXMM(v))
	x.emitInstruction("VPACKSSWB", formatXMM(v), formatXMM(v), formatXMM(v))
	x.emitInstruction("VMOVQ", formatXMM(v), a)
}

func (x *x86) fill(v vec, bits uint32) {
	x.emit("MOVL $%#x, AX", bits)
	x.emitInstruction("VMOVD", "AX", formatXMM(v))
	x.emitInstruction("VPBROADCASTD", formatXMM(v), v)
}

func (x *x86) apply(o op, dst, a, b vec) {
	if o.isUnary() {
		x.emitInstruction(x86Ops[o], a, dst)
		return
	}
	x.emitInstruction(x86Ops[o], b, a, dst)
}

func (x *x86) mulAdd(dst, a, b, c vec) {
	if dst == c {
		x.emitInstruction("VFMADD231PS", b, a, dst)
		return
	}
	x.emitInstruction("VFMADD213PS", c, b, dst)
}

func (x *x86) addProduct(a addr, v, w vec) {
	x.emitInstruction("VFMADD213PS", a, w, v)
	x.store(a, v)
}

func (x *x86) swapLanes(dst, v vec, distance int) {
	const swapAdjacent, swapPairs = 0b10_11_00_01, 0b01_00_11_10
	switch {
	case distance == 1:
		x.emitInstruction("VPERMILPS", swapAdjacent, v, dst)
	case distance == 2:
		x.emitInstruction("VPERMILPS", swapPairs, v, dst)
	case x.registerPrefix == "Y":
		x.emitInstruction("VPERM2F128", 1, v, v, dst)
	case distance == 4:
		x.emitInstruction("VSHUFF32X4", swapAdjacent, v, v, dst)
	default:
		x.emitInstruction("VSHUFF32X4", swapPairs, v, v, dst)
	}
}

func (x *x86) newDotEmitter(regs *registerTile) dotEmitter {
	if !x.hasVNNI {
		return x.new16BitDotEmitter(regs)
	}
	return dotEmitter{emitStart: x.broadcast, emitStep: func(tokenCount, step int, quantized reg) {
		regs.forEachDot(tokenCount, step, quantized, func(t, i int) { x.emitByteDot(regs.sums[t][i], regs.row[i], regs.factor) })
	}}
}

// new16BitDotEmitter accumulates each subgroup in 16 bits, which takes two instructions per 32 products. Intermediate sums may
// wrap around, but package kernel's overflowLimits make the final sums fit after the zero point is subtracted.
func (x *x86) new16BitDotEmitter(regs *registerTile) dotEmitter {
	const stepsPerSubgroup = subgroupLength / 2
	var subgroups [][]vec
	for range regs.sums {
		subgroups = append(subgroups, regs.allocVectors(len(regs.row)))
	}
	pairs := regs.allocVector()
	return dotEmitter{emitStep: func(tokenCount, step int, quantized reg) {
		regs.forEachDot(tokenCount, step, quantized, func(t, i int) {
			if step%stepsPerSubgroup == 0 {
				x.emitInstruction("VPMADDUBSW", regs.factor, regs.row[i], subgroups[t][i])
				return
			}
			x.emitInstruction("VPMADDUBSW", regs.factor, regs.row[i], pairs)
			x.emitInstruction("VPADDW", pairs, subgroups[t][i], subgroups[t][i])
		})
		if step%stepsPerSubgroup < stepsPerSubgroup-1 {
			return
		}
		minusOnes := pairs
		x.emitInstruction("VPCMPEQW", minusOnes, minusOnes, minusOnes)
		for t, sums := range regs.sums[:tokenCount] {
			x.broadcast(regs.factor, quantized.at(t*quantizedSize+quantizedSubgroupsOffset+step/stepsPerSubgroup*4))
			for i, subgroup := range subgroups[t] {
				x.emitInstruction("VPSUBW", subgroup, regs.factor, subgroup)
				if step < stepsPerSubgroup {
					x.emitInstruction("VPMADDWD", minusOnes, subgroup, sums[i])
					continue
				}
				x.emitInstruction("VPMADDWD", minusOnes, subgroup, subgroup)
				x.apply(opAddInt, sums[i], sums[i], subgroup)
			}
		}
	}}
}

func (x *x86) emitByteDot(sum, unsigned, signed vec) {
	if x.registerPrefix == "Z" {
		x.emitInstruction("VPDPBUSD", signed, unsigned, sum)
		return
	}
	// The Go assembler supports only the EVEX encoding, so emit the VEX encoding as bytes.
	x.emitBytes(fmt.Sprintf("VPDPBUSD Y%d, Y%d, Y%d", signed, unsigned, sum),
		0xc4, int(0xe2^(sum>>3<<7)^(signed>>3<<5)), int((15-unsigned)<<3|0b101), 0x50, int(0xc0|sum&7<<3|signed&7))
}

// emitBytes emits an instruction that is already encoded.
func (x *x86) emitBytes(name string, code ...int) {
	directives := make([]string, len(code))
	for i, b := range code {
		directives[i] = fmt.Sprintf("BYTE $%#x", b)
	}
	x.emit("%s // %s", strings.Join(directives, "; "), name)
}
