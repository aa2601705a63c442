package topup

import (
	"context"
	"errors"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A scan is a range of blocks that has been read, with the hash of the block at high.
type scan struct {
	low, high int64
	hash      string
}

func (s *scan) Columns() []any { return []any{&s.low, &s.high, &s.hash} }

const (
	// anchorDepth is the depth of the first checkpoint, which exceeds that of any reorganization.
	anchorDepth = 100

	maxStoredScans = 1000

	// pollsBeforeVerification is the number of poll intervals after which a scan is repeated.
	pollsBeforeVerification = 30

	droppedRetention = 7 * 24 * time.Hour
)

// initializeChain starts watching a chain above tip. Earlier payments to the wallet are credited to no account.
func (w *watcher) initializeChain(ctx context.Context, tip int64) (err error) {
	checkpoints := []scan{{high: max(0, tip-anchorDepth)}, {high: tip}}
	for i := range checkpoints {
		checkpoints[i].hash, err = w.chain.FetchBlockHash(ctx, checkpoints[i].high)
		if err != nil {
			return err
		}
	}
	w.cursor = chainCursor{startHeight: tip, scannedHeight: tip}
	return w.ledger.DB.Write(ctx, "", func(tx *db.Tx) error {
		switch isNew, err := tx.Exec(`INSERT INTO chains (id, origin, summit, version) VALUES ($1, $2, $2, 0) ON CONFLICT DO NOTHING`,
			w.params.ChainID, tip); {
		case err != nil:
			return err
		case !isNew:
			return errVersionConflict
		}
		_, err := tx.Exec(`INSERT INTO scans (chain, low, high, hash, at, reread)
			VALUES ($1, $2, $2, $3, 0, TRUE), ($1, $4, $4, $5, 0, TRUE) ON CONFLICT DO NOTHING`,
			w.params.ChainID, checkpoints[0].high, checkpoints[0].hash, checkpoints[1].high, checkpoints[1].hash)
		return err
	})
}

// scanToTip reads the blocks up to the tip, from the last scan that is still on the node's chain.
func (w *watcher) scanToTip(ctx context.Context, tip int64) error {
	base, err := w.findCommonAncestor(ctx, tip)
	for err == nil && base.high < tip {
		next := scan{low: base.high + 1, high: min(tip, base.high+w.scanSize)}
		next.hash, err = w.chain.FetchBlockHash(ctx, next.high)
		if err != nil {
			return err
		}
		var payments []blockchain.Payment
		payments, err = w.readBlocks(ctx, next, next.high)
		if err == nil {
			err = w.checkBlockHash(ctx, base)
		}
		if err == nil {
			err = w.writeIfCurrent(ctx, "", func(tx *db.Tx) error { return w.saveScan(tx, next, payments) })
		}
		base = next
	}
	return err
}

var errReorganized = errors.New("the chain was reorganized during the scan")

func (w *watcher) checkBlockHash(ctx context.Context, s scan) error {
	hash, err := w.chain.FetchBlockHash(ctx, s.high)
	if err == nil && hash != s.hash {
		return errReorganized
	}
	return err
}

func (w *watcher) findCommonAncestor(ctx context.Context, tip int64) (scan, error) {
	for endHeight := int64(1 << 62); ; {
		scans, err := db.QueryList[scan](ctx, w.ledger.DB,
			`SELECT low, high, hash FROM scans WHERE chain = $1 AND high < $2 ORDER BY high DESC LIMIT 1`, w.params.ChainID, endHeight)
		switch {
		case err != nil:
			return scan{}, err
		case len(scans) == 0:
			return scan{}, errors.New("the node's chain contains none of the scanned blocks")
		case scans[0].high > tip:
			return scan{}, errVersionConflict
		}
		if err := w.checkBlockHash(ctx, scans[0]); !errors.Is(err, errReorganized) {
			return scans[0], err
		}
		endHeight = scans[0].high
	}
}

// readBlocks returns the payments in the blocks from s.low to high, and then checks that s is still on the node's chain.
func (w *watcher) readBlocks(ctx context.Context, s scan, high int64) ([]blockchain.Payment, error) {
	payments, err := w.chain.ListMinedPayments(ctx, s.low, high, w.newAddressLoader(ctx))
	blockCount := high - s.low + 1
	if err != nil { // a failed scan restarts, so only a smaller one progresses under a node's quota
		w.scanSize = max(1, blockCount/2)
		return nil, err
	}
	w.scanSize = min(w.params.MaxScanBlocks, max(w.scanSize, 2*blockCount))
	return payments, w.checkBlockHash(ctx, s)
}

// saveScan stores s, and deletes the scans from s.low up. Their payments get height 0 until a scan finds them again.
func (w *watcher) saveScan(tx *db.Tx, s scan, payments []blockchain.Payment) error {
	chain, now := w.params.ChainID, w.ledger.Now()
	for _, statement := range []struct {
		query string
		args  []any
	}{
		{`UPDATE payments SET height = 0 WHERE chain = $1 AND height >= $2`, db.Args(chain, s.low)},
		{`DELETE FROM scans WHERE chain = $1 AND high >= $2`, db.Args(chain, s.low)},
		{`INSERT INTO scans (chain, low, high, hash, at, reread) VALUES ($1, $2, $3, $4, $5, FALSE)`,
			db.Args(chain, s.low, s.high, s.hash, now.Unix())},
		{`UPDATE chains SET summit = $2 WHERE id = $1 AND summit < $2`, db.Args(chain, s.high)},
		{`DELETE FROM scans WHERE chain = $1 AND reread AND high < (SELECT high FROM scans WHERE chain = $1
			ORDER BY high DESC LIMIT 1 OFFSET $2)`, db.Args(chain, maxStoredScans)},
		{`DELETE FROM payments WHERE chain = $1 AND state IN ('dropped', 'locked') AND height = 0 AND postings = 0 AND seen < $2`,
			db.Args(chain, now.Add(-droppedRetention).Unix())},
	} {
		if _, err := tx.Exec(statement.query, statement.args...); err != nil {
			return err
		}
	}
	return w.recordPayments(tx, payments)
}

// verifyDueScans repeats each scan once, after a delay. A URL may balance over several nodes, and one that lags omits payments
// without an error.
func (w *watcher) verifyDueScans(ctx context.Context) error {
	dueScans, err := db.QueryList[scan](ctx, w.ledger.DB,
		`SELECT low, high, hash FROM scans WHERE chain = $1 AND NOT reread AND at < $2 ORDER BY high LIMIT 5`,
		w.params.ChainID, w.ledger.Now().Add(-pollsBeforeVerification*w.config.Poll.Duration).Unix())
	for _, s := range dueScans {
		if err := w.verifyScan(ctx, s); err != nil {
			return err
		}
	}
	return err
}

// verifyScan reads the blocks of s again, and saves its progress by raising the scan's low height.
func (w *watcher) verifyScan(ctx context.Context, s scan) error {
	for s.low <= s.high {
		high := min(s.high, s.low+w.scanSize-1)
		payments, err := w.readBlocks(ctx, s, high)
		if err != nil {
			return err
		}
		s.low = high + 1
		err = w.writeIfCurrent(ctx, "", func(tx *db.Tx) error {
			payments, err := w.excludeEarlierPayments(tx, s, payments)
			if err != nil {
				return err
			}
			if _, err := tx.Exec(`UPDATE scans SET low = $3, reread = $4 WHERE chain = $1 AND high = $2`,
				w.params.ChainID, s.high, s.low, s.low > s.high); err != nil {
				return err
			}
			return w.recordPayments(tx, payments)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rescan reads the blocks from fromHeight again, and records the payments that are missing from the database.
func (w *watcher) rescan(ctx context.Context, fromHeight int64) error {
	tip, err := w.beginPoll(ctx)
	if fromHeight == 0 {
		fromHeight = w.cursor.startHeight + 1
	}
	for high := min(tip, w.cursor.scannedHeight); err == nil && fromHeight <= high; {
		s := scan{low: fromHeight, high: min(high, fromHeight+w.scanSize-1)}
		s.hash, err = w.chain.FetchBlockHash(ctx, s.high)
		if err != nil {
			return err
		}
		var payments []blockchain.Payment
		payments, err = w.readBlocks(ctx, s, s.high)
		if err == nil && len(payments) > 0 {
			err = w.ledger.DB.Write(ctx, "", func(tx *db.Tx) error {
				// The new version makes a poll in progress restart, so that it sees these payments.
				if _, err := tx.Exec(`UPDATE chains SET version = version + 1 WHERE id = $1`, w.params.ChainID); err != nil {
					return err
				}
				return w.recordPayments(tx, payments)
			})
		}
		fromHeight = s.high + 1
	}
	return err
}
