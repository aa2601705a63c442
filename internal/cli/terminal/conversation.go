package terminal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/term"
)

// newlinePlaceholder replaces the newlines of a paste, at which the line editor would submit the message.
const newlinePlaceholder = "␤"

// A conversation reads messages and approval answers from one keyboard, and keeps them
// separate: a line "a" in a message must not approve a tool.
type conversation struct {
	io.Writer
	terminal *Terminal
	editor   *term.Terminal

	typeahead   bytes.Buffer // input typed early, which belongs to the next message
	recentInput string       // the last bytes of input, for detecting the paste markers
	isPasting   bool
}

func (t *Terminal) getConversation() *conversation {
	if t.conversation == nil {
		t.conversation = &conversation{Writer: t.Stderr, terminal: t}
		t.conversation.editor = term.NewTerminal(t.conversation, "> ")
	}
	return t.conversation
}

// ReadMessage returns the next message that the user types or pastes on the console.
// After it returns ctx's error, it must not be called again.
func (t *Terminal) ReadMessage(ctx context.Context) (string, error) {
	t.endLine()
	editor := t.getConversation().editor
	if width, height, err := term.GetSize(int(t.Console.Fd())); err == nil && width > 0 {
		_ = editor.SetSize(width, height)
	}
	var line string
	err := t.conversation.withRawMode(func() (err error) {
		editor.SetBracketedPasteMode(true)
		defer editor.SetBracketedPasteMode(false)
		line, err = readWithContext(ctx, editor.ReadLine)
		return err
	})
	if err != nil && !errors.Is(err, term.ErrPasteIndicator) {
		t.openLineWriter = t.Stderr
		return "", err
	}
	return strings.TrimSpace(strings.ReplaceAll(line, newlinePlaceholder, "\n")), nil
}

func (c *conversation) withRawMode(operation func() error) error {
	fd := int(c.terminal.Console.Fd())
	state, err := term.MakeRaw(fd)
	if err != nil {
		return err
	}
	defer func() { _ = term.Restore(fd, state) }()
	return operation()
}

// bufferTypeahead moves all pending input, including a partial line, to the buffer for the next message.
func (c *conversation) bufferTypeahead() error {
	return c.withRawMode(func() error {
		for c.terminal.Input.Buffered() > 0 || hasInput(c.terminal.Console) {
			key, err := c.terminal.Input.ReadByte()
			if err != nil {
				return err
			}
			c.typeahead.WriteByte(key)
		}
		return nil
	})
}

// Read gives the line editor one byte at a time, so that it consumes no input past its line.
func (c *conversation) Read(buffer []byte) (int, error) {
	key, err := c.typeahead.ReadByte()
	if err != nil {
		key, err = c.terminal.Input.ReadByte()
		if err != nil {
			return 0, err
		}
	}
	const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	c.recentInput = c.recentInput[max(0, len(c.recentInput)+1-len(pasteStart)):] + string([]byte{key})
	c.isPasting = c.recentInput == pasteStart || c.isPasting && c.recentInput != pasteEnd
	switch {
	case strings.HasSuffix(c.recentInput, "\r\n"):
		return 0, nil
	case c.isPasting && (key == '\r' || key == '\n'):
		return copy(buffer, newlinePlaceholder), nil
	case key == 0: // Linux delivers a Ctrl-D that was typed in canonical mode as NUL
		key = '\x04'
	}
	buffer[0] = key
	return 1, nil
}
