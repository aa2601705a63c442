package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
)

const (
	// maxBatchSize is the maximum number of writes in one commit. PostgreSQL slows down past 64 savepoints.
	maxBatchSize = 60

	// maxCommitAttempts allows for a deadlock, and for a connection that the server has dropped.
	maxCommitAttempts = 3
)

var (
	errClosed            = errors.New("the database is closed")
	errWriteQueueTimeout = fmt.Errorf("a write waited over %v in the database's queue", operationTimeout)
)

type pendingWrite struct {
	accountID string
	change    func(*Tx) error
	err       error
	done      chan struct{}
}

// Write runs change atomically, and returns once it is durable. Concurrent writes share one commit.
//
// accountID is the account whose rows change modifies, or empty. Gateways lock rows in accountID order, and so do not deadlock.
// change may run again after a rollback. If the connection fails during the commit, the write may be committed although Write
// returns an error, so change must be idempotent.
func (d *DB) Write(ctx context.Context, accountID string, change func(*Tx) error) error {
	w := &pendingWrite{accountID: accountID, change: change, done: make(chan struct{})}
	queueTimer := time.NewTimer(operationTimeout)
	defer queueTimer.Stop()
	select {
	case d.writeQueues[maphash.String(d.seed, accountID)%uint64(len(d.writeQueues))] <- w:
		<-w.done
		return w.err
	case <-queueTimer.C:
		return errWriteQueueTimeout
	case <-d.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *DB) runCommitter(queue <-chan *pendingWrite) {
	c := &committer{DB: d}
	defer c.disconnect()
	for {
		select {
		case <-d.closing:
			return
		case firstWrite := <-queue:
			c.commitBatch(collectBatch(firstWrite, queue))
		}
	}
}

func collectBatch(firstWrite *pendingWrite, queue <-chan *pendingWrite) []*pendingWrite {
	batch := []*pendingWrite{firstWrite}
	for hasMore := true; hasMore && len(batch) < maxBatchSize; {
		select {
		case w := <-queue:
			batch = append(batch, w)
		default:
			hasMore = false
		}
	}
	slices.SortStableFunc(batch, func(a, b *pendingWrite) int { return cmp.Compare(a.accountID, b.accountID) })
	return batch
}

// A committer commits batches on one connection, and reuses its prepared statements.
type committer struct {
	*DB
	tx *Tx
}

func (c *committer) disconnect() {
	if c.tx != nil {
		c.tx.close(true)
		c.tx = nil
	}
}

func (c *committer) commitBatch(batch []*pendingWrite) {
	c.checkpointMu.RLock()
	defer c.checkpointMu.RUnlock()
	err := panics.Catch(func() error { return c.storeBatch(batch) })
	if err != nil {
		c.disconnect()
	}
	for _, w := range batch {
		w.err = cmp.Or(err, w.err)
		close(w.done)
	}
}

func (c *committer) storeBatch(batch []*pendingWrite) error {
	ctx, cancel := c.withTimeout(context.Background())
	defer cancel()
	startTime := time.Now()
	err := c.applyBatch(ctx, batch)
	for attempt := 1; err != nil && attempt < maxCommitAttempts && time.Since(startTime) < operationTimeout; attempt++ {
		c.disconnect()
		err = c.applyBatch(ctx, batch)
	}
	if err == nil {
		_, err = c.tx.Exec("COMMIT")
	}
	return err
}

// applyBatch runs batch without committing it. A write that fails is rolled back without affecting the others.
func (c *committer) applyBatch(ctx context.Context, batch []*pendingWrite) (err error) {
	if c.tx == nil {
		c.tx, err = acquireConnection(ctx, c.writers)
		if err != nil {
			return err
		}
	}
	c.tx.ctx = ctx
	if err := c.dialect.beginWrite(c.tx); err != nil {
		return err
	}
	// Savepoints cost as much as the writes, so they are used only after a write in the batch has failed.
	failedIndex := slices.IndexFunc(batch, func(w *pendingWrite) bool { return w.run(c.tx) != nil })
	if failedIndex < 0 {
		return nil
	}
	if _, err := c.tx.Exec("ROLLBACK"); err != nil {
		return errors.Join(err, errors.New(batch[failedIndex].err.Error()))
	}
	if err := c.dialect.beginWrite(c.tx); err != nil {
		return err
	}
	for _, w := range batch {
		if _, err := c.tx.Exec("SAVEPOINT change"); err != nil {
			return err
		}
		if w.run(c.tx) == nil {
			continue
		}
		if _, err := c.tx.Exec("ROLLBACK TO change"); err != nil || isDeadlock(w.err) {
			return errors.Join(err, errors.New(w.err.Error())) // not wrapped, so that the batch's other writes cannot match it
		}
	}
	return nil
}

func (w *pendingWrite) run(tx *Tx) error {
	w.err = panics.Catch(func() error { return w.change(tx) })
	return w.err
}
