package topup

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A simulation runs two gateways against nodes that fail, lag and omit payments. Between any two responses, the chain may change
// and the other gateway may poll.
type simulation struct {
	*fixture
	random     *mathrand.Rand
	gateways   [2]gateway
	isPolling  [2]bool
	accounts   []string
	addresses  []string
	owners     map[string]string       // by address
	spent      map[string]money.Amount // by account
	wasFinal   map[string]blockchain.Payment
	wasOmitted map[string]bool
}

func TestCreditsConvergeToChain(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{
				fixture: newFixture(t), random: mathrand.New(mathrand.NewPCG(seed, 0)),
				owners: map[string]string{}, spent: map[string]money.Amount{}, wasFinal: map[string]blockchain.Payment{},
				wasOmitted: map[string]bool{},
			}
			s.config.Large, s.accounts = 50*money.Dollar, []string{s.createAccount(), s.createAccount(), s.createAccount()}
			s.gateways = [2]gateway{s.startGateway(), s.startGateway()}
			for range 200 {
				s.runStep()
				s.compareCredits(s.wasFinal, func(credited, paid money.Amount) bool { return credited <= paid })
			}
			s.expectConvergence()
		})
	}
}

func (s *simulation) runStep() {
	s.now = s.now.Add(time.Duration(s.random.IntN(40)) * time.Second)
	gatewayIndex, owner := s.random.IntN(2), s.accounts[s.random.IntN(len(s.accounts))]
	switch g := s.gateways[gatewayIndex]; s.random.IntN(14) {
	case 0, 1:
		topUp := s.openTopUp(g, owner, 10)
		if earlier, isIssued := s.owners[topUp.Address]; isIssued && earlier != owner {
			s.Fatalf("%s was issued to %s and %s, expected one account", topUp.Address, earlier, owner)
		}
		s.addresses, s.owners[topUp.Address] = append(s.addresses, topUp.Address), owner
	case 2:
		s.gateways[gatewayIndex] = s.startGateway()
	case 3:
		s.requireNoError(g.Rescan(s.Context(), "toy", 0))
	case 4:
		balance := s.getAccount(owner).Balance
		_, err := s.ledger.Credit(s.Context(), ledger.Credit{ID: rand.Text(), Account: owner, Source: "test", Amount: -balance})
		s.requireNoError(err)
		s.spent[owner] += balance
	case 5, 6, 7:
		s.pollWithFaults(gatewayIndex)
	default:
		s.changeChain()
	}
}

func (s *simulation) changeChain() {
	switch choice := s.random.IntN(10); {
	case choice < 4 && len(s.addresses) > 0:
		s.sendPayment(s.addresses[s.random.IntN(len(s.addresses))], 1+s.random.Int64N(3000))
	case choice < 6:
		depth := s.random.IntN(min(7, len(s.blocks)))
		unconfirmed := slices.DeleteFunc(append(s.revertBlocks(depth), s.mempool...), func(blockchain.Payment) bool {
			return s.random.IntN(3) == 0
		})
		s.mempool = nil
		s.mineBlocks(depth)
		s.mempool = unconfirmed
		s.mineBlocks(s.random.IntN(2))
	default:
		s.mineBlocks(1)
	}
	for _, b := range s.blocks[:len(s.blocks)-confirmations+1] {
		for _, p := range b.payments {
			s.wasFinal[p.ID] = p
		}
	}
}

func (s *simulation) pollWithFaults(gatewayIndex int) {
	if s.isPolling[gatewayIndex] {
		return
	}
	n := s.gateways[gatewayIndex].node
	s.isPolling[gatewayIndex], n.lagBlocks = true, max(0, s.random.IntN(12)-8)
	n.beforeResponse = func() error {
		switch s.random.IntN(30) {
		case 0:
			return errors.New("the node is down")
		case 1, 2:
			s.changeChain()
		case 3, 4:
			s.pollWithFaults(1 - gatewayIndex)
		}
		return nil
	}
	n.omitsBlock = func(b block) bool { // at most once, since each range is scanned twice
		isOmitted := !s.wasOmitted[b.hash] && s.random.IntN(8) == 0
		s.wasOmitted[b.hash] = true
		return isOmitted
	}
	s.gateways[gatewayIndex].pollAndLog(s.Context())
	s.isPolling[gatewayIndex], *n = false, fakeNode{fakeChain: s.fakeChain}
}

// expectConvergence polls a healthy node repeatedly, and then checks that the ledger matches the chain.
func (s *simulation) expectConvergence() {
	s.mineBlocks(deepConfirmations)
	for range 20 {
		s.now = s.now.Add(time.Hour)
		s.requireNoError(s.gateways[0].poll(s.Context()))
	}
	final := map[string]blockchain.Payment{}
	for _, p := range s.revertBlocks(len(s.blocks)) {
		final[p.ID] = p
	}
	s.compareCredits(final, func(credited, paid money.Amount) bool { return credited == paid })
	if violations := s.listViolations(); len(violations) > 0 || len(final) == 0 {
		s.Errorf("got %d payments and violations %q, expected payments and no violations", len(final), violations)
	}
}

func (s *simulation) compareCredits(payments map[string]blockchain.Payment, isValid func(credited, paid money.Amount) bool) {
	s.Helper()
	paid, owed := map[string]money.Amount{}, map[string]money.Amount{}
	for _, p := range payments {
		paid[s.owners[p.Address]] += money.Amount(p.Units.Int64()) * money.Dollar / 100
	}
	debts, err := s.ledger.ListDebts(s.Context())
	s.requireNoError(err)
	for _, debt := range debts {
		owed[debt.Account] = debt.Amount
	}
	for _, owner := range s.accounts {
		actual := s.getAccount(owner)
		credited := actual.Balance + s.spent[owner] - owed[owner]
		if !isValid(credited, paid[owner]) || actual.Suspended != (owed[owner] > 0) {
			s.Fatalf("account %+v with debt %v: got credits of %v, expected payments of %v", actual, owed[owner], credited, paid[owner])
		}
	}
}
