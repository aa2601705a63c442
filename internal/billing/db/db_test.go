package db_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
)

func execStatement(t *testing.T, d *db.DB, query string) {
	t.Helper()
	if err := d.Write(t.Context(), "", func(tx *db.Tx) error { _, err := tx.Exec(query); return err }); err != nil {
		t.Fatal(err)
	}
}

func queryCount(t *testing.T, d *db.DB, query string) (n int) {
	t.Helper()
	if err := d.LookupRow(t.Context(), query, nil, &n); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestFailedWriteDoesNotAffectItsBatch(t *testing.T) {
	d := dbtest.Open(t, dbtest.CreateSource(t))
	execStatement(t, d, `CREATE TABLE numbers (n BIGINT PRIMARY KEY)`)
	var writers sync.WaitGroup
	for n := range 200 {
		writers.Go(func() {
			err := d.Write(t.Context(), "", func(tx *db.Tx) error {
				_, err := tx.Exec(`INSERT INTO numbers VALUES ($1)`, n)
				switch n % 4 {
				case 1:
					err = errors.New("injected failure")
				case 2:
					_, err = tx.Exec(`INSERT INTO numbers VALUES ($1)`, n)
				case 3:
					panic("QUINCE")
				}
				return err
			})
			if (err == nil) != (n%4 == 0) || err != nil && strings.Contains(err.Error(), "QUINCE") {
				t.Errorf("write %d: got error %v, expected one without the panic's value unless n%%4 is 0", n, err)
			}
		})
	}
	writers.Wait()
	rowCount, validCount := queryCount(t, d, `SELECT COUNT(*) FROM numbers`),
		queryCount(t, d, `SELECT COUNT(*) FROM numbers WHERE n % 4 = 0`)
	if rowCount != 50 || validCount != 50 {
		t.Errorf("got %d rows, %d of them from successful writes; expected 50 and 50", rowCount, validCount)
	}
}

func TestLongReadsDoNotBlockLookups(t *testing.T) {
	d := dbtest.Open(t, dbtest.CreateSource(t))
	readCtx, cancelReads := context.WithTimeout(t.Context(), time.Minute)
	var reads sync.WaitGroup
	for range 500 {
		reads.Go(func() {
			if err := d.Read(t.Context(), func(*db.Tx) error { <-readCtx.Done(); return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	for range 200 {
		queryCount(t, d, `SELECT COUNT(*) FROM accounts`)
	}
	if readCtx.Err() != nil {
		t.Error("the lookups finished after the reads timed out, expected them not to wait")
	}
	cancelReads()
	reads.Wait()
}

func TestConcurrentOpensSucceed(t *testing.T) {
	source := dbtest.CreateSource(t)
	var gateways sync.WaitGroup
	for range 8 {
		gateways.Go(func() {
			if d, err := db.Open(t.Context(), source); err != nil || d.Close() != nil {
				t.Error(err)
			}
		})
	}
	gateways.Wait()
}

func TestNewerSchemaIsRejected(t *testing.T) {
	source := dbtest.CreateSource(t)
	execStatement(t, dbtest.Open(t, source), `INSERT INTO migrations VALUES (9999)`)
	if _, err := db.Open(t.Context(), source); err == nil || !strings.Contains(err.Error(), "newer llamada") {
		t.Errorf("got error %v, expected one that asks for a newer llamada", err)
	}
}

func TestCommitsAreDurable(t *testing.T) {
	d := dbtest.Open(t, dbtest.CreateSource(t))
	query, expected := `PRAGMA synchronous`, "2"
	if db.IsURL(d.Name) {
		query, expected = `SHOW synchronous_commit`, "on"
	}
	var actual string
	err := d.Write(t.Context(), "", func(tx *db.Tx) error { return tx.QueryRow(query, nil, &actual) })
	if err != nil || actual != expected {
		t.Errorf("got %q and error %v, expected %q", actual, err, expected)
	}
}

func TestFilesArePrivateAtAnyPath(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "my data? #1 100%")
	d := dbtest.Open(t, filepath.Join(directory, "llamada.db"))
	execStatement(t, d, `CREATE TABLE numbers (n BIGINT)`)
	if err := d.Backup(t.Context(), filepath.Join(directory, "copy.db")); err != nil || d.Backup(t.Context(), d.Name) == nil {
		t.Fatalf("got error %v or an overwritten file, expected a backup only to a new file", err)
	}
	for _, name := range []string{"", "llamada.db", "llamada.db-wal", "copy.db"} {
		if info, err := os.Stat(filepath.Join(directory, name)); err != nil || info.Size() == 0 || info.Mode()&0o077 != 0 {
			t.Errorf("%q: got %v and error %v, expected a non-empty file that only its owner can access", name, info, err)
		}
	}
}

func TestErrorsContainNoPassword(t *testing.T) {
	for _, source := range []string{"postgres://me:QUINCE@%zz/billing", "postgres://me:QUINCE@/billing?host=" + t.TempDir()} {
		if _, err := db.Open(t.Context(), source); err == nil || strings.Contains(err.Error(), "QUI") {
			t.Errorf("got error %v, expected one without the password", err)
		}
	}
}
