package family

import (
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/model/token"
)

// A Source returns the next piece of a model's output. It returns io.EOF when the model has ended its turn, and any other error if
// the output was truncated.
type Source func() (token.Piece, error)

const (
	whitespace = " \t\r\n"

	// controlPrefix precedes a control token's string in the scanner's buffer, so that markers that mix tokens and text can be
	// matched as plain strings. The byte never occurs in valid UTF-8.
	controlPrefix = "\xff"
)

func encodePiece(piece token.Piece) string {
	if piece.IsControl {
		return controlPrefix + piece.Text
	}
	return strings.ReplaceAll(piece.Text, controlPrefix, "\xfe") // also invalid UTF-8, with the same length
}

// A scanner reads its source on demand. Emitted text never ends inside a UTF-8 sequence or with a possible prefix of a marker.
type scanner struct {
	source    Source
	err       error  // the error that ended the source
	lookahead string // read but not consumed
	offset    int    // bytes of output consumed

	buffer strings.Builder // everything read; lookahead is its suffix, so a long lookahead needs no copying
}

func (s *scanner) fill() bool {
	if s.err != nil {
		return false
	}
	piece, err := s.source()
	start := s.buffer.Len() - len(s.lookahead)
	s.buffer.WriteString(encodePiece(piece))
	s.lookahead, s.err = s.buffer.String()[start:], err
	return err == nil
}

// isTruncated reports whether the output stopped before the model ended its turn.
func (s *scanner) isTruncated() bool { return s.err != nil && !errors.Is(s.err, io.EOF) }

func (s *scanner) consume(n int) string {
	text := strings.ReplaceAll(s.lookahead[:n], controlPrefix, "")
	s.lookahead, s.offset = s.lookahead[n:], s.offset+len(text)
	return strings.ToValidUTF8(text, string(utf8.RuneError))
}

// emitBytes consumes and emits up to n bytes, without splitting a UTF-8 sequence, and returns the byte count.
func (s *scanner) emitBytes(n int, emit func(string)) int {
	for i := n - 1; i >= max(0, n-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(s.lookahead[i]) {
			if !utf8.FullRuneInString(s.lookahead[i:]) {
				n = i
			}
			break
		}
	}
	if n > 0 {
		emit(s.consume(n))
	}
	return n
}

// readWhile emits bytes while accept returns true. It calls accept once for each byte.
func (s *scanner) readWhile(accept func(byte) bool, emit func(string)) {
	for scannedCount := 0; scannedCount < len(s.lookahead) || s.fill(); {
		for ; scannedCount < len(s.lookahead); scannedCount++ {
			if !accept(s.lookahead[scannedCount]) {
				s.emitBytes(scannedCount, emit)
				return
			}
		}
		scannedCount -= s.emitBytes(scannedCount, emit)
	}
}

// readUntil emits the text before marker or the first of stops, and returns that string without consuming it. marker may be empty,
// and has priority at equal offsets. readUntil returns "" at the end of the output.
func (s *scanner) readUntil(marker string, stops []string, emit func(string)) string {
	var markers []string
	if marker != "" {
		markers = []string{marker}
	}
	terminators := append(markers, stops...)
	for {
		offset, found := s.findMarker(terminators, s.err == nil)
		if found == "" && s.isTruncated() {
			offset, _ = s.findMarker(markers, true) // a truncated marker is not text
		}
		s.emitBytes(offset, emit)
		if found != "" || s.err != nil {
			return found
		}
		s.fill()
	}
}

// findMarker returns the offset of the first of markers in lookahead, and that marker. If allowPartial is set and lookahead ends
// with a prefix of a marker before any match, it returns that offset and "".
func (s *scanner) findMarker(markers []string, allowPartial bool) (int, string) {
	for offset := range len(s.lookahead) {
		for _, marker := range markers {
			if strings.HasPrefix(s.lookahead[offset:], marker) {
				return offset, marker
			}
			if allowPartial && strings.HasPrefix(marker, s.lookahead[offset:]) {
				return offset, ""
			}
		}
	}
	return len(s.lookahead), ""
}

// readThrough consumes the text up to marker and marker itself. It returns that text, and whether marker was found.
func (s *scanner) readThrough(marker string) (string, bool) {
	var text strings.Builder
	if s.readUntil(marker, nil, func(chunk string) { text.WriteString(chunk) }) == "" {
		return "", false
	}
	s.consume(len(marker))
	return text.String(), true
}

// skip consumes marker if it is next in the output, ignoring whitespace before and inside it.
func (s *scanner) skip(marker string) bool {
	length, ok := s.measureMarker(marker)
	s.consume(length)
	return ok
}

// peek reports whether skip would succeed.
func (s *scanner) peek(marker string) bool {
	_, ok := s.measureMarker(marker)
	return ok
}

func (s *scanner) measureMarker(marker string) (int, bool) {
	offset := 0
	for i := range len(marker) {
		if isSpace(marker[i]) {
			continue
		}
		for s.fillTo(offset) && isSpace(s.lookahead[offset]) {
			offset++
		}
		if !s.fillTo(offset) || s.lookahead[offset] != marker[i] {
			return 0, false
		}
		offset++
	}
	return offset, true
}

// hasTextAt reports whether lookahead contains exactly text at index.
func (s *scanner) hasTextAt(index int, text string) bool {
	for i := range len(text) {
		if !s.fillTo(index+i) || s.lookahead[index+i] != text[i] {
			return false
		}
	}
	return true
}

// occursLater reports whether marker occurs in the rest of the output.
func (s *scanner) occursLater(marker string) bool {
	for offset := 0; s.fillTo(offset); offset++ {
		if s.hasTextAt(offset, marker) {
			return true
		}
	}
	return false
}

func (s *scanner) skipSpace() { s.readWhile(isSpace, discardText) }

// fillTo reads until lookahead has a byte at index, and reports whether it does.
func (s *scanner) fillTo(index int) bool {
	for index >= len(s.lookahead) {
		if !s.fill() {
			return false
		}
	}
	return true
}

func isSpace(c byte) bool { return strings.IndexByte(whitespace, c) >= 0 }
