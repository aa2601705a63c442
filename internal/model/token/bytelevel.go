package token

// byteOfRune decodes the byte-level encoding, in which a printable Latin-1 character represents its own byte, and the other 68
// bytes map to consecutive code points from U+0100. It is -1 for a rune that represents no byte.
var byteOfRune = func() (table [256 + 68]int16) {
	next := 256
	for b := range int16(256) {
		table[b] = b
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			table[b], table[next] = -1, b
			next++
		}
	}
	return table
}()

var runeOfByte = func() (table [256]rune) {
	for r, b := range byteOfRune {
		if b >= 0 {
			table[b] = rune(r)
		}
	}
	return table
}()

// EncodeByteLevel returns the token string that represents bytes in a byte-level vocabulary file.
func EncodeByteLevel(bytes string) string {
	runes := make([]rune, len(bytes))
	for i := range runes {
		runes[i] = runeOfByte[bytes[i]]
	}
	return string(runes)
}

// NewByteTokenizer returns a tokenizer with one token for each byte, whose ID is the byte's value.
func NewByteTokenizer() *Tokenizer {
	l, ids := loader{Tokenizer: &Tokenizer{prefix: prefixNever}, isByteLevel: true}, map[string]ID{}
	for b := range 256 {
		text := string([]byte{byte(b)})
		l.pieces, ids[EncodeByteLevel(text)] = append(l.pieces, Piece{Text: text}), ID(b)
	}
	l.buildLookupTables(ids, false)
	return l.Tokenizer
}
