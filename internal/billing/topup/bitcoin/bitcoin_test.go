package bitcoin

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
	"github.com/btcsuite/btcd/chaincfg/v2"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// deriveExampleKey returns the account key of BIP 84's example, serialized with prefix.
func deriveExampleKey(prefix string) string {
	seed, _ := pbkdf2.Key(sha512.New, strings.Repeat("abandon ", 11)+"about", []byte("mnemonic"), 2048, 64)
	key, _ := hdkeychain.NewMaster(seed, &chaincfg.MainNetParams)
	for _, pathIndex := range []uint32{84, 0, 0} {
		key, _ = key.Derive(hdkeychain.HardenedKeyStart + pathIndex)
	}
	key, _ = key.Neuter()
	key, _ = key.CloneWithVersion([]byte(map[string]string{
		"xpub": "\x04\x88\xb2\x1e", "ypub": "\x04\x9d\x7c\xb2", "zpub": "\x04\xb2\x47\x46", "tpub": "\x04\x35\x87\xcf",
		"vpub": "\x04\x5f\x1c\xf6",
	}[prefix]))
	return key.String()
}

func TestAddressesMatchBIP84(t *testing.T) {
	const secondAddressBody = "1qnjg0jd8228aq7egyzacy8cys3knf9xvr"
	for _, test := range [][3]string{
		{"zpub", "", "bc" + secondAddressBody + "erkf9g"}, {"xpub", "mainnet", "bc" + secondAddressBody},
		{"tpub", "signet", "tb" + secondAddressBody}, {"vpub", "regtest", "bcrt" + secondAddressBody},
		{"ypub", "", "xpub: on mainnet"}, {"tpub", "", "xpub: on mainnet"}, {"zpub", "testnet4", "xpub: on testnet4"},
	} {
		var actual string
		b, err := New(Config{XPub: deriveExampleKey(test[0]), Network: test[1]})
		if err == nil {
			actual, err = b.DeriveAddress(t.Context(), 1)
		}
		if err != nil {
			actual = err.Error()
		}
		if !strings.HasPrefix(actual, test[2]) {
			t.Errorf("%s on %q: got %s, expected prefix %s", test[0], test[1], actual, test[2])
		}
	}
}

// A private chain is never syncing or stale, so this node is a fake.
func TestNodeMustBeCurrent(t *testing.T) {
	for expected, test := range map[string]struct {
		headerCount int
		age         time.Duration
	}{"<nil>": {101, 2 * time.Hour}, "syncing": {200, 0}, "stale": {100, 4 * time.Hour}} {
		results := make(chan string, 3)
		results <- `"` + chaincfg.MainNetParams.GenesisHash.String() + `"`
		results <- fmt.Sprintf(`{"blocks": 100, "headers": %d}`, test.headerCount)
		results <- fmt.Sprintf(`{"time": %d}`, time.Now().Add(-test.age).Unix())
		node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"result": %s}`, <-results)
		}))
		b, err := New(Config{XPub: deriveExampleKey("zpub"), Node: blockchain.Node{URL: node.URL}})
		if err == nil {
			_, err = b.FetchTipHeight(t.Context())
		}
		if node.Close(); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got error %v, expected %s", err, expected)
		}
	}
}
