package topup

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A watcher synchronizes the ledger with one chain. Its progress is stored in the database, so it may stop at any point, and
// other gateways may do the same work.
type watcher struct {
	*Service
	chain  blockchain.Chain
	params blockchain.Params

	openMu       sync.Mutex
	lastSuccess  atomic.Int64 // in Unix seconds
	lastErrorLog time.Time    // when a failed poll was last logged; zero while polls succeed

	cursor    chainCursor // as the current poll has read and updated it
	addresses map[string]int64
	scanSize  int64 // the number of blocks in the next scan
}

type chainCursor struct{ startHeight, scannedHeight, version int64 }

var (
	errVersionConflict = errors.New("another gateway has updated the chain cursor")
	errNodeBehind      = errors.New("the node is behind the scanned height")
)

const (
	// availabilityGracePeriod keeps a chain's methods available through a few failed polls.
	availabilityGracePeriod = 2 * time.Minute

	errorLogInterval = 10 * time.Minute
)

func (w *watcher) isAvailable() bool {
	return w.ledger.Now().Sub(time.Unix(w.lastSuccess.Load(), 0)) < availabilityGracePeriod+w.config.Poll.Duration
}

// pollAndLog polls once, and logs when polls start to fail and when they recover.
func (w *watcher) pollAndLog(ctx context.Context) {
	switch err := panics.Catch(func() error { return w.poll(ctx) }); {
	case err == nil || errors.Is(err, errVersionConflict):
		if w.lastSuccess.Store(w.ledger.Now().Unix()); !w.lastErrorLog.IsZero() {
			w.log.Info("top-ups have resumed", "network", w.params.Network)
		}
		w.lastErrorLog = time.Time{}
	case ctx.Err() != nil, errors.Is(err, errNodeBehind) && w.isAvailable(): // gateways' nodes often differ by a few blocks
	case time.Since(w.lastErrorLog) > errorLogInterval:
		w.lastErrorLog = time.Now()
		w.log.Error("top-ups are paused", "network", w.params.Network, "cause", err)
	}
}

func (w *watcher) poll(ctx context.Context) error {
	// In this order of calls, a payment that is mined between them is either in unmined or at or below tip.
	unminedPayments, unminedErr := w.chain.ListUnminedPayments(ctx, w.newAddressLoader(ctx))
	tip, err := w.beginPoll(ctx)
	if err != nil {
		return err
	}
	w.logWarning(ctx, "some unconfirmed payments on "+w.params.Network+" may not be shown", unminedErr)
	unminedByID := groupUnminedPayments(unminedPayments)
	if err := w.recordUnmined(ctx, unminedByID); err != nil {
		return err
	}
	if err := w.scanToTip(ctx, tip); err != nil {
		return err
	}
	if err := w.settlePayments(ctx, tip, unminedByID, unminedErr == nil); err != nil {
		return err
	}
	if err := w.verifyDueScans(ctx); errors.Is(err, blockchain.ErrRateLimited) {
		w.logWarning(ctx, "the second scan of blocks on "+w.params.Network+" is delayed", err)
	} else if err != nil {
		return err
	}
	return w.checkEdition(ctx)
}

// beginPoll reads the cursor and returns the node's tip height. It fails if that is below the scanned height, so that a lagging
// node cannot cause a reversal.
func (w *watcher) beginPoll(ctx context.Context) (tip int64, err error) {
	cursorErr := w.readCursor(ctx)
	if cursorErr != nil && !errors.Is(cursorErr, sql.ErrNoRows) {
		return 0, cursorErr
	}
	tip, err = w.chain.FetchTipHeight(ctx)
	switch {
	case err != nil:
		return 0, err
	case cursorErr != nil:
		return tip, w.initializeChain(ctx, tip)
	case tip < w.cursor.scannedHeight:
		return 0, fmt.Errorf("%w: its height is %d, and the scanned height is %d", errNodeBehind, tip, w.cursor.scannedHeight)
	}
	return tip, nil
}

func (w *watcher) readCursor(ctx context.Context) error {
	w.cursor = chainCursor{}
	return w.ledger.DB.LookupRow(ctx, `SELECT origin, summit, version FROM chains WHERE id = $1`, db.Args(w.params.ChainID),
		&w.cursor.startHeight, &w.cursor.scannedHeight, &w.cursor.version)
}

// writeIfCurrent commits change, or returns errVersionConflict if another gateway has written since this poll began.
func (w *watcher) writeIfCurrent(ctx context.Context, accountID string, change func(*db.Tx) error) error {
	err := w.ledger.DB.Write(ctx, accountID, func(tx *db.Tx) error {
		switch isCurrent, err := tx.Exec(`UPDATE chains SET version = version + 1 WHERE id = $1 AND version = $2`, w.params.ChainID,
			w.cursor.version); {
		case err != nil:
			return err
		case !isCurrent:
			return errVersionConflict
		}
		return change(tx)
	})
	if err == nil {
		w.cursor.version++
	}
	return err
}

type issuedAddress struct {
	address string
	index   int64
}

func (i *issuedAddress) Columns() []any { return []any{&i.address, &i.index} }

// newAddressLoader returns a function that loads the issued addresses, including those of earlier wallets. Addresses are never
// deleted, so it reloads only when their count changes.
func (w *watcher) newAddressLoader(ctx context.Context) blockchain.WatchedAddressesFunc {
	return func() (map[string]int64, error) {
		var addressCount int
		err := w.ledger.DB.LookupRow(ctx, `SELECT COUNT(*) FROM addresses WHERE family = $1`, db.Args(w.params.AddressFamily),
			&addressCount)
		if err != nil || addressCount == len(w.addresses) {
			return w.addresses, err
		}
		rows, err := db.QueryList[issuedAddress](ctx, w.ledger.DB, `SELECT address, position FROM addresses WHERE family = $1`,
			w.params.AddressFamily)
		w.addresses = make(map[string]int64, len(rows))
		for _, row := range rows {
			w.addresses[row.address] = row.index
		}
		return w.addresses, err
	}
}
