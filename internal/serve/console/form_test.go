package console_test

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

// submitRepeatedly posts one form twice at once, as a double tap does, and then to another gateway, as a reload may.
// It returns the distinct API keys that the responses show.
func submitRepeatedly(t *testing.T, client *testClient, otherGateway *testClient, path, body string) []string {
	t.Helper()
	var responses [3]testResponse
	var group sync.WaitGroup
	for i := range 2 {
		group.Go(func() { responses[i] = client.send("POST "+path, body) })
	}
	group.Wait()
	responses[2] = otherGateway.send("POST "+path, body)
	var keys []string
	for _, response := range responses {
		keys = append(keys, response.expect(200).findAPIKey())
	}
	return slices.Compact(keys)
}

func TestRepeatedSignUpCreatesOneAccount(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 9)
	client, otherGateway := newTestClient(t, s), newTestClient(t, enableBilling(t, newServer(t), s.Billing.Ledger.DB, 9))
	keys := submitRepeatedly(t, client, otherGateway, "/signup", client.loadForm("/signup"))
	if accounts := testutil.Must(s.Billing.Accounts.List(t.Context())); len(accounts) != 1 || len(keys) != 1 {
		t.Fatalf("got %d accounts and %d keys, expected 1 of each", len(accounts), len(keys))
	}
	client.signIn(keys[0])
	if newKey := client.submitForm("/signup", "").expect(200).findAPIKey(); newKey == keys[0] {
		t.Error("a newly loaded form gave the first account's key, expected a new account")
	}
}

func TestRepeatedKeyFormCreatesOneKey(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	owner := createFundedAccount(s, 0)
	client := newTestClient(t, s).signIn(owner.Secret)
	otherGateway := newTestClient(t, enableBilling(t, newServer(t), s.Billing.Ledger.DB, 0)).signIn(owner.Secret)
	expectKeyCount := func(expected int) {
		t.Helper()
		if actual := len(testutil.Must(s.Billing.Accounts.ListKeys(t.Context(), owner.Account))); actual != expected {
			t.Fatalf("the account has %d keys, expected %d", actual, expected)
		}
	}
	form := client.loadForm("/account") + "key=" + owner.Secret + "&"
	keys := submitRepeatedly(t, client, otherGateway, "/account/keys", form+"cap=1")
	expectKeyCount(2)
	if len(keys) != 1 {
		t.Fatalf("the responses show %d different keys, expected 1", len(keys))
	}

	// Revoking is idempotent, and a reload does not restore the revoked key.
	keyID := testutil.Must(s.Billing.Accounts.Identify(t.Context(), keys[0])).ID
	for range 2 {
		client.send("POST /account/keys/"+keyID+"/revoke", "key="+owner.Secret).expectRedirect("/account")
	}
	client.send("POST /account/keys", form+"cap=1").expect(400).expectAbsent("sk-llamada")
	expectKeyCount(1)

	// After the Back button, the same form with other values is another request.
	client.send("POST /account/keys", form+"cap=2").expect(200, "sk-llamada")
	expectKeyCount(2)
}

func TestExpiredOrMissingFormTokenIsRejected(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 9)
	key := createFundedAccount(s, 0).Secret
	client := newTestClient(t, s).signIn(key)
	expiredTime := fmt.Sprintf("=%d.", time.Now().Add(-61*time.Minute).Unix())
	for _, path := range []string{"/signup", "/account/keys"} {
		expiredForm := regexp.MustCompile(`=\d+\.`).ReplaceAllString(client.loadForm(path), expiredTime)
		for _, body := range []string{expiredForm, ""} {
			client.send("POST "+path, body+"key="+key).expect(400, "has expired", `name="form_token"`).expectAbsent("sk-llamada")
		}
	}
}
