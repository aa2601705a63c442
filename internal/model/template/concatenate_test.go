package template_test

import (
	"runtime"
	"testing"

	"github.com/llamada/llamada/internal/model/template"
)

func TestConcatenationDoesNotMutateAliases(t *testing.T) {
	const source = `{% set a = [1] %}{% set a = a + [2] %}{% set a = a + [3] %}{% set b = a %}{% set a = a + [4] %}{% set c = a %}
{%- set a = b %}{% set a = a + (5,) | list %}{% set b = b + [6] %}{% set n = 1 %}{% set n = n + 2 %}{% set n = n + 1 if false else n %}
{%- set s = 'x' %}{% set s = s + 'y' | upper %}{% set u = s %}{% set s = s + '+' + s %}{% set v = s %}{% set s = u %}{% set s = s + 'z' %}
{{- a }}{{ b }}{{ c }}{{ n }}{{ u }} {{ v }} {{ s }}`
	const expected = "[1, 2, 3, 5][1, 2, 3, 6][1, 2, 3, 4]3xY xY+xY xYz"
	if actual := renderPrompt(t, mustLoad(t, source), template.Input{}); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestRepeatedConcatenationAllocatesLinearly(t *testing.T) {
	tmpl := mustLoad(t, `{% set ns = namespace(all=[], text='') %}{% for m in messages %}{% set ns.all = ns.all + [m] %}
{% set ns.text = ns.text + 'a' + m.role %}{% endfor %}{{ ns.all | length }}`)
	measureAllocation := func(messageCount int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		renderPrompt(t, tmpl, template.Input{Messages: make([]template.Message, messageCount)})
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if smallBytes, largeBytes := measureAllocation(1000), measureAllocation(10_000); largeBytes > 15*smallBytes {
		t.Errorf("10,000 messages allocate %d bytes, expected at most 15 times the %d of 1,000", largeBytes, smallBytes)
	}
}
