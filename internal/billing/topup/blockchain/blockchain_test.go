package blockchain

import (
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
	"github.com/btcsuite/btcd/chaincfg/v2"
)

// A quote's coin amount is the smallest with at most quoteDecimals decimal places that is worth its dollars.
func FuzzQuotesRoundUp(f *testing.F) {
	for _, decimals := range []uint8{2, 6, 8, 12, 18, MaxDecimals} {
		f.Add(uint64(15), uint64(50_000), decimals)
		f.Add(uint64(10_000), uint64(3), decimals)
	}
	f.Fuzz(func(t *testing.T, dollars, rate uint64, decimals uint8) {
		coin := Coin{Decimals: int(decimals) % (MaxDecimals + 1)}
		exact := new(big.Rat).SetFrac(new(big.Int).SetUint64(dollars), new(big.Int).SetUint64(max(1, rate)))
		text := FormatDecimal(coin.ConvertToCoins(coin.RoundUpToUnits(exact)))
		excess, _ := new(big.Rat).SetString(text)
		excess.Sub(excess, exact)
		if excess.Sign() < 0 || excess.Cmp(new(big.Rat).SetFrac(big.NewInt(1), powerOfTen(min(coin.Decimals, quoteDecimals)))) >= 0 {
			t.Errorf("got %s, expected %v rounded up", text, exact)
		}
	})
}

func FuzzOnlyPublicKeysParse(f *testing.F) {
	private, _ := hdkeychain.NewMaster(make([]byte, 32), &chaincfg.MainNetParams)
	public, _ := private.Neuter()
	mislabeled, _ := private.CloneWithVersion(public.Version())
	for _, seed := range []string{private.String(), public.String(), mislabeled.String(), " " + public.String() + "\r\n", "", "xpub"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		switch key, err := ParseXPub(text); {
		case err == nil && key.receiving.IsPrivate():
			t.Error("got a private key, expected an error")
		case err != nil && strings.TrimSpace(text) == public.String():
			t.Error(err)
		}
	})
}

func TestErrorsContainNoSecret(t *testing.T) {
	const secret = "k3y0fTheH0stedN0de5ervice"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("as") {
		case "rpc_error":
			_, _ = io.WriteString(w, `{"error": {"code": -1, "message": "unknown key `+secret+`"}}`)
		case "redirect":
			http.Redirect(w, r, "/"+secret, http.StatusFound)
		case "login":
			http.Error(w, secret, http.StatusUnauthorized)
		case "null":
			_, _ = io.WriteString(w, `{"result": null}`)
		case "text":
			_, _ = io.WriteString(w, `{"result": "`+secret+`"}`)
		default:
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	for failureMode, expected := range map[string]string{
		"rpc_error": "unknown key", "redirect": "status 302", "login": "login", "null": "empty", "text": "unexpected type",
		"disconnect": "cannot be reached",
	} {
		err := Node{URL: server.URL + "/" + secret + "?as=" + failureMode}.NewBasicRPC().Call(t.Context(), "height", nil, new(int))
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got error %v, expected %q without the secret", failureMode, err, expected)
		}
	}
}

func TestRateLimitedCallIsRetried(t *testing.T) {
	for failureCount, expected := range map[int64]error{2: nil, maxRateLimitedAttempts: ErrRateLimited} {
		var callCount atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			switch attempt := callCount.Add(1); {
			case attempt > failureCount:
				_, _ = io.WriteString(w, `{"result": 7}`)
			case attempt%2 == 0:
				_, _ = io.WriteString(w, `{"error": {"code": 429, "message": "rate limit"}}`)
			default:
				http.Error(w, "rate limit", http.StatusTooManyRequests)
			}
		}))
		err := Node{URL: server.URL}.NewBasicRPC().Call(t.Context(), "height", nil, new(int))
		server.Close()
		if !errors.Is(err, expected) {
			t.Errorf("after %d failures: got error %v, expected %v", failureCount, err, expected)
		}
	}
}
