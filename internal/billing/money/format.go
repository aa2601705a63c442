package money

import "strings"

// FormatShort formats the amount in dollars with at least two decimals, and no other trailing zeros.
func (a Amount) FormatShort() string {
	dollars, fraction, _ := strings.Cut(a.String(), ".")
	fraction = strings.TrimRight(fraction, "0")
	return dollars + "." + fraction + "00"[min(2, len(fraction)):]
}
