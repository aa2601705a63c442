package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/btcsuite/btcd/btcec/v2"
	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/testutil"
)

func TestDatabaseCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	priceList := `{"data": [{"id": "org/m", "pricing": {"prompt": "0.0000001", "completion": "0.0000004"}}]}`
	for name, text := range map[string]string{
		"llamada.toml": "data = 'data'\n[billing]\n[[model]]\nsource = 'org/m'\nprice = { mean_of = 'org/m', discount = '5%' }",
		"typo.json":    strings.Replace(priceList, "0.0000001", "0.0001", 1),
		"list.json":    "\uFEFF" + priceList + "\r\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Replace(priceList, "0.0000001", "0.0000003", 1))
	}))
	defer host.Close()

	// A pattern that begins with ! expects an error.
	expectOutput := func(line, pattern string) string {
		t.Helper()
		output, err := executeCommand(t, newRootCommand(), "", strings.Fields(line+" --config llamada.toml")...)
		if err != nil {
			output = "!" + err.Error() + output
		}
		if !regexp.MustCompile("(?s)"+pattern).MatchString(output) || (err != nil) != strings.HasPrefix(pattern, "!") {
			t.Errorf("%s: got %s, expected a match of %q", line, output, pattern)
		}
		return output
	}
	for _, line := range []string{"audit", "report", "backup copy.db", "account list"} {
		expectOutput(line, "!there is no database at .*llamada.db")
	}
	created := expectOutput("account create --credit 5 --json", `^\{"account":"acct_\w+","key":"sk-llamada-\w+"\}\n$`)
	id := gjson.Get(created, "account").Str
	expectOutput("account create --credit five", "!.*not a valid amount")
	expectOutput("account credit "+id+" 0.25 --id invoice-1", `5\.250000000`)
	expectOutput("account credit "+id+" 0.25 --id invoice-1", `5\.250000000`)
	otherID := gjson.Get(expectOutput("account create --json", "acct_"), "account").Str
	for _, change := range []string{"credit " + id + " 0.30", "debit " + id + " 0.25", "credit " + otherID + " 0.25"} {
		expectOutput("account "+change+" --id invoice-1", `!.*was already used for 0\.25 USD to `+id)
	}
	expectOutput("account credit "+id, "!.*ACCOUNT USD")
	expectOutput("account credit nobody 1", "!There is no account")
	expectOutput("account debit "+id+" 6", "!That is more")
	expectOutput("account debit "+id+" 1.25", `4\.000000000`)
	expectOutput("account suspend "+id, "suspended")
	expectOutput("account list --json", `^\[.*\{"account":"`+id+`"[^{]*"suspended":true,"balance":"4.000000000","held":"0"\}.*\]`)
	key := gjson.Get(expectOutput("key create "+id+" --cap 1 --requests-per-minute 9 --json", `"cap":"1.000000000"`), "id").Str
	expectOutput("key list "+id, key+` +\S+ +1\.000000000 +0 +9`)
	expectOutput("key revoke "+id+" "+key, "KEY")
	expectOutput("key revoke "+id+" "+key, "!The account has no key")

	expectOutput("serve --listen 127.0.0.1:0", "!.*prices refresh")
	expectOutput("prices refresh list.json", `org/m +0\.095 +0\.095 +0\.38`)
	expectOutput("prices refresh list.json missing.json", "!.*nothing was changed")
	expectOutput("prices refresh list.json "+host.URL, `!.*org/m.*0\.095.*0\.19.*--confirm`)
	expectOutput("prices", `org/m +0\.095 `)
	expectOutput("prices refresh --confirm list.json "+host.URL, `org/m +0\.19 `)
	expectOutput("prices refresh list.json "+host.URL+" typo.json", `org/m +0\.19 .*"typo" on \S+ \(outlier, excluded\)`)
	expectOutput("report", `operator +4\.000000000.*Owed to accounts +4\.000000000`)

	expectOutput("audit", "The ledger balances")
	testutil.Must(0, dbtest.Open(t, "data/llamada.db").Write(t.Context(), "", func(tx *db.Tx) error {
		_, err := tx.Exec(`UPDATE accounts SET balance = 1`)
		return err
	}))
	expectOutput("audit", "!the ledger does not balance.*"+id)
}

func TestRestoredDatabaseRequiresSkip(t *testing.T) {
	t.Chdir(t.TempDir())
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call, _ := io.ReadAll(r.Body) // a truncated body matches no method
		_, _ = io.WriteString(w, map[string]string{
			"eth_chainId":          `{"result": "0x7a69"}`,
			"eth_getBlockByNumber": `{"result": {"number": "0x9"}}`,
			"eth_call":             `{"result": "0x06"}`,
		}[gjson.GetBytes(call, "method").Str])
	}))
	defer node.Close()
	xpub := hdkeychain.NewExtendedKey(chaincfg.MainNetParams.HDPublicKeyID[:], btcec.Generator().SerializeCompressed(),
		make([]byte, 32), make([]byte, 4), 3, 0, false)
	config := `data = "data"
[billing]
[[model]]
source = "org/m"
price = { input = "1", output = "1" }
[topup]
rates = { USDC = "1" }
[topup.evm]
xpub = "` + xpub.String() + `"
[[topup.evm.chain]]
name = "Dev"
id = 31337
node = { url = "` + node.URL + `" }
tokens = [{ coin = "USDC", contract = "0x` + strings.Repeat("ab", 20) + `", decimals = 6 }]`
	if err := errors.Join(os.WriteFile("llamada.toml", []byte(config), 0o600), os.Mkdir("restored", 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		line, expected string
		shouldFail     bool
	}{
		{"topup status", "ready", false},
		{"backup restored/llamada.db", "", false},
		{"topup status", "ready", false},
		{"topup status --data restored", "restored from a backup", true},
		{"topup skip many --data restored", "", true},
		{"topup skip 500 --data restored", "Done", false},
		{"topup status --data restored", "ready", false},
	} {
		output, err := executeCommand(t, newRootCommand(), "", strings.Fields(step.line+" --config llamada.toml")...)
		if (err != nil) != step.shouldFail || !strings.Contains(output, step.expected) {
			t.Errorf("%s: got %v and %s, expected %q (error: %t)", step.line, err, output, step.expected, step.shouldFail)
		}
	}
}
