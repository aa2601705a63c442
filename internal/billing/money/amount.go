// Package money represents amounts and prices as integers, and never converts them to floating point.
package money

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// An Amount is a number of billionths of a US dollar.
type Amount int64

// Dollar is one US dollar.
const Dollar Amount = 1e9

// Max is the maximum balance, credit and price. The sum of up to nine of them fits in an int64.
const Max = 1e9 * Dollar

const decimalPlaces = 9

var decimalPattern = regexp.MustCompile(`^(\d*)\.?(\d*)$`)

// Parse parses a non-negative decimal number of dollars, such as 4.99.
func Parse(text string) (Amount, error) {
	parts := decimalPattern.FindStringSubmatch(strings.TrimPrefix(strings.TrimSpace(text), "$"))
	if parts == nil || parts[1]+parts[2] == "" {
		return 0, fmt.Errorf("%.40q is not a valid amount: write US dollars as in 4.99", text)
	}
	fraction := strings.TrimRight(parts[2], "0")
	if len(fraction) > decimalPlaces {
		return 0, fmt.Errorf("%.40q has more than %d decimals", text, decimalPlaces)
	}
	billionths, err := strconv.ParseInt(parts[1]+fraction+strings.Repeat("0", decimalPlaces-len(fraction)), 10, 64)
	if err != nil || Amount(billionths) > Max {
		return 0, fmt.Errorf("%.40q is more than the limit of %d US dollars", text, Max/Dollar)
	}
	return Amount(billionths), nil
}

// String returns dollars with nine decimals, and zero as 0.
func (a Amount) String() string {
	switch {
	case a == 0:
		return "0"
	case a < 0:
		return fmt.Sprintf("-%d.%09d", -(a / Dollar), -(a % Dollar))
	default:
		return fmt.Sprintf("%d.%09d", a/Dollar, a%Dollar)
	}
}

// MarshalText encodes the amount as a decimal string.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText decodes text with [Parse].
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}
