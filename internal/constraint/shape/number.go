package shape

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// A numberRange is a set of numbers. Its zero value contains every number.
type numberRange struct {
	lo, hi                  bound
	step                    *big.Rat // every number is a multiple of step
	isInteger, isFractional bool
	origin                  keyword // the last keyword that narrowed the range
}

// A bound is one end of a range. It is absent if value is nil.
type bound struct {
	value       *big.Rat
	isExclusive bool
}

// allows reports whether x is on the allowed side of the bound: direction is 1 for above and -1 for below.
func (b bound) allows(x *big.Rat, direction int) bool {
	if b.value == nil {
		return true
	}
	order := x.Cmp(b.value)
	return order == direction || order == 0 && !b.isExclusive
}

func (b bound) tighten(other bound, direction int) bound {
	if other.value != nil && b.allows(other.value, direction) {
		return other
	}
	return b
}

func (r numberRange) contains(x *big.Rat) bool {
	return r.lo.allows(x, 1) && r.hi.allows(x, -1) && (!r.isInteger || x.IsInt()) && (!r.isFractional || !x.IsInt()) &&
		(r.step == nil || new(big.Rat).Quo(x, r.step).IsInt())
}

func (r numberRange) isEmpty() bool {
	return r.isInteger && r.isFractional ||
		r.lo.value != nil && r.hi.value != nil && (!r.lo.allows(r.hi.value, 1) || !r.hi.allows(r.lo.value, -1))
}

func (r numberRange) cacheKey() string {
	return fmt.Sprint(r.lo.value, r.lo.isExclusive, r.hi.value, r.hi.isExclusive, r.step, r.isInteger, r.isFractional)
}

// computeLCM returns the least common multiple of a and b, either of which may be nil.
func computeLCM(a, b *big.Rat) *big.Rat {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	ratio := new(big.Rat).Quo(a, b)
	return ratio.Mul(a, new(big.Rat).SetInt(ratio.Denom()))
}

var anyNumber, anyInteger = newNumberShape(numberRange{}), newNumberShape(numberRange{isInteger: true})

func newNumberShape(r numberRange) *Shape {
	return &Shape{Kind: Number, Count: schema.Count{Max: maxDigits}, Automaton: r.buildAutomaton(dfa.NewUnlimitedBudget()), numbers: r,
		isFinalized: true}
}

func parseNumber(literal string) *big.Rat { return (&schema.Value{Text: literal}).Rat() }

func (s *Shape) intersectRange(r numberRange) *Shape {
	if s == nil {
		return nil
	}
	if s.EnumValues != nil {
		return s.filterEnum(func(value string) bool { return r.contains(parseNumber(value)) })
	}
	original := s.numbers
	intersection := numberRange{
		lo: original.lo.tighten(r.lo, 1), hi: original.hi.tighten(r.hi, -1), step: computeLCM(original.step, r.step),
		isInteger: original.isInteger || r.isInteger, isFractional: original.isFractional || r.isFractional, origin: original.origin,
	}
	if intersection == original {
		return s
	}
	if intersection.isEmpty() {
		return nil
	}
	if r.origin.node != nil {
		intersection.origin = r.origin
	}
	s = s.clone()
	s.numbers, s.Automaton = intersection, nil
	return s
}

// listLiterals returns the JSON literals of the enum value v, or nil if s does not contain it.
func (s *Shape) listLiterals(v *schema.Value) []string {
	x := v.Rat()
	scale, _ := x.FloatPrec()
	literals := []string{x.FloatString(scale)}
	if s.EnumValues != nil && !s.containsString(literals[0]) || !s.numbers.contains(x) {
		return nil
	}
	if !s.numbers.isInteger || !strings.ContainsAny(v.Text, ".eE") {
		literals = append(literals, v.Text)
	}
	return literals
}

func excludeNumber(shapes []*Shape, x *big.Rat) (rest []*Shape) {
	for _, s := range shapes {
		switch excludedBound := (bound{x, true}); {
		case s.EnumValues != nil:
			rest = append(rest, s.filterEnum(func(value string) bool { return parseNumber(value).Cmp(x) != 0 }))
		case s.numbers.contains(x):
			rest = append(rest, s.intersectRange(numberRange{hi: excludedBound}), s.intersectRange(numberRange{lo: excludedBound}))
		default:
			rest = append(rest, s)
		}
	}
	return slices.DeleteFunc(rest, func(s *Shape) bool { return s == nil })
}

func (cp *compiler) restrictNumber(s *Shape, n *schema.Node) *Shape {
	applyKeyword := func(name string, x *big.Rat, r numberRange) {
		if x != nil {
			r.origin = keyword{n, name}
			s = cp.recordIfRemoved(s, s.intersectRange(r), n, name)
		}
	}
	r := n.Number
	applyKeyword("minimum", r.Minimum, numberRange{lo: bound{r.Minimum, false}})
	applyKeyword("exclusiveMinimum", r.ExclusiveMinimum, numberRange{lo: bound{r.ExclusiveMinimum, true}})
	applyKeyword("maximum", r.Maximum, numberRange{hi: bound{r.Maximum, false}})
	applyKeyword("exclusiveMaximum", r.ExclusiveMaximum, numberRange{hi: bound{r.ExclusiveMaximum, true}})
	applyKeyword("multipleOf", r.MultipleOf, numberRange{step: r.MultipleOf})
	return s
}

func negateNumber(result *violations, r *schema.NumberRules) {
	s := result.shape
	for _, violatingRange := range []numberRange{
		{hi: bound{r.Minimum, true}}, {hi: bound{r.ExclusiveMinimum, false}},
		{lo: bound{r.Maximum, true}}, {lo: bound{r.ExclusiveMaximum, false}},
	} {
		if violatingRange.lo.value != nil || violatingRange.hi.value != nil {
			result.add(s.intersectRange(violatingRange))
		}
	}
	if r.MultipleOf != nil && s.EnumValues != nil {
		result.add(s.filterEnum(func(value string) bool { return !numberRange{step: r.MultipleOf}.contains(parseNumber(value)) }))
	} else if r.MultipleOf != nil {
		result.isUnrepresentable = true
	}
}

// compileNumber builds the automaton of a number shape. If that is too large it drops the step, and then the bounds.
func (cp *compiler) compileNumber(s *Shape) {
	exactRange := s.numbers
	withoutStep := exactRange
	withoutStep.step = nil
	for _, r := range []numberRange{exactRange, withoutStep} {
		s.Automaton = cp.getAutomaton(r.cacheKey(), r.buildAutomaton)
		if s.Automaton != nil {
			s.Max = max(maxDigits, s.Automaton.Distance(s.Automaton.Start))
			return
		}
		if exactRange.origin.node != nil {
			s.unenforced = &keywordList{exactRange.origin, s.unenforced}
		}
	}
	unboundedRange := numberRange{isInteger: exactRange.isInteger, isFractional: exactRange.isFractional}
	s.Automaton = unboundedRange.buildAutomaton(dfa.NewUnlimitedBudget())
}
