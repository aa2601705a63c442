package registry

import "testing"

func TestContextSizeFitsModelAndMemory(t *testing.T) {
	for _, test := range []struct{ requestedTokens, maxModelTokens, maxPageCount, expected int }{
		{0, 8192, 5000, 8192},
		{0, 40960, 1000, 16000},
		{0, 40960, 0, 2048},
		{100, 8192, 5000, 100},
		{32000, 40960, 1000, 32000},
		{32001, 40960, 1000, 0},
		{8193, 8192, 5000, 0},
	} {
		actual, err := chooseContextSize(test.requestedTokens, test.maxModelTokens, test.maxPageCount)
		if actual != test.expected || (err != nil) != (test.expected == 0) {
			t.Errorf("%+v: got %d tokens and error %v, expected %d tokens (0 means an error)", test, actual, err, test.expected)
		}
	}
}
