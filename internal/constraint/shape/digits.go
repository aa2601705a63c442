package shape

import (
	"cmp"
	"math/big"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

const (
	maxDigits   = 100 // the characters in a number, so that a model cannot repeat digits without end
	maxExponent = 308 // the range of a float64
	maxModulus  = 5000
)

var numberAlphabet = dfa.NewAlphabet("0123456789.+-eE")

// A decimalBound is a bound on the magnitude of a number, as decimal digits.
type decimalBound struct {
	integerDigits, fractionDigits string // integerDigits is empty if the bound is absent
	isExclusive                   bool
}

func newDecimalBound(m bound) decimalBound {
	if m.value == nil {
		return decimalBound{}
	}
	scale, _ := m.value.FloatPrec()
	integerDigits, fraction, _ := strings.Cut(m.value.FloatString(scale), ".")
	return decimalBound{integerDigits, fraction, m.isExclusive}
}

// A magnitudeRange is the part of a range that has one sign, as bounds on the magnitude.
type magnitudeRange struct {
	exists, isUnbounded bool // isUnbounded: it contains every number of that sign
	lo, hi              decimalBound
	exponentRange       [2]int // the first and last exponent e for which it contains all of [10^e, 10^(e+1))
}

func newMagnitudeRange(lo, hi bound) magnitudeRange {
	if hi.value != nil && hi.value.Sign() < 0 {
		return magnitudeRange{}
	}
	if lo.value != nil && lo.value.Sign() < 0 {
		lo = bound{}
	}
	s := magnitudeRange{exists: true, lo: newDecimalBound(lo), hi: newDecimalBound(hi), exponentRange: [2]int{-maxExponent, maxExponent}}
	s.isUnbounded = hi.value == nil
	if lo.value != nil && lo.value.Sign() > 0 {
		s.exponentRange[0], s.isUnbounded = s.lo.exponent()+1, false
	}
	if hi.value != nil {
		s.exponentRange[1] = min(s.hi.exponent()-1, maxExponent)
	}
	if len(s.hi.integerDigits) > maxDigits && len(s.lo.integerDigits) < maxDigits/2 {
		s.hi = decimalBound{} // only a number with an exponent can reach this bound
	}
	return s
}

// exponent returns the power of ten of the first nonzero digit.
func (d decimalBound) exponent() int {
	switch {
	case d.integerDigits != "0":
		return len(d.integerDigits) - 1
	case d.fractionDigits == "":
		return -2 * maxExponent
	default:
		return len(strings.TrimLeft(d.fractionDigits, "0")) - len(d.fractionDigits) - 1
	}
}

func (b bound) negate() bound {
	if b.value != nil {
		b.value = new(big.Rat).Neg(b.value)
	}
	return b
}

type numberPhase uint8

const (
	atStart numberPhase = iota
	afterMinus
	afterZero
	inInteger
	afterPoint
	inFraction
	afterE
	inExponent
	atLastDigit
)

// A numberState is the automaton's state after a prefix of a number. It has no padding, so that it hashes quickly.
type numberState struct {
	phase               numberPhase
	isNegative          bool
	lo, hi              int8   // the comparison of the digits so far with those of each bound
	digitCount          uint16 // the digits read in this phase, saturating once the count no longer matters
	value               int16  // the remainder modulo the step, or the exponent so far, or in atLastDigit a bitmask of the allowed digits
	isNormalized        bool   // the integer part is one nonzero digit
	hasNonzeroFraction  bool
	hasNegativeExponent bool // the exponent's sign
	isComplete          bool // in atLastDigit: the number may end here
}

// A numberAutomaton computes the transitions for a range, which dfa.Build tabulates.
type numberAutomaton struct {
	numberRange
	rangeBySign    map[bool]*magnitudeRange // keyed by whether the number is negative
	modulus, scale int                      // the step is modulus / 10^scale
}

// buildAutomaton returns the automaton of the literals in the range. An integer has no decimal point or exponent.
// An exponent may follow only a mantissa that is itself in the range: otherwise the mask would force
// a model that wrote too large a mantissa to append an exponent.
func (r numberRange) buildAutomaton(b *dfa.Budget) *dfa.DFA {
	positive, negative := newMagnitudeRange(r.lo, r.hi), newMagnitudeRange(r.hi.negate(), r.lo.negate())
	negative.exists = negative.exists && (r.lo.value == nil || r.lo.value.Sign() < 0)
	s := numberAutomaton{numberRange: r, rangeBySign: map[bool]*magnitudeRange{false: &positive, true: &negative}, modulus: 1}
	if r.step != nil {
		s.scale, _ = r.step.FloatPrec()
		scaled := parseNumber(strings.Replace(r.step.FloatString(s.scale), ".", "", 1) + ".0").Num()
		if !scaled.IsInt64() || scaled.Int64() > maxModulus {
			return nil
		}
		s.modulus = int(scaled.Int64())
	}
	return dfa.Build(b, numberAlphabet, numberState{}, func(n numberState, chars []rune, addEdge func(int, numberState)) bool {
		magnitudes := s.rangeBySign[n.isNegative]
		isComplete := s.isComplete(n, magnitudes)
		for i, c := range chars {
			if next, ok := s.readChar(n, magnitudes, c, isComplete); ok {
				addEdge(i, next)
			}
		}
		return isComplete
	})
}

func (a *numberAutomaton) readChar(n numberState, magnitudes *magnitudeRange, c rune, isComplete bool) (numberState, bool) {
	switch inMantissa := n.phase == afterZero || n.phase == inInteger; {
	case '0' <= c && c <= '9':
		return a.readDigit(n, magnitudes, byte(c))
	case c == '-' && n.phase == atStart:
		return numberState{phase: afterMinus, isNegative: true}, true
	case c == '.' && inMantissa && !a.isInteger:
		n.lo, n.hi = magnitudes.lo.compareIntegerLength(n.lo, n.digitCount), magnitudes.hi.compareIntegerLength(n.hi, n.digitCount)
		n.phase, n.digitCount = afterPoint, 0
		return n, true
	case (c == 'e' || c == 'E') && isComplete && n.phase < afterE:
		ok := (n.isNormalized || magnitudes.isUnbounded) && !a.isInteger && !a.isFractional && a.step == nil
		return numberState{phase: afterE, isNegative: n.isNegative}, ok
	case (c == '+' || c == '-') && n.phase == afterE:
		n.phase, n.hasNegativeExponent = inExponent, c == '-'
		return n, true
	default:
		return n, false
	}
}

func (a *numberAutomaton) readDigit(n numberState, magnitudes *magnitudeRange, c byte) (numberState, bool) {
	value := int(c - '0')
	switch n.phase {
	case atStart, afterMinus, inInteger:
		n.isNormalized = n.phase != inInteger && c != '0' && !magnitudes.isUnbounded && !a.isInteger
		if n.phase != inInteger && c == '0' {
			n.phase = afterZero
		} else {
			n.phase = inInteger
		}
		n.lo, n.hi = magnitudes.lo.compareIntegerDigit(n.lo, n.digitCount, c), magnitudes.hi.compareIntegerDigit(n.hi, n.digitCount, c)
		n.digitCount = uint16(min(int(n.digitCount)+1, max(len(magnitudes.lo.integerDigits), len(magnitudes.hi.integerDigits))+1))
		n.value = int16((int(n.value)*10 + value) % a.modulus)
		return n, magnitudes.exists && (magnitudes.hi.integerDigits == "" || int(n.digitCount) <= len(magnitudes.hi.integerDigits))
	case afterPoint, inFraction:
		n.lo, n.hi = magnitudes.lo.compareFractionDigit(n.lo, n.digitCount, c), magnitudes.hi.compareFractionDigit(n.hi, n.digitCount, c)
		n.phase, n.hasNonzeroFraction = inFraction, a.isFractional && (n.hasNonzeroFraction || c != '0')
		isAllowed := a.step == nil || c == '0'
		if int(n.digitCount) < a.scale {
			n.value, isAllowed = int16((int(n.value)*10+value)%a.modulus), true
		}
		n.digitCount = uint16(min(int(n.digitCount)+1, max(len(magnitudes.lo.fractionDigits), len(magnitudes.hi.fractionDigits), a.scale)))
		return n, isAllowed
	case afterE, inExponent:
		if n.digitCount == 0 {
			n.phase, n.digitCount, n.value = inExponent, 1, int16(value)
			return n, true
		}
		exponent := int(n.value)*10 + value
		last := numberState{phase: atLastDigit, isComplete: magnitudes.hasExponent(exponent, n.hasNegativeExponent)}
		for next := range 10 {
			if magnitudes.hasExponent(exponent*10+next, n.hasNegativeExponent) {
				last.value |= 1 << next
			}
		}
		return last, true
	case atLastDigit:
		return numberState{phase: atLastDigit, isComplete: true}, n.value>>value&1 != 0
	default:
		return n, false
	}
}

func (s *magnitudeRange) hasExponent(exponent int, isNegative bool) bool {
	if isNegative {
		exponent = -exponent
	}
	return s.exponentRange[0] <= exponent && exponent <= s.exponentRange[1]
}

func (a *numberAutomaton) isComplete(n numberState, magnitudes *magnitudeRange) bool {
	switch n.phase {
	case afterZero, inInteger:
		n.lo, n.hi, n.digitCount = magnitudes.lo.compareIntegerLength(n.lo, n.digitCount),
			magnitudes.hi.compareIntegerLength(n.hi, n.digitCount), 0
	case inFraction:
	case inExponent:
		return n.digitCount > 0 && magnitudes.hasExponent(int(n.value), n.hasNegativeExponent)
	default:
		return n.isComplete
	}
	remainder := int(n.value)
	for range a.scale - int(n.digitCount) {
		remainder = remainder * 10 % a.modulus
	}
	return remainder == 0 && n.hasNonzeroFraction == a.isFractional && magnitudes.lo.allows(n.lo, n.digitCount, 1) &&
		magnitudes.hi.allows(n.hi, n.digitCount, -1)
}

// The following methods update the comparison of the number with the bound: -1, 0 or 1.

func (d decimalBound) compareIntegerDigit(order int8, digitIndex uint16, c byte) int8 {
	if int(digitIndex) >= len(d.integerDigits) {
		return 1
	}
	return cmp.Or(order, int8(cmp.Compare(c, d.integerDigits[digitIndex])))
}

func (d decimalBound) compareIntegerLength(order int8, digitCount uint16) int8 {
	if int(digitCount) < len(d.integerDigits) {
		return -1
	}
	return order
}

func (d decimalBound) compareFractionDigit(order int8, digitIndex uint16, c byte) int8 {
	boundDigit := byte('0')
	if int(digitIndex) < len(d.fractionDigits) {
		boundDigit = d.fractionDigits[digitIndex]
	}
	return cmp.Or(order, int8(cmp.Compare(c, boundDigit)))
}

func (d decimalBound) allows(order int8, fractionLength uint16, direction int8) bool {
	if order == 0 && int(fractionLength) < len(d.fractionDigits) {
		order = -1
	}
	return d.integerDigits == "" || order == direction || order == 0 && !d.isExclusive
}
