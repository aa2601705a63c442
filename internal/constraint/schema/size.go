package schema

import "regexp/syntax"

// Estimated bytes per element, including the validator's copy.
const (
	valueBytes       = 160
	nodeBytes        = 1024
	patternBytes     = 2048
	instructionBytes = 64
	runeBytes        = 16
)

// Size estimates the bytes that the schema retains once its validator is built.
func (s *Schema) Size() int {
	return s.textSize + valueBytes*s.Root().Source.countValues() + nodeBytes*len(s.nodes) + s.patternsSize
}

// countValues returns the number of JSON values in v, including v.
func (v *Value) countValues() int {
	n := 1
	for i := range v.Items {
		n += v.Items[i].countValues()
	}
	return n
}

func (p *Pattern) estimateSize() int {
	bytes := patternBytes + runeBytes*p.Work // Work retains no memory; counting it makes the size limits bound parse time too
	if !p.IsExact {
		bytes += instructionBytes * len(p.backtracker.String())
	}
	for _, c := range p.Clauses {
		bytes += estimateExpressionSize(c.Expr, 1)
	}
	return bytes
}

// estimateExpressionSize counts the instructions of expr with its repetitions unrolled. The copies share character classes.
func estimateExpressionSize(expr *syntax.Regexp, copyCount int) int {
	instructionCount := copyCount
	if expr.Op == syntax.OpLiteral {
		instructionCount *= len(expr.Rune)
	}
	bytes := instructionBytes*(4+instructionCount) + runeBytes*len(expr.Rune)
	for _, sub := range expr.Sub {
		bytes += estimateExpressionSize(sub, copyCount*max(1, expr.Min, expr.Max))
	}
	return bytes
}
