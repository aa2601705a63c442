package money

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/llamada/llamada"
)

func TestParseAcceptsOnlyDecimalAmounts(t *testing.T) {
	for text, expected := range map[string]string{
		"5": "5.000000000", "0.10": "0.100000000", ".5": "0.500000000", "7.": "7.000000000", " $4.99987125\r\n": "4.999871250",
		"0": "0", "0.000000001": "0.000000001", "0.1000000000000": "0.100000000", "1000000000": "1000000000.000000000",
	} {
		if actual, err := Parse(text); err != nil || actual.String() != expected {
			t.Errorf("%q: got %v and error %v, expected %s", text, actual, err, expected)
		}
	}
	for _, text := range []string{"", ".", "-1", "+1", "1e3", "1,000", "1.2.3", "NaN", "0.0000000001", "1000000000.000000001",
		"99999999999999999999", "٣"} {
		if actual, err := Parse(text); err == nil {
			t.Errorf("%q: got %v, expected an error", text, actual)
		}
	}
	if actual := (-Dollar / 2).String(); actual != "-0.500000000" {
		t.Errorf("got %s, expected -0.500000000", actual)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("4.999871250")
	f.Fuzz(func(t *testing.T, text string) {
		if amount, err := Parse(text); err == nil {
			if reparsed, err := Parse(amount.String()); err != nil || reparsed != amount || amount < 0 || amount > Max {
				t.Errorf("%q: got %v and error %v after a round trip, expected %v, from 0 to %v", text, reparsed, err, amount, Max)
			}
		}
	})
}

func TestCostIsTheExactSumRoundedUp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	drawRandomInt := func(bound int64) int64 { return random.Int64N(bound) >> random.IntN(63) }
	for range 20_000 {
		price := Price{Amount(drawRandomInt(int64(Max))), Amount(drawRandomInt(int64(Max))), Amount(drawRandomInt(int64(Max)))}
		usage := llamada.Usage{Input: int(drawRandomInt(math.MaxInt)), CachedInput: int(drawRandomInt(1e7)),
			Reasoning: int(drawRandomInt(1e7)),
			Output:    int(drawRandomInt(1e7))}
		sum := big.NewInt(tokensPerPrice - 1)
		for _, term := range [][2]int64{
			{int64(usage.Input), int64(price.Input)}, {int64(usage.CachedInput), int64(price.CachedInput)},
			{int64(usage.Reasoning + usage.Output), int64(price.Output)},
		} {
			sum.Add(sum, new(big.Int).Mul(big.NewInt(term[0]), big.NewInt(term[1])))
		}
		expected := Max + 1
		if sum.Div(sum, big.NewInt(tokensPerPrice)); sum.Cmp(big.NewInt(int64(Max))) <= 0 {
			expected = Amount(sum.Int64())
		}
		if actual := price.ComputeCost(usage); actual != expected {
			t.Fatalf("%+v at %+v: got %v, expected %v", usage, price, actual, expected)
		}
	}
}
