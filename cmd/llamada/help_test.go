package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestHelpExamplesParse(t *testing.T) {
	var checkExamples func(*cobra.Command)
	checkExamples = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		if err := checkShell(cmd.Example); err != nil {
			t.Errorf("%s: %v", cmd.CommandPath(), err)
		}
		for _, child := range cmd.Commands() {
			checkExamples(child)
		}
	}
	checkExamples(newRootCommand())
}

func TestShellCompletionCandidates(t *testing.T) {
	const completeFiles, noCompletion = cobra.ShellCompDirectiveDefault, cobra.ShellCompDirectiveNoFileComp
	for _, test := range []struct {
		commandLine, candidates string
		directive               cobra.ShellCompDirective
	}{
		{"serve --config ", "toml\n", cobra.ShellCompDirectiveFilterFileExt},
		{"audit --data ", "", cobra.ShellCompDirectiveFilterDirs},
		{"serve --model H", defaultSource + "\n", completeFiles},
		{"serve --model ./", "", completeFiles},
		{"serve --config ../../examples/twelve.toml --model deepseek-r", "deepseek-r1\n", completeFiles},
		{"pull ", defaultSource + "\n", completeFiles},
		{"eval --tool-choice ", "auto\nrequired\n", noCompletion},
		{"run --mcp ", "", completeFiles},
		{"check ", "", completeFiles},
		{"serve --threads ", "", noCompletion},
		{"account show ", "", noCompletion},
	} {
		actual, err := executeCommand(t, newRootCommand(), "", strings.Split(cobra.ShellCompNoDescRequestCmd+" "+test.commandLine, " ")...)
		if expected := fmt.Sprintf("%s:%d\n", test.candidates, test.directive); actual != expected || err != nil {
			t.Errorf("%q: got %q, %v; expected %q", test.commandLine, actual, err, expected)
		}
	}
}

func TestVersionCommandAndFlag(t *testing.T) {
	for _, argument := range []string{"version", "--version"} {
		actual, err := executeCommand(t, newRootCommand(), "", argument)
		if err != nil || !regexp.MustCompile(`^llamada \S+ go1.* \w+/\w+ \w+\n$`).MatchString(actual) {
			t.Errorf("%s: got %q, %v; expected the versions, the platform and the kernel", argument, actual, err)
		}
	}
}
