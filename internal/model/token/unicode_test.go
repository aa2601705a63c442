package token

import (
	"testing"
	"unicode"
)

func TestMapToUnicode16ChangesOnlyNewCharacters(t *testing.T) {
	const unassignedKana, newIn17 = '\u3040', '\u20c1'
	for r, expected := range map[rune]rune{'a': 'a', 'あ': 'あ', unassignedKana: unassignedKana, newIn17: unicode.MaxRune} {
		if actual := mapToUnicode16(r); actual != expected {
			t.Errorf("%U: got %U, expected %U", r, actual, expected)
		}
	}
}
