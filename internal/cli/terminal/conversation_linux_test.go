package terminal_test

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/cli/terminal"
)

// A fakeUser types its next input at each prompt.
type fakeUser struct {
	keyboard *os.File
	inputs   []string
}

func (u *fakeUser) Write(output []byte) (int, error) {
	if text := string(output); len(u.inputs) > 0 && (text == "> " || strings.HasSuffix(text, "a reason: ")) {
		_, _ = u.keyboard.WriteString(u.inputs[0])
		u.inputs = u.inputs[1:]
	}
	return len(output), nil
}

func openTerminal(t *testing.T) (keyboard, console *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("pseudo-terminals are unavailable:", err)
	}
	t.Cleanup(func() { _ = keyboard.Close() })
	ptyNumber, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	err = errors.Join(err, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	if err == nil {
		console, err = os.OpenFile("/dev/pts/"+strconv.Itoa(ptyNumber), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = console.Close() })
	return keyboard, console
}

func TestMessageInputCannotApproveACall(t *testing.T) {
	longText := strings.Repeat("é", 3000)
	for name, test := range map[string]struct{ typed, expected []string }{
		"bracketed paste": {[]string{"Sort: \x1b[200~c\ra\r\n" + longText + "\x1b[201~\r", "n\r", "\x04"},
			[]string{"Sort: c\na\n" + longText}},
		"unbracketed paste": {[]string{"Sort:\ra\ry", "\r", "", "\r", "\x04"}, []string{"Sort:", "a", "y"}},
		"early EOF":         {[]string{"Go.\ry\r\x04", "n\r"}, []string{"Go.", "y"}},
	} {
		keyboard, console := openTerminal(t)
		display := &terminal.Terminal{Stderr: &fakeUser{keyboard, test.typed}, Input: bufio.NewReader(console), Console: console}
		for i, expected := range test.expected {
			if actual, err := display.ReadMessage(t.Context()); err != nil || actual != expected {
				t.Fatalf("%s: read %.40q, %v; expected %.40q", name, actual, err, expected)
			}
			if i > 0 {
				continue
			}
			if decision, err := display.Approve(t.Context(), agent.Call{Tool: "send"}); err != nil ||
				decision != agent.Refuse("the user said no") {
				t.Fatalf("%s: got the decision %+v, %v, expected a refusal", name, decision, err)
			}
		}
		if actual, err := display.ReadMessage(t.Context()); !errors.Is(err, io.EOF) {
			t.Errorf("%s: ended with %q, %v, expected EOF", name, actual, err)
		}
	}
}

func TestTypeaheadCannotApproveACall(t *testing.T) {
	keyboard, console := openTerminal(t)
	_, _ = keyboard.WriteString("y\r")
	if _, err := io.ReadFull(keyboard, make([]byte, len("y\r\n"))); err != nil { // its echo shows that it has arrived
		t.Fatal(err)
	}
	display := &terminal.Terminal{Stderr: &fakeUser{keyboard, []string{"n\r"}}, Input: bufio.NewReader(console), Console: console}
	if decision, err := display.Approve(t.Context(), agent.Call{Tool: "send"}); err != nil || decision != agent.Refuse("the user said no") {
		t.Errorf("got the decision %+v, %v, expected a refusal", decision, err)
	}
}
