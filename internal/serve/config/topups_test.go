package config

import (
	"strings"
	"testing"

	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
	"github.com/btcsuite/btcd/chaincfg/v2"

	"github.com/llamada/llamada/internal/testutil/snippets"
)

// buildDocsConfig joins the tables in docs/topups.md, and replaces its placeholders with valid keys.
func buildDocsConfig(t *testing.T) (text string, privateKey, publicKey *hdkeychain.ExtendedKey) {
	privateKey, _ = hdkeychain.NewMaster(make([]byte, 32), &chaincfg.MainNetParams)
	for range 3 {
		privateKey, _ = privateKey.Derive(hdkeychain.HardenedKeyStart)
	}
	publicKey, _ = privateKey.Neuter()
	text = "[[model]]\nsource = 'models/tiny'\nprice = {input = '1', output = '1'}\n[billing]\n"
	for _, snippet := range snippets.ReadPage(t, "../../..", "docs/topups.md").Snippets {
		if strings.HasPrefix(snippet.Code, "[topup") {
			text += snippet.Code
		}
	}
	replacer := strings.NewReplacer("zpub...", publicKey.String(), "xpub...", publicKey.String(), "4...", strings.Repeat("4", 95))
	return replacer.Replace(text), privateKey, publicKey
}

func TestInvalidTopUpConfigIsRejected(t *testing.T) {
	text, privateKey, publicKey := buildDocsConfig(t)
	if config, _, err := loadText(t, text); err != nil || len(config.TopUp.Nodes()) != 4 {
		t.Fatalf("got %v for the documented config, expected 4 nodes", err)
	}
	const spendKeyError = "must never be able to spend"
	key, mnemonic := strings.Repeat("5e", 32), strings.Repeat("secretive ", 12)
	for _, test := range [][3]string{
		{publicKey.String(), privateKey.String(), spendKeyError},
		{publicKey.String(), "wpkh([d34db33f/84h/0h/0h]" + privateKey.String() + "/0/*)", spendKeyError},
		{publicKey.String(), mnemonic, spendKeyError},
		{publicKey.String(), "0x" + key, spendKeyError},
		{publicKey.String(), "K" + key[:51], spendKeyError},
		{publicKey.String(), publicKey.String()[:100], "extended public key"},
		{strings.Repeat("4", 95), key, spendKeyError},
		{strings.Repeat("4", 95), mnemonic + mnemonic + "secretive", spendKeyError},
		{strings.Repeat("4", 95), strings.Repeat("8", 95), "primary address"},
		{"[topup.monero]", "[topup.monero]\nspend_key = '" + key + "'", "unknown key"},
		{"[topup.bitcoin]", "[topup.bitcoin]\nnetwork = 'main'", "network must be one of"},
		{"http://127.0.0.1:8332", "user:" + key + "@127.0.0.1", "must begin with http"},
		{"[billing]", "", "[billing]"},
		{`USDC = "1"`, `USDC = "0"`, "above zero"},
		{`USDC = "1"`, `usdc = "1"`, "in capitals"},
		{`coin = "USDC"`, `coin = "DAI"`, "topup.rates"},
		{`feeds.BTC = [`, `feeds.BTC = [{ url = "http://127.0.0.1", path = "a" },`, "two feeds"},
		{"decimals = 6", "decimals = 0", "its decimals"},
		{`"15m"`, `"-1m"`, "write a positive duration"},
	} {
		_, _, err := loadText(t, strings.Replace(text, test[0], test[1], 1))
		if err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%s: got %v, expected %q", test[1], err, test[2])
			continue
		}
		for _, secret := range []string{privateKey.String()[50:60], key[:10], "secretive"} {
			if strings.Contains(err.Error(), secret) {
				t.Errorf("got %v, expected no secret in the error", err)
			}
		}
	}
}
