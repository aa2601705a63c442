package ledger

import (
	"context"
	"iter"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/llamada/llamada/internal/billing/db"
)

// A MonthlyUsage is an account's usage of all models by day: today, and the earlier days whose records are all retained.
type MonthlyUsage [RecordRetention / (24 * time.Hour)]DailyUsage

// Total returns the sum of the days.
func (m *MonthlyUsage) Total() (total DailyUsage) {
	for _, day := range m {
		total.CallCount += day.CallCount
		total.Add(day.Counts)
	}
	return total
}

// ListLatestRecords returns up to limit of an account's newest usage records, newest first.
func (l Ledger) ListLatestRecords(ctx context.Context, accountID string, limit int) ([]UsageRecord, error) {
	return db.QueryList[UsageRecord](ctx, l.DB,
		`SELECT `+recordColumns+` FROM calls WHERE account = $1 AND id > $2 ORDER BY id DESC LIMIT $3`,
		accountID, l.getMinRetainedID(), limit)
}

// recordsPerPage keeps each read short, so that a slow client holds no connection.
const recordsPerPage = 2000

// ListRecordPages yields the result of [Ledger.ListRecords] in pages, since an account may have millions of records.
func (l Ledger) ListRecordPages(ctx context.Context, accountID, afterID string, limit int) iter.Seq2[[]UsageRecord, error] {
	return func(yield func([]UsageRecord, error) bool) {
		for afterID, remainingCount := afterID, limit; remainingCount > 0; remainingCount -= recordsPerPage {
			records, err := l.ListRecords(ctx, accountID, afterID, min(remainingCount, recordsPerPage))
			if !yield(records, err) || err != nil || len(records) < recordsPerPage {
				return
			}
			afterID = records[len(records)-1].ID
		}
	}
}

const (
	// minCachedRecords is the record count from which an account's sums are cached.
	minCachedRecords = 10_000

	// settlementMargin allows for a request that has no hold yet, a voided charge, and clock skew.
	settlementMargin = 5 * time.Minute
)

// UsageCache sums accounts' usage records by day. It caches the sums of an account with many records, and then reads only newer
// ones. The cache entry is deleted at midnight, before the first of its records is erased.
type UsageCache struct {
	reads         singleflight.Group // limits each account to one connection
	sumsByAccount sync.Map           // of usageSums
}

// usageSums are the sums of the records with ids below endID.
type usageSums struct {
	MonthlyUsage
	endID string
}

// GetMonthlyUsage returns the monthly usage of accountID.
func (m *UsageCache) GetMonthlyUsage(ctx context.Context, l Ledger, accountID string) (MonthlyUsage, error) {
	month, err, _ := m.reads.Do(accountID, func() (any, error) {
		var month MonthlyUsage
		err := l.DB.Read(context.WithoutCancel(ctx), func(tx *db.Tx) (err error) {
			month, err = m.readMonth(tx, accountID, l.Now())
			return err
		})
		return month, err
	})
	return month.(MonthlyUsage), err
}

func (m *UsageCache) readMonth(tx *db.Tx, accountID string, now time.Time) (MonthlyUsage, error) {
	today := Date(now.Unix() / secondsPerDay)
	midnight := (today + 1).getStartTime()
	var s usageSums
	for i := range s.MonthlyUsage {
		s.MonthlyUsage[i].Date = today - Date(len(s.MonthlyUsage)-1-i)
	}
	if cached, ok := m.sumsByAccount.Load(accountID); ok && cached.(usageSums).MonthlyUsage[0].Date == s.MonthlyUsage[0].Date {
		s = cached.(usageSums)
	}

	// A record's id has its request's start time, so a request in progress will insert its record among older ones.
	settledEndID := getMinID(now.Add(-settlementMargin))
	if err := tx.QueryRow(`SELECT COALESCE(MIN(id), $2) FROM holds WHERE account = $1 AND id < $2`, db.Args(accountID, settledEndID),
		&settledEndID); err != nil {
		return MonthlyUsage{}, err
	}
	if err := s.extend(tx, accountID, settledEndID); err != nil {
		return MonthlyUsage{}, err
	}
	if s.Total().CallCount >= minCachedRecords {
		if _, wasCached := m.sumsByAccount.Swap(accountID, s); !wasCached {
			time.AfterFunc(midnight.Sub(now), func() { m.sumsByAccount.Delete(accountID) })
		}
	}
	err := s.extend(tx, accountID, getMinID(midnight))
	return s.MonthlyUsage, err
}

// extend adds the records with ids below endID. It queries each day as an index range, which needs no sort.
func (s *usageSums) extend(tx *db.Tx, accountID, endID string) error {
	for i := range s.MonthlyUsage {
		day := &s.MonthlyUsage[i]
		lowID, highID := max(s.endID, getMinID(day.Date.getStartTime())), min(endID, getMinID((day.Date+1).getStartTime()))
		if lowID >= highID {
			continue
		}
		var rangeTotal DailyUsage
		if err := tx.QueryRow(`SELECT COUNT(*), CAST(COALESCE(SUM(input), 0) AS BIGINT), CAST(COALESCE(SUM(cached_input), 0) AS BIGINT),
				CAST(COALESCE(SUM(output), 0) AS BIGINT), CAST(COALESCE(SUM(cost), 0) AS BIGINT)
			FROM calls WHERE account = $1 AND id >= $2 AND id < $3`,
			db.Args(accountID, lowID,
				highID), &rangeTotal.CallCount,
			&rangeTotal.Input, &rangeTotal.CachedInput, &rangeTotal.Output, &rangeTotal.Cost); err != nil {
			return err
		}
		day.CallCount += rangeTotal.CallCount
		day.Add(rangeTotal.Counts)
	}
	s.endID = max(s.endID, endID)
	return nil
}

func (d Date) getStartTime() time.Time { return time.Unix(int64(d)*secondsPerDay, 0) }
