package template

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
)

// rewriteConcatenation rewrites "set a = a + b", with which templates build lists and strings, to an amortized append. The
// original copies a on every execution, which is quadratic in the message count.
func rewriteConcatenation(terms []term) []term {
	if len(terms) < 6 || terms[0].lexeme() != "set" || terms[2].lexeme() != "=" ||
		terms[3].lexeme() != terms[1].lexeme() || terms[4].lexeme() != "+" ||
		slices.ContainsFunc(terms[5:], func(t term) bool { return !t.isOperand && t.lexeme() != "|" && t.lexeme() != "+" }) {
		return terms
	}
	terms[3].text = " _concatenate(" + strconv.Quote(terms[1].lexeme()) + "," + terms[3].text
	for i, t := range terms {
		if t.lexeme() == "+" {
			terms[i].text = strings.TrimSuffix(t.text, "+") + ","
		}
	}
	terms[len(terms)-1].text += ")"
	return terms
}

// An appendBuffer holds the latest list and the latest string that were assigned to one variable. No other value references their
// spare capacity, so appending in place is safe.
type appendBuffer struct {
	list []value.Value
	text strings.Builder
}

// concatenate implements _concatenate(name, operands...), which returns the sum of operands.
func concatenate(state *renderState, a arguments) (sum value.Value, err error) {
	name := a.positional[0].String()
	if state.appendBuffers[name] == nil {
		state.appendBuffers[name] = &appendBuffer{}
	}
	sum = a.positional[1]
	for _, operand := range a.positional[2:] {
		sum, err = state.appendBuffers[name].append(sum, operand)
		if err != nil {
			break
		}
	}
	return sum, err
}

func (b *appendBuffer) append(left, right value.Value) (value.Value, error) {
	if left.Kind() == value.KindString && right.Kind() == value.KindString {
		if b.text.String() != left.String() {
			b.text.Reset()
			b.text.WriteString(left.String())
		}
		b.text.WriteString(right.String())
		return value.FromString(b.text.String()), nil
	}
	list, _ := left.AsSlice()
	items, isList := right.AsSlice()
	if len(list) == 0 || !isList {
		return left.Add(right)
	}
	if len(b.list) != len(list) || &b.list[0] != &list[0] {
		b.list = slices.Clip(list)
	}
	b.list = append(b.list, items...)
	return value.FromSlice(slices.Clip(b.list)), nil
}
