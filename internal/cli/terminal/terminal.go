// Package terminal displays an agent's run, and prompts the user to approve its calls.
package terminal

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
)

// The display limits for a call or a result. An approval prompt shows the whole call.
const (
	maxDisplayedLines = 6
	maxDisplayedRunes = 300
)

// A Terminal writes the model's text to Stdout, and all other output to Stderr.
type Terminal struct {
	Stdout, Stderr io.Writer

	// Input is nil when the session is not interactive. Console is the terminal that Input reads.
	Input   *bufio.Reader
	Console *os.File

	conversation   *conversation
	approvedTools  map[string]bool // the tools that the user has approved for all calls
	openLineWriter io.Writer       // the writer whose last line has no newline yet, or nil
	err            error           // from writing to Stdout
}

// Watch is a hook for [agent.Agent.Watch].
func (t *Terminal) Watch(event llamada.Event) {
	switch part := event.Part; {
	case event.Kind == llamada.EventDelta && part.Kind == llamada.PartText:
		t.writeText(t.Stdout, part.Text)
	case event.Kind == llamada.EventDelta && part.Kind == llamada.PartReasoning:
		t.writeText(t.Stderr, part.Text)
	case event.Kind != llamada.EventClose:
	case part.Kind == llamada.PartCall:
		t.PrintNote("-> %s %s", escapeNonPrinting(part.Tool), truncateText(formatArguments(part.Text)))
	case part.Kind == llamada.PartResult:
		t.printResult(part)
	default:
		t.endLine()
	}
}

func (t *Terminal) writeText(writer io.Writer, text string) {
	text = EscapeControls(text)
	if text == "" {
		return
	}
	if _, err := io.WriteString(writer, text); err != nil && writer == t.Stdout {
		t.err = err
	}
	t.openLineWriter = writer
	if strings.HasSuffix(text, "\n") {
		t.openLineWriter = nil
	}
}

func (t *Terminal) endLine() {
	if t.openLineWriter != nil {
		t.writeText(t.openLineWriter, "\n")
	}
}

// Flush ends the last line, and returns any error in writing the answer.
func (t *Terminal) Flush() error {
	t.endLine()
	return t.err
}

// PrintNote writes a line to Stderr.
func (t *Terminal) PrintNote(format string, args ...any) {
	t.endLine()
	t.writeText(t.Stderr, fmt.Sprintf(format, args...)+"\n")
}

// printResult prefixes each line, so that a result cannot imitate an approval prompt.
func (t *Terminal) printResult(result llamada.Part) {
	lines := strings.Split(strings.TrimSpace(result.ResultText()), "\n")
	if result.Found != nil {
		lines = []string{"found: " + strings.Join(result.Found, ", ")}
	}
	if hiddenLineCount := len(lines) - maxDisplayedLines; hiddenLineCount > 1 {
		lines = append(lines[:maxDisplayedLines], fmt.Sprintf("[%d more lines]", hiddenLineCount))
	}
	for _, media := range result.Media {
		lines = append(lines, "["+string(media.Kind)+"]")
	}
	t.PrintNote("<- %s", escapeNonPrinting(result.Tool))
	for _, line := range lines {
		t.PrintNote("   | %s", truncateText(line))
	}
}

// Approve is a hook for [agent.Agent.Approve]. Only a yes allows a call.
func (t *Terminal) Approve(ctx context.Context, call agent.Call) (agent.Decision, error) {
	if t.approvedTools[call.Tool] {
		return agent.Allow(), nil
	} else if t.Input == nil {
		t.PrintNote("There is no terminal to ask on. To let this tool run, add --allow '%s'.", escapeNonPrinting(call.Tool))
		return agent.Refuse("it needs a person's approval, and none can be asked"), nil
	}
	question := fmt.Sprintf("Run %s %s ?\n[y]es, [a]lways this tool, [n]o or a reason: ",
		escapeNonPrinting(call.Tool), formatArguments(string(call.Arguments)))
	line, err := t.promptUser(ctx, question)
	if err != nil && !errors.Is(err, io.EOF) {
		return agent.Decision{}, err
	}
	switch strings.ToLower(line) {
	case "a", "always":
		if t.approvedTools == nil {
			t.approvedTools = map[string]bool{}
		}
		t.approvedTools[call.Tool] = true
		return agent.Allow(), nil
	case "y", "yes":
		return agent.Allow(), nil
	case "", "n", "no":
		return agent.Refuse("the user said no"), nil
	default:
		return agent.Refuse("the user said: " + line), nil
	}
}

func (t *Terminal) promptUser(ctx context.Context, question string) (string, error) {
	if t.Console != nil {
		if err := t.getConversation().bufferTypeahead(); err != nil {
			return "", err
		}
	}
	t.endLine()
	t.writeText(t.Stderr, question)
	line, err := readWithContext(ctx, func() (string, error) { return t.Input.ReadString('\n') })
	if err != nil {
		return "", err
	}
	t.openLineWriter = nil
	return strings.TrimSpace(line), nil
}

// readWithContext returns the result of read, or ctx's error if ctx ends first. In that case read keeps running.
func readWithContext(ctx context.Context, read func() (string, error)) (string, error) {
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = read()
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		return line, err
	}
}

func truncateText(text string) string {
	if prefix := fmt.Sprintf("%.*s", maxDisplayedRunes, text); len(prefix) < len(text) {
		return prefix + "..."
	}
	return text
}

func formatArguments(text string) string {
	compact := jsontext.Value(text)
	if compact.Compact() == nil {
		text = string(compact)
	}
	return escapeNonPrinting(text)
}

// EscapeControls escapes terminal control characters and bidirectional overrides.
func EscapeControls(text string) string {
	return escapeRunes(strings.ReplaceAll(text, "\r", ""), func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\t' || r >= '\u202A' && r <= '\u202E' || r >= '\u2066' && r <= '\u2069'
	})
}

// escapeNonPrinting also escapes newlines and all other non-printing characters, for text that the user approves.
func escapeNonPrinting(text string) string {
	return escapeRunes(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

func escapeRunes(text string, needsEscape func(rune) bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if !needsEscape(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}
