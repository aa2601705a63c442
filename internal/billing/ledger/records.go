package ledger

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// RecordRetention is how long a usage record is stored.
const RecordRetention = 30 * 24 * time.Hour

// Counts are the token counts and the cost of one or more requests. The counts are disjoint.
type Counts struct {
	Input       int64        `json:"input_tokens"`
	CachedInput int64        `json:"cached_input_tokens"`
	Output      int64        `json:"output_tokens"`
	Cost        money.Amount `json:"cost"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Input += other.Input
	c.CachedInput += other.CachedInput
	c.Output += other.Output
	c.Cost += other.Cost
}

// A UsageRecord holds all the data that is stored about a request.
type UsageRecord struct {
	ID      string  `json:"id"`
	At      db.Time `json:"time"`
	Account string  `json:"account"`
	Model   string  `json:"model"`
	Counts
}

// Columns implements [db.Record].
func (r *UsageRecord) Columns() []any {
	return []any{&r.ID, &r.At, &r.Account, &r.Model, &r.Input, &r.CachedInput, &r.Output, &r.Cost}
}

const recordColumns = `id, at, account, model, input, cached_input, output, cost`

// getMinRetainedID returns a prefix that sorts after the ids of all expired records.
func (l Ledger) getMinRetainedID() string {
	return getMinID(l.Now().Add(time.Second - RecordRetention))
}

// ListRecords returns up to limit of an account's usage records with ids above afterID, oldest first.
func (l Ledger) ListRecords(ctx context.Context, accountID, afterID string, limit int) ([]UsageRecord, error) {
	return db.QueryList[UsageRecord](ctx, l.DB, `SELECT `+recordColumns+` FROM calls WHERE account = $1 AND id > $2 ORDER BY id LIMIT $3`,
		accountID, max(afterID, l.getMinRetainedID()), limit)
}

// eraseBatchSize keeps each transaction short, since it blocks requests.
const eraseBatchSize = 500

// NewEraser returns the periodic task that deletes expired usage records and scrubs them from the database's files. Their cost
// is carried into one total per account, and into daily totals without account ids.
func (l Ledger) NewEraser() func(context.Context) error {
	needsScrub := true // an earlier process may have exited before it scrubbed
	var nextScrubTime time.Time
	return func(ctx context.Context) error {
		hasErased, err := l.eraseExpiredRecords(ctx)
		needsScrub = needsScrub || hasErased
		if !needsScrub || err != nil || l.Now().Before(nextScrubTime) {
			return err
		}
		startTime := time.Now()
		err = l.DB.Scrub(ctx, "calls")
		needsScrub, nextScrubTime = err != nil, l.Now().Add(min(time.Hour, scrubIntervalFactor*time.Since(startTime)))
		return err
	}
}

// scrubIntervalFactor is the ratio of the pause after a scrub to its duration, which bounds the time spent on a large file.
const scrubIntervalFactor = 50

func (l Ledger) eraseExpiredRecords(ctx context.Context) (hasErased bool, err error) {
	for count := eraseBatchSize; count == eraseBatchSize && err == nil; hasErased = hasErased || count > 0 {
		count = 0
		err = l.DB.Write(ctx, "", func(tx *db.Tx) error {
			records, err := db.QueryRows[UsageRecord](tx, `DELETE FROM calls
				WHERE id IN (SELECT id FROM calls WHERE id < $1 ORDER BY id LIMIT $2)
				RETURNING `+recordColumns, l.getMinRetainedID(), eraseBatchSize)
			count = len(records)
			if err != nil {
				return err
			}
			return carryForward(tx, records)
		})
	}
	return hasErased, err
}

func carryForward(tx *db.Tx, records []UsageRecord) error {
	accountCosts := map[string]money.Amount{}
	var days []DailyUsage
	for _, record := range records {
		accountCosts[record.Account] += record.Cost
		day := DailyUsage{Date: Date(record.At.Unix() / secondsPerDay), Model: record.Model}
		i, found := slices.BinarySearchFunc(days, day, func(a, b DailyUsage) int {
			return cmp.Or(cmp.Compare(a.Date, b.Date), cmp.Compare(a.Model, b.Model))
		})
		if !found {
			days = slices.Insert(days, i, day)
		}
		days[i].CallCount++
		days[i].Add(record.Counts)
	}
	for _, id := range slices.Sorted(maps.Keys(accountCosts)) {
		if _, err := tx.Exec(`UPDATE accounts SET carried = carried + $2 WHERE id = $1`, id, int64(accountCosts[id])); err != nil {
			return err
		}
	}
	for _, day := range days {
		if _, err := tx.Exec(`INSERT INTO days (day, model, calls, input, cached_input, output, cost) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (day, model) DO UPDATE SET calls = days.calls + $3, input = days.input + $4,
				cached_input = days.cached_input + $5, output = days.output + $6, cost = days.cost + $7`,
			int64(day.Date), day.Model, day.CallCount, day.Input, day.CachedInput, day.Output, int64(day.Cost)); err != nil {
			return err
		}
	}
	return nil
}
