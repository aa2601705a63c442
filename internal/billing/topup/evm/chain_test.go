package evm

import (
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// For any event, only a positive transfer of a configured token to a watched address is a payment, and only once.
func FuzzEvents(f *testing.F) {
	token, recipient := formatChecksumAddress(strings.Repeat("ab", 20)), formatChecksumAddress(strings.Repeat("cd", 20))
	formatTopic := func(address string) string { return "0x" + strings.Repeat("0", 24) + strings.ToLower(address[2:]) }
	for _, data := range []string{"0x0f", "0x00", "0x", "-0x01", "0x" + strings.Repeat("f", 64)} {
		f.Add(token, transferTopic, formatTopic(token), formatTopic(recipient), data)
	}
	f.Add(recipient, transferTopic, formatTopic(token), formatTopic(recipient), "0x01")
	f.Add(token, decimalsSelector, formatTopic(token), formatTopic(recipient), "0x01")
	f.Add(token, transferTopic, formatTopic(recipient), formatTopic(recipient), "0x01")
	f.Add(token, transferTopic, "", "0x", "0x01")
	e := &evm{params: blockchain.Params{Coins: []blockchain.Coin{{Contract: token}}}}
	f.Fuzz(func(t *testing.T, contract, kind, from, to, data string) {
		transfer := event{Address: contract, Data: data, Topics: []string{kind, from, to}}
		payments := e.extractPayments([]event{transfer, transfer}, map[string]int64{recipient: 1})
		isValid := strings.EqualFold(contract, token) && kind == transferTopic && from != formatTopic(recipient) &&
			strings.HasSuffix(strings.ToLower(to), formatTopic(recipient)[26:])
		if len(payments) > 1 || len(payments) == 1 && (!isValid || payments[0].Units.Sign() <= 0) {
			t.Errorf("got %+v, expected at most one positive payment, and only from a valid event", payments)
		}
		if isValid && from == formatTopic(token) && to == formatTopic(recipient) && data == "0x0f" &&
			(len(payments) != 1 || payments[0].Units.Int64() != 15) {
			t.Errorf("got %+v, expected one payment of 15 units", payments)
		}
	})
}
