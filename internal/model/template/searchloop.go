package template

import (
	"cmp"
	"regexp"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
)

// gemmaSearchLoop matches the loops with which Gemma 4's templates search for an adjacent message. They iterate over all the
// remaining messages, and do nothing once a flag is set.
var gemmaSearchLoop = regexp.MustCompile(
	`(\{%- for \w+ in )range(\(loop\.index0 [+-] 1, .*\) -%\})(\s*\{%- if (?:not )?((?:prev|next)_nt\.found|ns_tool_scan\.stopped) -%\})`)

// addLoopBreaks makes those loops break at the flag, so that rendering is linear in the message count.
func addLoopBreaks(source string) string {
	return gemmaSearchLoop.ReplaceAllString(source, "${1}_lazy_range${2}{%- if ${4} -%}{%- break -%}{%- endif -%}${3}")
}

// A lazyRange is a range that generates each number only when a loop requests it.
type lazyRange struct{ next, stop, step int64 }

func makeLazyRange(_ *renderState, a arguments) (value.Value, error) {
	start, _ := a.get(0, "").AsInt()
	stop, _ := a.get(1, "").AsInt()
	step, _ := a.get(2, "").AsInt()
	return value.FromObject(&lazyRange{start, stop, cmp.Or(step, 1)}), nil
}

// GetAttr, PullDone and PullNext implement minijinja's iterator interface.
func (*lazyRange) GetAttr(string) value.Value { return value.Undefined() }

func (s *lazyRange) PullDone() bool { return (s.stop-s.next)*s.step <= 0 }

func (s *lazyRange) PullNext() (value.Value, bool) {
	if s.PullDone() {
		return value.Undefined(), false
	}
	s.next += s.step
	return value.FromInt(s.next - s.step), true
}
