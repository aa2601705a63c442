package snippets

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A Statement is one statement of a shell snippet.
type Statement struct {
	Text string

	// Commands has the source text of the words of each simple command in the statement.
	Commands [][]string
}

// ParseStatements parses a shell snippet.
func ParseStatements(script string) (lines []Statement, err error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, err
	}
	getSource := func(node syntax.Node) string { return script[node.Pos().Offset():node.End().Offset()] }
	for _, statement := range file.Stmts {
		line := Statement{Text: getSource(statement)}
		for node := range syntax.Preorder(statement) {
			if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
				var words []string
				for _, word := range call.Args {
					words = append(words, getSource(word))
				}
				line.Commands = append(line.Commands, words)
			}
		}
		lines = append(lines, line)
	}
	return lines, nil
}

var launchers = []string{
	"llamada", "./llamada", "bin/llamada", "go run ./cmd/llamada", "sudo -u llamada llamada", "docker compose exec llamada llamada",
}

// GetArguments returns the arguments that command passes to llamada, and whether command runs llamada.
func GetArguments(command []string) (args []string, ok bool) {
	for _, launcher := range launchers {
		if words := strings.Fields(launcher); slices.Equal(words, command[:min(len(words), len(command))]) {
			return command[len(words):], true
		}
	}
	return nil, false
}
