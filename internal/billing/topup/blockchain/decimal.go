package blockchain

import (
	"math/big"
	"strings"
)

// ConvertToCoins converts a number of the coin's smallest units to coins.
func (c Coin) ConvertToCoins(units *big.Int) *big.Rat {
	return new(big.Rat).SetFrac(units, powerOfTen(c.Decimals))
}

// quoteDecimals is the number of decimal places that every wallet accepts as input.
const quoteDecimals = 8

// RoundUpToUnits converts coins to the smallest units, rounded up to at most quoteDecimals decimal places.
func (c Coin) RoundUpToUnits(coins *big.Rat) *big.Int {
	decimals := min(c.Decimals, quoteDecimals)
	units, remainder := new(big.Int).QuoRem(new(big.Int).Mul(coins.Num(), powerOfTen(decimals)), coins.Denom(), new(big.Int))
	return units.Mul(units.Add(units, big.NewInt(int64(remainder.Sign()))), powerOfTen(c.Decimals-decimals))
}

func powerOfTen(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(exponent)), nil)
}

// MaxDecimals is the maximum of Coin.Decimals.
const MaxDecimals = 24

// FormatDecimal formats n as a decimal without trailing zeros.
func FormatDecimal(n *big.Rat) string {
	return strings.TrimSuffix(strings.TrimRight(n.FloatString(MaxDecimals), "0"), ".")
}
