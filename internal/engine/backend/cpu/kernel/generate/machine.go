package main

import (
	"fmt"
	"math"
	"strings"
)

type (
	reg int // a general register
	vec int // a vector register
)

// An addr is a memory operand or, if it has a name, an argument of the kernel.
type addr struct {
	base   reg
	offset int
	name   string
}

func (r reg) at(offset int) addr { return addr{base: r, offset: offset} }

// An op is an operation on each 32-bit lane.
type op int

const (
	opAdd op = iota
	opSub
	opMul
	opDiv
	opMax // returns the second operand if the first is NaN
	opMin // likewise
	opAnd
	opXor
	opAddInt
	opSqrt    // unary
	opToFloat // unary
	opToInt   // unary; rounds to even
)

func (o op) isUnary() bool { return o >= opSqrt }

// A machine emits the instructions of one architecture. The destination operand comes first.
type machine interface {
	loadWord(r reg, a addr)
	setWord(r reg, n int)
	addWords(r, s reg)
	advance(r reg, n int)
	jumpIfBelow(r reg, n int, label string)
	decrementAndJump(r reg, label string) // decrements r, and jumps unless the result is 0
	jumpIfZero(v vec, label string)       // may change v
	jump(label string)
	prefetch(a addr)
	ret()

	load(v vec, a addr)
	store(a addr, v vec)
	loadFloat16(v vec, a addr)
	storeFloat16(a addr, v vec)    // may change v
	storeBytes(a addr, v, tmp vec) // of integer lanes; may change v
	broadcast(v vec, a addr)
	storeLane(a addr, v vec)
	fill(v vec, bits uint32)

	move(dst, src vec)
	apply(o op, dst, a, b vec)
	mulAdd(dst, a, b, c vec)     // a*b + c; dst is a or c
	addProduct(a addr, v, w vec) // may change v
	shiftLeft(v vec, bits int)
	swapLanes(dst, v vec, distance int) // exchanges lanes i and i^distance

	// A factor is a scalar in memory that multiplies every lane.
	loadFactor(v vec, a addr)
	addMultiple(sum, v, factor vec)

	// newDotEmitter allocates the extra registers that 8-bit dot products need.
	newDotEmitter(regs *registerTile) dotEmitter
}

// A dotEmitter emits dot products of four weights, with a zero point of 128, and four signed bytes.
type dotEmitter struct {
	emitStart func(sum vec, offset addr)        // nil if emitStep initializes sum; offset is -128 times the sum of the signed bytes
	emitStep  func(tokenCount, step int, x reg) // adds the matrix row multiplied by each token's bytes for that step
}

// An assemblyListing collects lines of assembly.
type assemblyListing struct{ strings.Builder }

func (l *assemblyListing) emit(format string, args ...any) {
	fmt.Fprintf(&l.Builder, "\t"+format+"\n", args...)
}

// A builder allocates the registers and labels of one kernel.
type builder struct {
	target
	machine
	listing       *assemblyListing
	argOffsets    map[string]int // offsets in the frame
	constants     map[uint32]vec
	argBytes      int
	localBytes    int // in bytes
	registerCount int
	vectorCount   int
	labelCount    int
	vectorBytes   int // in bytes
}

func newBuilder(t target, spec kernelSpec) *builder {
	b := &builder{target: t, listing: &assemblyListing{}, argOffsets: map[string]int{}, constants: map[uint32]vec{},
		vectorBytes: 4 * t.laneCount}
	b.machine = t.newMachine(b.listing)
	addArg := func(name string, size, alignment int) {
		b.argOffsets[name] = (b.argBytes + alignment - 1) / alignment * alignment
		b.argBytes = b.argOffsets[name] + size
	}
	for param := range strings.SplitSeq(spec.params, ", ") {
		switch name, kind, _ := strings.Cut(param, " "); {
		case strings.HasPrefix(kind, "[]"):
			addArg(name+"_base", 8, 8)
			addArg(name+"_len", 16, 8)
		case kind == "float32":
			addArg(name, 4, 4)
		default:
			addArg(name, 8, 8)
		}
	}
	if spec.result != "" {
		addArg("ret", 4, 8)
	}
	return b
}

func (b *builder) argAddress(name string) addr {
	offset, ok := b.argOffsets[name]
	if !ok {
		panic("the kernel has no argument named " + name)
	}
	return addr{offset: offset, name: name}
}

func (b *builder) allocRegister() reg {
	b.registerCount++
	return reg(b.registerCount - 1)
}

// loadArg loads an argument into a new register.
func (b *builder) loadArg(name string) reg {
	r := b.allocRegister()
	b.loadWord(r, b.argAddress(name))
	return r
}

func (b *builder) allocVector() vec {
	b.vectorCount++
	if b.vectorCount > b.maxVectorCount {
		panic("out of vector registers on " + b.name)
	}
	return vec(b.vectorCount - 1)
}

func (b *builder) allocVectors(n int) []vec {
	vs := make([]vec, n)
	for i := range vs {
		vs[i] = b.allocVector()
	}
	return vs
}

// constantBits returns a register that holds bits in every lane. The caller must not modify it.
func (b *builder) constantBits(bits uint32) vec {
	v, ok := b.constants[bits]
	if !ok {
		v = b.allocVector()
		b.fill(v, bits)
		b.constants[bits] = v
	}
	return v
}

func (b *builder) constantFloat(f float64) vec { return b.constantBits(math.Float32bits(float32(f))) }

// broadcastArg broadcasts an argument into a new vector register.
func (b *builder) broadcastArg(name string) vec {
	v := b.allocVector()
	b.broadcast(v, b.argAddress(name))
	return v
}

func (b *builder) zero(v vec) { b.apply(opXor, v, v, v) }

func (b *builder) newLabel() string {
	b.labelCount++
	return fmt.Sprint("l", b.labelCount)
}

func (b *builder) emitLabel(label string) { b.listing.WriteString(label + ":\n") }

// emitLoop emits a loop that runs body count times. count must be at least 1.
func (b *builder) emitLoop(count reg, body func()) {
	loopStart := b.newLabel()
	b.emitLabel(loopStart)
	body()
	b.decrementAndJump(count, loopStart)
}

// emitFixedLoop emits a loop that runs body n times, with counter as the loop counter.
func (b *builder) emitFixedLoop(counter reg, n int, body func()) {
	if n == 1 {
		body()
		return
	}
	b.setWord(counter, n)
	b.emitLoop(counter, body)
}

// emitGroupLoops emits loops that consume count in groups, using the largest of sizes that fits.
func (b *builder) emitGroupLoops(count reg, sizes []int, body func(size int)) {
	for _, size := range sizes {
		loopStart, done := b.newLabel(), b.newLabel()
		b.emitLabel(loopStart)
		b.jumpIfBelow(count, size, done)
		body(size)
		b.advance(count, -size)
		b.jump(loopStart)
		b.emitLabel(done)
	}
}

// reduce emits a horizontal reduction of v by o, and leaves the result in every lane.
func (b *builder) reduce(o op, v, tmp vec) {
	for distance := b.laneCount / 2; distance > 0; distance /= 2 {
		b.swapLanes(tmp, v, distance)
		b.apply(o, v, v, tmp)
	}
}

// forEachVector calls body with the byte offset of each vector in n floats.
func (b *builder) forEachVector(n int, body func(offset int)) {
	for offset := 0; offset < 4*n; offset += b.vectorBytes {
		body(offset)
	}
}
