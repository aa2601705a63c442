package evm

import (
	"context"
	"errors"
	"slices"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

const (
	// maxUnfinalizedRanges bounds the block ranges of one poll, so that a node's rate limit is left for finalized blocks.
	maxUnfinalizedRanges = 20

	// maxUnfinalizedRangeBlocks bounds the calls for one range while blockRange is still above the node's limit.
	maxUnfinalizedRangeBlocks = 100

	// overlapBlocks are read again in the next poll, since a lagging node behind the same URL omits their logs without an error.
	overlapBlocks = 4

	// maxLagBlocks is how far a node may be behind the cursor before the cursor is taken to be wrong.
	maxLagBlocks = 100
)

var errUnfinalizedIncomplete = errors.New("the unfinalized blocks are still being read")

// An unfinalizedCursor records which unfinalized blocks have been read. It is valid while head is on the node's chain.
type unfinalizedCursor struct {
	head       block
	nextHeight int64
	payments   []blockchain.Payment // in the blocks below nextHeight
}

// ListUnminedPayments returns the payments in the blocks above the finalized block. It reads only those that earlier calls have not read.
func (e *evm) ListUnminedPayments(ctx context.Context, getWatchedAddresses blockchain.WatchedAddressesFunc) ([]blockchain.Payment, error) {
	err := e.advanceCursor(ctx, getWatchedAddresses)
	return slices.Clone(e.cursor.payments), err
}

func (e *evm) advanceCursor(ctx context.Context, getWatchedAddresses blockchain.WatchedAddressesFunc) error {
	finalized, err := e.fetchBlock(ctx, "finalized")
	if err != nil {
		return err
	}
	latest, err := e.fetchBlock(ctx, "latest")
	if err != nil {
		return err
	}
	cursor := &e.cursor
	cursor.payments = slices.DeleteFunc(cursor.payments, func(p blockchain.Payment) bool { return p.Height <= int64(finalized.Number) })
	if lag := cursor.head.Number - latest.Number; lag > maxLagBlocks {
		*cursor = unfinalizedCursor{}
	} else if lag > 0 { // the node has no new blocks
		return nil
	}
	if cursor.head.Hash != "" && cursor.head.Hash != latest.Hash {
		hash, err := e.FetchBlockHash(ctx, int64(cursor.head.Number))
		if err != nil {
			return err
		}
		if hash != cursor.head.Hash { // a reorganization
			*cursor = unfinalizedCursor{}
		}
	}
	cursor.head = latest
	low := max(cursor.nextHeight-overlapBlocks, int64(finalized.Number)+1, int64(latest.Number)-maxBlockRange)
	for rangeCount := 0; low <= int64(latest.Number); rangeCount++ {
		if rangeCount == maxUnfinalizedRanges {
			return errUnfinalizedIncomplete
		}
		high := min(int64(latest.Number), low+min(e.blockRange, maxUnfinalizedRangeBlocks)-1)
		payments, err := e.ListMinedPayments(ctx, low, high, getWatchedAddresses)
		if err != nil {
			return err
		}
		cursor.addPayments(payments)
		low = high + 1
		cursor.nextHeight = max(cursor.nextHeight, low)
	}
	return nil
}

func (c *unfinalizedCursor) addPayments(payments []blockchain.Payment) {
	for _, payment := range payments {
		if !slices.ContainsFunc(c.payments, func(known blockchain.Payment) bool { return known.ID == payment.ID }) {
			c.payments = append(c.payments, payment)
		}
	}
}
