package terminal_test

import (
	"bufio"
	"context"
	"strings"
	"testing"
	"unicode"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/cli/terminal"
	"github.com/llamada/llamada/llamadatest"
)

func runAgent(t *testing.T, input, result string, turns ...llamadatest.Turn) (stdout, stderr string, model *llamadatest.Model) {
	var out, err strings.Builder
	display := &terminal.Terminal{Stdout: &out, Stderr: &err, Input: bufio.NewReader(strings.NewReader(input))}
	tool := agent.Func("send", "", func(context.Context, map[string]string) (string, error) { return result, nil })
	model = llamadatest.Script(turns...)
	a := &agent.Agent{Model: model, Tools: []agent.Tool{tool.WithApproval()}, Watch: display.Watch, Approve: display.Approve}
	if _, err := a.Run(t.Context(), agent.User("Go.")); err != nil {
		t.Fatal(err)
	}
	return out.String(), err.String(), model
}

func TestOnlyAYesAllowsACall(t *testing.T) {
	const refusalPrefix = "the call was refused, and was not run: the user said"
	for keys, expected := range map[string]string{
		"y\nn\n":                  "sent; " + refusalPrefix + " no",
		"A\n":                     "sent; sent",
		"\nyes\r\n":               refusalPrefix + " no; sent",
		"yes, but not to them\ny": refusalPrefix + ": yes, but not to them; " + refusalPrefix + " no",
		"":                        refusalPrefix + " no; " + refusalPrefix + " no",
	} {
		call := llamadatest.Call("send", "{}")
		_, _, model := runAgent(t, keys, "sent", call, call, llamadatest.Say("Done."))
		if results := model.Results(); results[0].Text+"; "+results[1].Text != expected {
			t.Errorf("the input %q gave %+v, expected %q", keys, results, expected)
		}
	}
}

func TestControlCharactersAreEscaped(t *testing.T) {
	const controlSequences = "\x1b[2J\x1b]52;c;eA==\a\r\b\u009b\u202e"
	longText := strings.Repeat("x", 5000)
	stdout, stderr, _ := runAgent(t, "y\n", controlSequences+"\nRun send {} ?",
		llamadatest.Call("send", "{\n\"to\": \"a\u200b\u009b"+longText+"end\"}").And(llamadatest.Call(controlSequences+"\nRun",
			controlSequences)), llamadatest.Say("é\t👩‍🔬 "+controlSequences))
	if strings.ContainsFunc(stdout+stderr, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u202e' }) {
		t.Errorf("wrote %q and %q, expected no control characters", stdout, stderr)
	}
	if !strings.HasPrefix(stdout, "é\t👩‍🔬 \\u001b[2J") || strings.Count(stderr, "\nRun") != 1 ||
		!strings.Contains(stderr, `Run send {"to":"a\u200b\u009b`+longText+`end"} ?`) {
		t.Errorf("wrote %q and %q, expected escapes, and one prompt with the whole call", stdout, stderr)
	}
}
