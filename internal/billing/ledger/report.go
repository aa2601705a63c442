package ledger

import (
	"context"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

const secondsPerDay = 24 * 60 * 60

// A Date is a number of days since 1970-01-01, in UTC.
type Date int64

func (d Date) String() string {
	return time.Unix(int64(d)*secondsPerDay, 0).UTC().Format(time.DateOnly)
}

// MarshalText encodes the date as YYYY-MM-DD.
func (d Date) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// A DailyUsage is the usage of one model on one day. Its cost is the operator's revenue.
type DailyUsage struct {
	Date      Date   `json:"day"`
	Model     string `json:"model"`
	CallCount int64  `json:"calls"`
	Counts
}

// Columns implements [db.Record].
func (d *DailyUsage) Columns() []any {
	return []any{&d.Date, &d.Model, &d.CallCount, &d.Input, &d.CachedInput, &d.Output, &d.Cost}
}

// A Deposit is the sum of the credits and debits from one source on one day.
type Deposit struct {
	Date   Date         `json:"day"`
	Source string       `json:"source"`
	Amount money.Amount `json:"amount"`
}

// Columns implements [db.Record].
func (d *Deposit) Columns() []any { return []any{&d.Date, &d.Source, &d.Amount} }

// Totals cover all time. In a consistent ledger, Deposited equals Revenue plus Owed.
type Totals struct {
	AccountCount int64        `json:"accounts"`
	Deposited    money.Amount `json:"deposited"`
	Revenue      money.Amount `json:"revenue"`
	Owed         money.Amount `json:"owed"` // the sum of all balances
}

func (t *Totals) readTotals(tx *db.Tx) error {
	return tx.QueryRow(`SELECT (SELECT COUNT(*) FROM accounts), `+buildSumSQL("amount", "credits")+`, `+
		buildSumSQL("cost", "calls")+` + `+buildSumSQL("cost", "days")+`, `+buildSumSQL("balance", "accounts"), nil, &t.AccountCount,
		&t.Deposited, &t.Revenue, &t.Owed)
}

// buildSumSQL returns a subquery for the sum of column. The cast stops PostgreSQL from widening it to NUMERIC.
func buildSumSQL(column, from string) string {
	return `(SELECT CAST(COALESCE(SUM(` + column + `), 0) AS BIGINT) FROM ` + from + `)`
}

// A Report is the operator's summary of the ledger. It contains no account ids.
type Report struct {
	Days     []DailyUsage `json:"days"`
	Deposits []Deposit    `json:"deposits"`
	Totals
}

// Report returns the report for the last dayCount days, including today.
func (l Ledger) Report(ctx context.Context, dayCount int) (report Report, err error) {
	firstDay := max(0, l.Now().Unix()/secondsPerDay-int64(dayCount)+1)
	err = l.DB.Read(ctx, func(tx *db.Tx) (err error) {
		report.Days, err = db.QueryRows[DailyUsage](tx, `SELECT day, model, CAST(SUM(calls) AS BIGINT), CAST(SUM(input) AS BIGINT),
				CAST(SUM(cached_input) AS BIGINT), CAST(SUM(output) AS BIGINT), CAST(SUM(cost) AS BIGINT)
			FROM (SELECT day, model, calls, input, cached_input, output, cost FROM days
				UNION ALL SELECT at / 86400, model, 1, input, cached_input, output, cost FROM calls) both_kinds
			WHERE day >= $1 GROUP BY day, model ORDER BY day, model`, firstDay)
		if err != nil {
			return err
		}
		report.Deposits, err = db.QueryRows[Deposit](tx, `SELECT at / 86400, source, CAST(SUM(amount) AS BIGINT) FROM credits
			WHERE at / 86400 >= $1 GROUP BY 1, 2 ORDER BY 1, 2`, firstDay)
		if err != nil {
			return err
		}
		return report.readTotals(tx)
	})
	return report, err
}
