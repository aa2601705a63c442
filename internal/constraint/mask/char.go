package mask

import (
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A partialChar is a character of which only some bytes have been read, since a token may end inside one.
// Its zero value is the state between characters.
type partialChar struct {
	lo, hi         rune   // the range of possible characters; for \u, of UTF-16 code units
	highSurrogate  uint16 // the first half of a surrogate pair
	remainingCount uint8  // the remaining continuation bytes or hex digits
	stage          charStage
}

type charStage uint8

const (
	betweenChars charStage = iota
	inUTF8
	afterBackslash
	inHex
	beforePairBackslash
	beforePairU
)

// The results of reading a byte, other than a complete character.
const (
	incompleteChar rune = -1 - iota
	malformedChar
)

const (
	minHighSurrogate, minLowSurrogate, maxLowSurrogate = 0xd800, 0xdc00, 0xdfff
)

func (p *partialChar) isPending() bool { return p.stage != betweenChars }

// readUTF8 reads a byte of plain text.
func (p *partialChar) readUTF8(b byte) rune {
	if p.stage == inUTF8 {
		if b&0xc0 != 0x80 {
			return malformedChar
		}
		return p.appendBits(rune(b&0x3f), 6)
	}
	switch {
	case b < utf8.RuneSelf:
		return rune(b)
	case b < 0xc2 || b > 0xf4:
		return malformedChar
	case b < 0xe0:
		*p = partialChar{lo: 0x80, hi: 0x7ff, remainingCount: 2, stage: inUTF8}
		return p.appendBits(rune(b&0x1f), 6)
	case b == 0xed:
		*p = partialChar{lo: 0xd000, hi: minHighSurrogate - 1, remainingCount: 2, stage: inUTF8}
		return incompleteChar
	case b < 0xf0:
		*p = partialChar{lo: 0x800, hi: 0xffff, remainingCount: 3, stage: inUTF8}
		return p.appendBits(rune(b&0xf), 6)
	default:
		*p = partialChar{lo: 0x10000, hi: unicode.MaxRune, remainingCount: 4, stage: inUTF8}
		return p.appendBits(rune(b&7), 6)
	}
}

// appendBits narrows the range by the next width bits of the character, which are in group.
func (p *partialChar) appendBits(group rune, width uint8) rune {
	base := p.lo >> (width * p.remainingCount) << width
	p.remainingCount--
	base = (base | group) << (width * p.remainingCount)
	p.lo, p.hi = max(p.lo, base), min(p.hi, base|(1<<(width*p.remainingCount)-1))
	switch {
	case p.lo > p.hi:
		return malformedChar
	case p.remainingCount > 0:
		return incompleteChar
	default:
		*p = partialChar{}
		return base
	}
}

// readJSON reads a byte inside a JSON string, other than its closing quote.
func (p *partialChar) readJSON(b byte) rune {
	switch {
	case p.stage == betweenChars && b == '\\':
		p.stage = afterBackslash
	case p.stage <= inUTF8 && b >= ' ':
		return p.readUTF8(b)
	case p.stage == afterBackslash && b == 'u':
		*p = partialChar{hi: 0xffff, remainingCount: 4, stage: inHex}
	case p.stage == afterBackslash:
		if i := strings.IndexByte(`"\/bfnrt`, b); i >= 0 {
			*p = partialChar{}
			return rune("\"\\/\b\f\n\r\t"[i])
		}
		return malformedChar
	case p.stage == inHex:
		return p.readHex(b)
	case p.stage == beforePairBackslash && b == '\\':
		p.stage = beforePairU
	case p.stage == beforePairU && b == 'u':
		p.stage = inHex
	default:
		return malformedChar
	}
	return incompleteChar
}

func (p *partialChar) readHex(b byte) rune {
	digit := strings.IndexByte("0123456789abcdefABCDEF", b)
	if digit < 0 {
		return malformedChar
	}
	if digit >= 16 {
		digit -= 6
	}
	high := p.highSurrogate
	switch unit := p.appendBits(rune(digit), 4); {
	case unit == malformedChar, unit == incompleteChar && high == 0 && minLowSurrogate <= p.lo && p.hi <= maxLowSurrogate:
		return malformedChar
	case unit >= 0 && high != 0:
		return utf16.DecodeRune(rune(high), unit)
	case utf16.IsSurrogate(unit):
		*p = partialChar{lo: minLowSurrogate, hi: maxLowSurrogate, highSurrogate: uint16(unit), remainingCount: 4,
			stage: beforePairBackslash}
		return incompleteChar
	default:
		return unit
	}
}

// hasAllowedCompletion reports whether isAllowed holds for some range of characters that p can complete to.
// Unless allowsEscapes is set, printable ASCII must use its shortest encoding.
func (p *partialChar) hasAllowedCompletion(allowsEscapes bool, isAllowed func(lo, hi rune) bool) bool {
	allowsRange := func(lo, hi rune) bool {
		if allowsEscapes || lo >= 0x7f {
			return lo <= hi && isAllowed(lo, hi)
		}
		return lo < ' ' && isAllowed(lo, min(hi, ' '-1)) || hi >= 0x7f && isAllowed(0x7f, hi)
	}
	switch {
	case p.stage == inUTF8:
		return isAllowed(p.lo, p.hi)
	case p.stage == afterBackslash:
		return isAllowed('"', '"') || isAllowed('\\', '\\') || allowsRange(0, unicode.MaxRune)
	case p.highSurrogate != 0:
		return isAllowed(utf16.DecodeRune(rune(p.highSurrogate), p.lo), utf16.DecodeRune(rune(p.highSurrogate), p.hi))
	case p.lo < minLowSurrogate && p.hi >= minHighSurrogate &&
		isAllowed(utf16.DecodeRune(max(p.lo, minHighSurrogate), minLowSurrogate),
			utf16.DecodeRune(min(p.hi, minLowSurrogate-1), maxLowSurrogate)):
		return true
	default:
		return allowsRange(p.lo, min(p.hi, minHighSurrogate-1)) || allowsRange(max(p.lo, maxLowSurrogate+1), p.hi)
	}
}
