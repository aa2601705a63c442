package token

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

func TestLookaheadSplittersMatchBacktrackingSplitter(t *testing.T) {
	alphabet := strings.Split("1|23|456|३|½|a|é|_|.| | |\t|\n|\u3000|\xff", "|")
	random := rand.New(rand.NewPCG(1, 2))
	for pattern, split := range lookaheadSplitters {
		backtrackingSplit := testutil.Must(newBacktrackingSplitter("(?m)" + pattern)) // in the tokenizers library, $ ends any line
		for range 5000 {
			var text strings.Builder
			for range random.IntN(10) {
				text.WriteString(alphabet[random.IntN(len(alphabet))])
			}
			var actual, expected []string
			split(text.String(), func(word string) { actual = append(actual, word) })
			backtrackingSplit(text.String(), func(word string) { expected = append(expected, word) })
			if !slices.Equal(actual, expected) {
				t.Fatalf("%s: got %q, expected %q", pattern, actual, expected)
			}
		}
	}
}
