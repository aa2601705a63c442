package console_test

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
)

func TestSessionCookieIsNotAnAPIKey(t *testing.T) {
	billed := enableBilling(t, newServer(t, newGreetingModel(t)), nil, 0)
	unbilled := newServer(t, newGreetingModel(t))
	unbilled.Key = "PASSWORD"
	for key, s := range map[string]*server.Server{createFundedAccount(billed, money.Dollar).Secret: billed, unbilled.Key: unbilled} {
		client := newTestClient(t, s).signIn(key)
		token := client.getCookie().Value
		if strings.Contains(token, strings.TrimPrefix(key, "sk-llamada-")) {
			t.Errorf("got the cookie %s, expected one without the key", token)
		}
		for _, requestLine := range []string{"POST /v1/chat/completions", "POST /api/v1/messages", "GET /v1/models"} {
			client.send(requestLine, chatRequestBody, "Authorization", "Bearer "+token).expect(401)
			client.send(requestLine, chatRequestBody, "X-Api-Key", token).expect(401)
			client.send(requestLine+"?key="+token, chatRequestBody).expect(401)
		}
		client.send("POST /v1/chat/completions", chatRequestBody).expect(401)
		newTestClient(t, s).send("POST /signin", "key="+url.QueryEscape(token)).expect(401)
		client.send("POST /playground/chat", chatRequestBody).expect(200, "[DONE]")

		// A cookie that holds the key itself is no session, and is deleted.
		response := newTestClient(t, s).send("GET /playground", "", "Cookie", "llamada="+key).expect(303)
		if cookies := response.Result().Cookies(); len(cookies) != 1 || cookies[0].MaxAge >= 0 {
			t.Errorf("got the cookies %v, expected one deletion", cookies)
		}
	}
}

func TestSignOutInvalidatesCopiesOfCookie(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	client := newTestClient(t, s).signIn(createFundedAccount(s, 0).Secret)
	cookie := client.getCookie().String()
	newTestClient(t, s).send("GET /account", "", "Cookie", cookie).expect(200)
	client.send("POST /signout", "").expectRedirect("/")
	newTestClient(t, s).send("GET /account", "", "Cookie", cookie).expect(303)
}

func TestServerKeySessionSurvivesRestartAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, restarted := newServer(t), newServer(t)
		s.Key, restarted.Key = "PASSWORD", "PASSWORD"
		client := newTestClient(t, s).signIn(s.Key)
		client.server = restarted
		time.Sleep(6 * day)
		client.get("/playground").expect(200)
		_, signature, _ := strings.Cut(client.getCookie().Value, ".")
		newTestClient(t, s).send("GET /playground", "", "Cookie", "llamada=99999999999."+signature).expect(303)
		time.Sleep(2 * day)
		client.get("/playground").expect(303)
	})
}

// A recordingModel keeps the last request that its model received.
type recordingModel struct {
	llamada.Model
	lastRequest *llamada.Request
}

func (m *recordingModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	m.lastRequest = request
	return m.Model.Stream(ctx, request)
}

func TestLimitedKeyHasItsOwnCacheScope(t *testing.T) {
	model := newGreetingModel(t)
	recorder := &recordingModel{Model: model.Model}
	model.Model = recorder
	s := enableBilling(t, newServer(t, model), nil, 0)
	owner := createFundedAccount(s, money.Dollar)
	limitedKey := testutil.Must(s.Billing.Accounts.AddKeyOnce(t.Context(), owner.Account, account.Limits{Cap: new(money.Dollar)}, ""))
	scopes := map[string]bool{}
	for _, key := range []string{owner.Secret, limitedKey.Secret} {
		client := newTestClient(t, s).signIn(key)
		client.send("POST /v1/chat/completions", chatRequestBody, "X-Api-Key", key).expect(200)
		apiRequest := recorder.lastRequest
		client.send("POST /playground/chat", chatRequestBody).expect(200)
		for _, request := range []*llamada.Request{apiRequest, recorder.lastRequest} {
			if request.Account != owner.Account || request.CacheScope != apiRequest.CacheScope || request.CacheScope == "" {
				t.Errorf("got the account %q and the scope %q, expected %q and the nonempty scope %q",
					request.Account, request.CacheScope, owner.Account, apiRequest.CacheScope)
			}
		}
		scopes[apiRequest.CacheScope] = true
	}
	if len(scopes) != 2 {
		t.Errorf("got the scopes %v, expected one for the owner and one for the limited key", scopes)
	}
}

func TestSessionCookieAloneCannotCreateOrRevokeKeys(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	owner := createFundedAccount(s, 0)
	limitedKey := testutil.Must(s.Billing.Accounts.AddKeyOnce(t.Context(), owner.Account, account.Limits{Cap: new(money.Dollar)}, ""))
	client := newTestClient(t, s).signIn(owner.Secret)
	form := client.loadForm("/account")
	client.send("POST /account/keys", form+"key="+owner.Secret).expect(200, "sk-llamada")
	for _, key := range []string{"", client.getCookie().Value, limitedKey.Secret, createFundedAccount(s, 0).Secret} {
		// The first form repeats the owner's request, and the second is a new one.
		for _, body := range []string{form, client.loadForm("/account")} {
			client.send("POST /account/keys", body+"key="+key).expect(403, "signed in with").expectAbsent("sk-llamada")
		}
		client.send("POST /account/keys/"+limitedKey.ID+"/revoke", "key="+key).expect(403, "signed in with")
	}
	if actual := len(testutil.Must(s.Billing.Accounts.ListKeys(t.Context(), owner.Account))); actual != 3 {
		t.Errorf("the account has %d keys, expected 3", actual)
	}
}
