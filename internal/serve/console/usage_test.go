package console_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
)

var sampleUsage = llamada.Usage{Input: 100, CachedInput: 20, Output: 3, Cost: 1000}

func holdFunds(s *server.Server, key account.NewKey) ledger.Request {
	request := s.Billing.Ledger.NewRequest(key.Key)
	testutil.Must(s.Billing.Ledger.Hold(context.Background(), request, 1000, 1000))
	return request
}

func settleCharge(s *server.Server, key account.NewKey, model string) {
	testutil.Must(0, s.Billing.Ledger.Settle(context.Background(), holdFunds(s, key), model, sampleUsage))
}

// insertUsageRecords writes records of sampleUsage, evenly spaced over the period that ended an hour ago.
// It does not change the balance.
func insertUsageRecords(s *server.Server, key account.NewKey, recordCount int, period time.Duration) {
	end := s.Billing.Ledger.Now().Add(-time.Hour)
	for insertedCount := 0; insertedCount < recordCount; insertedCount += 50_000 {
		testutil.Must(0, s.Billing.Ledger.DB.Write(context.Background(), key.Account, func(tx *db.Tx) error {
			for i := insertedCount; i < min(recordCount, insertedCount+50_000); i++ {
				timestamp := end.Add(-period / time.Duration(recordCount) * time.Duration(recordCount-i))
				testutil.Must(tx.Exec(`INSERT INTO calls (id, at, account, model, input, cached_input, output, cost)
					VALUES ($1, $2, $3, 'scripted', 100, 20, 3, 1000)`,
					fmt.Sprintf("%09x%019x", timestamp.Unix(), i), timestamp.Unix(), key.Account))
			}
			return nil
		}))
	}
}

const day = 24 * time.Hour

func TestUsageStaysExactWithCachedTotals(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	now := time.Date(2027, 1, 30, 12, 0, 0, 0, time.UTC)
	s.Billing.Ledger.Now = func() time.Time { return now }
	key, otherKey := createFundedAccount(s, money.Dollar), createFundedAccount(s, money.Dollar)
	client := newTestClient(t, s).signIn(key.Secret)
	client.get("/usage").expect(200, "No calls yet", "2027-01-01")

	insertUsageRecords(s, key, 12_000, 10*time.Hour)
	settleCharge(s, otherKey, "other-account")
	slowRequest := holdFunds(s, key)
	now = now.Add(time.Hour)
	settleCharge(s, key, "quick")
	now = now.Add(time.Hour)
	client.get("/usage").expect(200, "<dd>12,001<", "<dd>$0.012001<", "<dd>1,200,100<", "<dd>240,020<", "<dd>36,003<", "<td>quick<").
		expectAbsent("other-account")
	testutil.Must(0, s.Billing.Ledger.Settle(t.Context(), slowRequest, "slow", sampleUsage))
	for range 2 {
		client.get("/usage").expect(200, "<dd>12,002<", "2027-01-30: $0.012002")
		now = now.Add(time.Hour)
	}
	now = now.Add(29 * day)
	settleCharge(s, key, "late")
	client.get("/usage").expect(200, "<dd>12,003<", "2027-02-28: $0.000001,")
	now = now.Add(day)
	client.get("/usage").expect(200, "<dd>1<").expectAbsent("quick")
}

func TestUsageCSVIsCompleteOrFails(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	key := createFundedAccount(s, money.Dollar)
	insertUsageRecords(s, key, 10_000, day)
	settleCharge(s, createFundedAccount(s, money.Dollar), "other-account")
	settleCharge(s, key, `=SUM(1,"2")`)
	client := newTestClient(t, s).signIn(key.Secret)
	rows := testutil.Must(csv.NewReader(client.get("/usage.csv").expect(200).Body).ReadAll())
	if last := fmt.Sprint(rows[len(rows)-1][1:6]); len(rows) != 10_002 || last != `['=SUM(1,"2") 100 20 3 0.000001000]` {
		t.Errorf("got %d rows, the last being %s; expected 10002, the last with an escaped formula", len(rows), last)
	}

	httpServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.ServeHTTP(databaseClosingWriter{w, s.Billing.Ledger.DB}, client.newRequest("GET /usage.csv", ""))
	}))
	defer httpServer.Close()
	response, err := http.Get(httpServer.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err == nil {
		t.Errorf("read %d bytes without an error, expected an aborted download", len(body))
	}
}

// databaseClosingWriter closes the database at the first write of the response.
type databaseClosingWriter struct {
	http.ResponseWriter
	database *db.DB
}

func (c databaseClosingWriter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c databaseClosingWriter) Write(data []byte) (int, error) {
	_ = c.database.Close()
	return c.ResponseWriter.Write(data)
}

// BenchmarkUsage measures one account with a million usage records.
// plain-query is the cost of the page if the database grouped the records for each request.
func BenchmarkUsage(b *testing.B) {
	s := enableBilling(b, newServer(b), nil, 0)
	key := createFundedAccount(s, 0)
	insertUsageRecords(s, key, 1_000_000, 28*day)
	client := newTestClient(b, s).signIn(key.Secret)
	b.Run("plain-query", func(b *testing.B) {
		for b.Loop() {
			testutil.Must(0, s.Billing.Ledger.DB.LookupRow(b.Context(), `SELECT MAX(n + i + c + o + p) FROM (
				SELECT COUNT(*) AS n, SUM(input) AS i, SUM(cached_input) AS c,
				SUM(output) AS o, SUM(cost) AS p FROM calls WHERE account = $1 GROUP BY at / 86400) days`,
				db.Args(key.Account), new(int64)))
		}
	})
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			client.server = enableBilling(b, newServer(b), s.Billing.Ledger.DB, 0)
			client.get("/usage").expect(200, "1,000,000")
		}
	})
	b.Run("again", func(b *testing.B) {
		client.get("/usage")
		for b.Loop() {
			client.get("/usage").expect(200, "1,000,000")
		}
	})
	b.Run("csv", func(b *testing.B) {
		for b.Loop() {
			w := &httptest.ResponseRecorder{} // a nil Body discards the response
			s.ServeHTTP(w, client.newRequest("GET /usage.csv", ""))
			if w.Code != http.StatusOK {
				b.Fatalf("got status %d, expected 200", w.Code)
			}
		}
	})
}
