package monero

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/testutil"
)

var primaryAddress = "4" + strings.Repeat("A", 94)

// A fakeServer is a wallet and a node in states that a private chain does not reach. The e2e tests use the real ones.
type fakeServer struct {
	responses    map[string]string // the result or error member, by method
	highestIndex int64             // of the wallet's subaddresses
	calls        []string          // the methods other than get_address
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Method string `json:"method"`
		Params struct {
			Indexes []int64 `json:"address_index"`
			Count   int64   `json:"count"`
		} `json:"params"`
	}
	_ = json.UnmarshalRead(r.Body, &call) // a malformed call gets a malformed response
	response, isFixed := s.responses[call.Method]
	switch {
	case isFixed:
	case call.Method == "create_address" && call.Params.Count <= 64:
		s.highestIndex += call.Params.Count
		response = fmt.Sprintf(`"result": {"address_indices": [%d]}`, s.highestIndex)
	case call.Method == "get_address" && call.Params.Indexes[0] > s.highestIndex:
		response = `"error": {"code": -15}`
	case call.Method == "get_address":
		response = fmt.Sprintf(`"result": {"address": %q, "addresses": [{"address": "sub%d"}]}`, primaryAddress, call.Params.Indexes[0])
	default:
		response = `"result": {}`
	}
	if call.Method != "get_address" {
		s.calls = append(s.calls, call.Method)
	}
	_, _ = fmt.Fprintf(w, "{%s}", response)
}

func formatHeader(age time.Duration) string {
	return fmt.Sprintf(`"result": {"block_header": {"hash": "h", "timestamp": %d}}`, time.Now().Add(-age).Unix())
}

// connectChain returns a chain whose wallet and node are healthy, except for overrides.
func connectChain(t *testing.T, overrides map[string]string) (blockchain.Chain, *fakeServer) {
	fake := &fakeServer{responses: map[string]string{
		"sign_transfer":              `"error": {"code": -29}`,
		"get_info":                   `"result": {"nettype": "mainnet", "height": 101, "synchronized": true}`,
		"get_block_header_by_height": formatHeader(time.Minute),
		"get_height":                 `"result": {"height": 101}`,
	}}
	maps.Copy(fake.responses, overrides)
	server := httptest.NewServer(fake)
	t.Cleanup(server.Close)
	node := blockchain.Node{URL: server.URL}
	return testutil.Must(New(Config{Address: primaryAddress, Wallet: node, Node: node})), fake
}

func getWatched() (map[string]int64, error) { return map[string]int64{"sub1": 1, "sub2": 2}, nil }

func formatPayments(payments []blockchain.Payment) (lines []string) {
	for _, p := range payments {
		lines = append(lines, fmt.Sprintf("%s/%s %v to %s at %d locked=%t", p.TxID, p.ID, p.Units, p.Address, p.Height, p.IsTimeLocked))
	}
	return lines
}

func TestInvalidConfigIsRejected(t *testing.T) {
	for expected, config := range map[string]Config{
		"private key":   {Address: strings.Repeat("ab", 32)},
		"network":       {Address: primaryAddress, Network: "main"},
		"begins with 5": {Address: primaryAddress, Network: "stagenet"},
		"95 characters": {Address: primaryAddress[:94]},
		"cookie":        {Address: primaryAddress, Wallet: blockchain.Node{Cookie: "file"}},
	} {
		if _, err := New(config); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got error %v, expected %q", err, expected)
		}
	}
}

func TestTipRequiresViewOnlyWalletAndCurrentNode(t *testing.T) {
	chain, _ := connectChain(t, nil)
	if tip, err := chain.FetchTipHeight(t.Context()); err != nil || tip != 100 {
		t.Errorf("got tip %d and error %v, expected 100", tip, err)
	}
	for _, test := range []struct {
		method, response, expectedError string
		isMismatch                      bool
	}{
		{"sign_transfer", `"error": {"code": -26}`, "can spend", true},
		{"sign_transfer", `"error": {"code": -7}`, "not known to be view-only", false},
		{"get_address", `"result": {"address": "other", "addresses": [{}]}`, "primary address", true},
		{"get_info", `"result": {"nettype": "testnet"}`, "not on mainnet", true},
		{"get_info", `"result": {"nettype": "mainnet", "synchronized": false}`, "syncing", false},
		{"get_block_header_by_height", formatHeader(2 * time.Hour), "stale", false},
		{"get_block_header_by_height", `"result": {"status": "BUSY"}`, "busy", false},
	} {
		chain, _ := connectChain(t, map[string]string{test.method: test.response})
		_, err := chain.FetchTipHeight(t.Context())
		if !strings.Contains(fmt.Sprint(err), test.expectedError) || errors.As(err, new(blockchain.MismatchError)) != test.isMismatch {
			t.Errorf("got error %#v, expected %+v", err, test)
		}
	}
}

func TestAddressesAreStoredAndRestoredWalletIsRescanned(t *testing.T) {
	chain, fake := connectChain(t, nil)
	for _, test := range []struct {
		index         int64
		expectedCalls string
	}{
		{1, "create_address store"},
		{1, ""},
		{100, "create_address create_address create_address rescan_blockchain store create_address store"},
	} {
		fake.calls = nil
		address, err := chain.DeriveAddress(t.Context(), test.index)
		if calls := strings.Join(fake.calls, " "); err != nil || address != fmt.Sprint("sub", test.index) || calls != test.expectedCalls {
			t.Errorf("got address %s, calls %q and error %v, expected %+v", address, calls, err, test)
		}
	}
}

func TestPaymentsAreIdentifiedByOutputKey(t *testing.T) {
	const transfers = `[{"txid": "a", "address": "sub1", "amount": 12, "height": 90, "unlock_time": 0},
		{"txid": "b", "address": "sub2", "amount": 9, "height": 91, "unlock_time": 1000000},
		{"txid": "c", "address": "unwatched", "amount": 3, "height": 92}]`
	chain, _ := connectChain(t, map[string]string{
		"get_transfers": `"result": {"in": ` + transfers + `, "pool": ` + transfers + `}`,
		"incoming_transfers": `"result": {"transfers": [{"pubkey": "k1", "tx_hash": "a", "amount": 5},
			{"pubkey": "k2", "tx_hash": "a", "amount": 7}, {"pubkey": "k3", "tx_hash": "a", "amount": 0},
			{"pubkey": "k4", "tx_hash": "b", "amount": 9}, {"pubkey": "k5", "tx_hash": "c", "amount": 3}]}`,
	})
	expected := []string{"a/k1 5 to sub1 at 90 locked=false", "a/k2 7 to sub1 at 90 locked=false", "b/k4 9 to sub2 at 91 locked=true"}
	if actual := formatPayments(testutil.Must(chain.ListMinedPayments(t.Context(), 90, 100, getWatched))); !slices.Equal(actual, expected) {
		t.Errorf("got mined payments %q, expected %q", actual, expected)
	}
	expected = []string{"a/ 12 to sub1 at 90 locked=false", "b/ 9 to sub2 at 91 locked=true"}
	if actual := formatPayments(testutil.Must(chain.ListUnminedPayments(t.Context(), getWatched))); !slices.Equal(actual, expected) {
		t.Errorf("got unmined payments %q, expected %q", actual, expected)
	}
	if _, err := chain.ListMinedPayments(t.Context(), 90, 101, getWatched); !strings.Contains(fmt.Sprint(err), "behind") {
		t.Errorf("got error %v, expected that the wallet is behind", err)
	}
}

func TestURIHasDecimalAmount(t *testing.T) {
	chain, _ := connectChain(t, nil)
	for units, expected := range map[*big.Int]string{nil: "monero:sub1", big.NewInt(1_500_000_000): "monero:sub1?tx_amount=0.0015"} {
		if actual := chain.FormatURI(chain.Params().Coins[0], "sub1", units); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}
