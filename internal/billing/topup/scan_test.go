package topup

import (
	"context"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A quotaNode returns only quota blocks in each poll.
type quotaNode struct {
	*fakeNode
	quota int64
}

func (n *quotaNode) ListMinedPayments(
	ctx context.Context, low, high int64, getWatchedAddresses blockchain.WatchedAddressesFunc,
) ([]blockchain.Payment, error) {
	n.quota -= high - low + 1
	if n.quota < 0 {
		return nil, &blockchain.RPCError{Message: "quota exceeded"}
	}
	return n.fakeNode.ListMinedPayments(ctx, low, high, getWatchedAddresses)
}

func TestScansProgressUnderQuota(t *testing.T) {
	for _, isRescan := range []bool{false, true} {
		f := newFixture(t)
		g, owner := f.startGateway(), f.createAccount()
		topUp := f.openTopUp(g, owner, 5)
		g.params.MaxScanBlocks, g.scanSize = 1000, 1000
		f.mineBlocks(150)
		f.sendPayment(topUp.Address, 500)
		f.mineBlocks(50)
		if isRescan { // the first scan covers 200 blocks, and misses the payment
			g.node.omitsBlock = func(block) bool { return true }
			f.expectState(g, owner, topUp, Waiting, 0)
			g.node.omitsBlock = nil
		}
		limited := &quotaNode{fakeNode: g.node}
		g.chain = limited
		for range 60 {
			limited.quota, f.now = 30, f.now.Add(time.Minute)
			g.pollAndLog(t.Context())
		}
		f.expectState(g, owner, topUp, Credited, 5)
	}
}
