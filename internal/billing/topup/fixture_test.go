package topup

import (
	"context"
	"fmt"
	"log/slog"
	"math/big"
	"slices"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A fakeChain is an in-memory chain, for injecting faults at any point.
type fakeChain struct {
	blocks  []block
	mempool []blockchain.Payment
	nextID  int // numbers blocks and payments
}

type block struct {
	hash     string
	payments []blockchain.Payment
}

var coin = blockchain.Coin{Method: "toy", Label: "Toy", Symbol: "TOY", Decimals: 2, Minimum: money.Dollar}

const confirmations, deepConfirmations = 2, 5

func (c *fakeChain) sendPayment(to string, cents int64) {
	c.nextID++
	c.mempool = append(c.mempool, blockchain.Payment{ID: fmt.Sprint("tx", c.nextID, ":0"), TxID: fmt.Sprint("tx", c.nextID), Address: to,
		Coin: coin, Units: big.NewInt(cents)})
}

func (c *fakeChain) mineBlocks(blockCount int) {
	for range blockCount {
		c.nextID++
		c.blocks, c.mempool = append(c.blocks, block{fmt.Sprint("block", c.nextID), c.mempool}), nil
	}
}

// revertBlocks removes the last blockCount blocks, and returns their payments.
func (c *fakeChain) revertBlocks(blockCount int) (payments []blockchain.Payment) {
	remainingCount := len(c.blocks) - blockCount
	for _, b := range c.blocks[remainingCount:] {
		payments = append(payments, b.payments...)
	}
	c.blocks = c.blocks[:remainingCount]
	return payments
}

// A fakeNode serves a fakeChain without its last lagBlocks blocks.
type fakeNode struct {
	*fakeChain
	lagBlocks      int
	beforeResponse func() error // called by every method, which then fails with its error
	omitsBlock     func(block) bool
}

func (*fakeNode) Params() blockchain.Params {
	return blockchain.Params{
		ChainID: "toy", AddressFamily: "toy", Wallet: "toy0", Network: "Toy", Coins: []blockchain.Coin{coin},
		Confirmations: confirmations, DeepConfirmations: deepConfirmations, MaxScanBlocks: 3,
	}
}

func (*fakeNode) DeriveAddress(_ context.Context, index int64) (string, error) {
	return fmt.Sprint("toy", index), nil
}

func (*fakeNode) FormatURI(_ blockchain.Coin, to string, _ *big.Int) string { return to }

func (n *fakeNode) getVisibleBlocks() (blocks []block, err error) {
	if n.beforeResponse != nil {
		err = n.beforeResponse()
	}
	return n.blocks[:max(1, len(n.blocks)-n.lagBlocks)], err
}

func (n *fakeNode) FetchTipHeight(context.Context) (int64, error) {
	blocks, err := n.getVisibleBlocks()
	return int64(len(blocks) - 1), err
}

func (n *fakeNode) FetchBlockHash(_ context.Context, height int64) (string, error) {
	blocks, err := n.getVisibleBlocks()
	if height >= int64(len(blocks)) {
		return "", &blockchain.RPCError{Message: "no such block"}
	}
	return blocks[height].hash, err
}

func (n *fakeNode) ListMinedPayments(
	_ context.Context, low, high int64, getWatchedAddresses blockchain.WatchedAddressesFunc,
) ([]blockchain.Payment, error) {
	blocks, err := n.getVisibleBlocks()
	var payments []blockchain.Payment
	for height := low; height <= min(high, int64(len(blocks)-1)) && (n.omitsBlock == nil || !n.omitsBlock(blocks[height])); height++ {
		for _, p := range blocks[height].payments {
			p.Height = height
			payments = append(payments, p)
		}
	}
	return filterWatched(payments, getWatchedAddresses, err)
}

func (n *fakeNode) ListUnminedPayments(
	_ context.Context, getWatchedAddresses blockchain.WatchedAddressesFunc,
) ([]blockchain.Payment, error) {
	blocks, err := n.getVisibleBlocks()
	payments := slices.Clone(n.mempool)
	for _, b := range n.blocks[len(blocks):] {
		payments = append(payments, b.payments...)
	}
	return filterWatched(payments, getWatchedAddresses, err)
}

func filterWatched(
	payments []blockchain.Payment, getWatchedAddresses blockchain.WatchedAddressesFunc, nodeErr error,
) ([]blockchain.Payment, error) {
	if nodeErr != nil {
		return nil, nodeErr
	}
	addresses, err := getWatchedAddresses()
	return slices.DeleteFunc(payments, func(p blockchain.Payment) bool { return addresses[p.Address] == 0 }), err
}

// A fixture is a chain and a ledger, with a fake clock.
type fixture struct {
	*testing.T
	*fakeChain
	source string
	ledger ledger.Ledger
	config Config
	now    time.Time
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, fakeChain: &fakeChain{}, source: dbtest.CreateSource(t), now: time.Now(),
		config: Config{Rates: map[string]money.Amount{"TOY": money.Dollar}}.withDefaults()}
	f.ledger = ledger.Ledger{DB: dbtest.Open(t, f.source), Now: func() time.Time { return f.now }}
	f.mineBlocks(3)
	return f
}

func (f *fixture) requireNoError(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

type gateway struct {
	*watcher
	node *fakeNode
}

func (f *fixture) startGateway() gateway {
	n := &fakeNode{fakeChain: f.fakeChain}
	service, err := newService(f.config, []blockchain.Chain{n}, f.ledger, slog.New(slog.DiscardHandler))
	f.requireNoError(err)
	service.watchers[0].pollAndLog(f.Context())
	return gateway{service.watchers[0], n}
}

func (f *fixture) createAccount() string {
	key, err := account.Store{DB: f.ledger.DB}.Create(f.Context())
	f.requireNoError(err)
	return key.Account
}

func (f *fixture) openTopUp(g gateway, owner string, dollars money.Amount) TopUp {
	f.Helper()
	g.pollAndLog(f.Context())
	topUp, err := g.OpenOnce(f.Context(), owner, "toy", dollars*money.Dollar, "")
	f.requireNoError(err)
	return topUp
}

func (f *fixture) getAccount(owner string) account.Account {
	found, err := account.Store{DB: f.ledger.DB}.Get(f.Context(), owner)
	f.requireNoError(err)
	return found
}

func (f *fixture) listViolations() []string {
	audit, err := f.ledger.Audit(f.Context())
	f.requireNoError(err)
	return audit.Violations
}

// expectState polls once, checks topUp's state and its account's balance in dollars, and audits the ledger.
func (f *fixture) expectState(g gateway, owner string, topUp TopUp, state State, dollars money.Amount) {
	f.Helper()
	g.pollAndLog(f.Context())
	actual, err := g.Get(f.Context(), owner, topUp.ID)
	f.requireNoError(err)
	balance, violations := f.getAccount(owner).Balance, f.listViolations()
	if actual.State != state || balance != dollars*money.Dollar || len(violations) > 0 {
		f.Fatalf("got top-up %+v, balance %v and violations %q; expected state %s, $%d and none", actual, balance, violations, state,
			dollars)
	}
}
