package topup

import (
	"errors"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
)

// createBackup backs up and restores the database as documented, and returns the copy's path or URL.
func (f *fixture) createBackup() string {
	path := filepath.Join(f.TempDir(), "backup")
	if !db.IsURL(f.source) {
		f.requireNoError(f.ledger.DB.Backup(f.Context(), path))
		return path
	}
	restored := dbtest.CreateSource(f.T)
	for _, command := range [][]string{
		{"pg_dump", "--format", "custom", "--file", path, f.source},
		{"pg_restore", "--single-transaction", "--dbname", restored, path},
	} {
		if output, err := exec.CommandContext(f.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			f.Fatalf("%s: %v: %s", command[0], err, output)
		}
	}
	return restored
}

func TestRestoredDatabaseIssuesNoAddressTwice(t *testing.T) {
	f := newFixture(t)
	g, accountBeforeBackup, accountAfterBackup, accountAfterRestore := f.startGateway(), f.createAccount(), f.createAccount(),
		f.createAccount()
	topUpBeforeBackup := f.openTopUp(g, accountBeforeBackup, 5)
	backup := f.createBackup()
	topUpAfterBackup := f.openTopUp(g, accountAfterBackup, 5)

	f.ledger.DB = dbtest.Open(t, backup)
	g = f.startGateway()
	f.sendPayment(topUpBeforeBackup.Address, 500)
	f.mineBlocks(confirmations)
	f.expectState(g, accountBeforeBackup, topUpBeforeBackup, Credited, 5)
	status, err := g.Status(t.Context())
	if f.requireNoError(err); status[0].Error != errRestored.Error() || g.Methods()[0].Available {
		t.Errorf("got %+v and %+v, expected error %q and an unavailable method", status, g.Methods(), errRestored)
	}
	g.lastSuccess.Store(f.now.Unix()) // as after a poll that ended in errVersionConflict
	_, err = g.OpenOnce(t.Context(), accountAfterRestore, "toy", 0, "")
	expectErrorKind(t, err, llamada.KindOverloaded)

	f.requireNoError(g.SkipAddresses(t.Context(), 10))
	topUpAfterRestore := f.openTopUp(f.startGateway(), accountAfterRestore, 5)
	f.sendPayment(topUpAfterBackup.Address, 700)
	f.sendPayment(topUpAfterRestore.Address, 500)
	f.mineBlocks(confirmations)
	if f.expectState(g, accountAfterRestore, topUpAfterRestore, Credited, 5); topUpAfterRestore.Address != "toy12" {
		t.Errorf("got address %s, expected toy12", topUpAfterRestore.Address)
	}
}

func TestPaymentOlderThanItsAddressRevealsARestore(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	// The database has the state of a snapshot: it lacks the address toy1, which was issued and paid later.
	f.sendPayment("toy1", 700)
	f.mineBlocks(confirmations)
	g.pollAndLog(t.Context())
	f.now = f.now.Add(time.Second)
	topUp := f.openTopUp(g, owner, 5)

	f.now = f.now.Add((pollsBeforeVerification + 1) * f.config.Poll.Duration)
	for range 3 { // the blocks are scanned again, now with toy1
		f.expectState(g, owner, topUp, Waiting, 0)
	}
	if err := g.checkEdition(t.Context()); !errors.Is(err, errRestored) {
		t.Errorf("got error %v, expected %v", err, errRestored)
	}

	f.requireNoError(g.SkipAddresses(t.Context(), 10))
	f.sendPayment(topUp.Address, 500)
	f.mineBlocks(confirmations)
	f.expectState(g, owner, topUp, Credited, 5)
	f.requireNoError(g.checkEdition(t.Context()))
}
