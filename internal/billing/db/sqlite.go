package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

var sqlite = &dialect{
	open: openSQLite, writeQueueCount: 1, beginWrite: beginSQLite, beginReadSQL: "BEGIN", lockSchemaSQL: "SELECT 1", scrub: scrubSQLite,
	createEditionSQL: "CREATE TABLE IF NOT EXISTS edition AS SELECT random() AS id",
}

func openPool(absolutePath string, pragmas ...string) *sql.DB {
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(absolutePath), "/"),
		RawQuery: url.Values{"_pragma": pragmas}.Encode()}
	pool, _ := sql.Open("sqlite", address.String()) // fails only for an unknown driver
	return pool
}

func openSQLite(path string, d *DB) (err error) {
	d.Name, err = filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(d.Name), 0o700); err != nil {
		return err
	}
	// SQLite's busy timeout does not apply while another process is switching the file to WAL mode.
	lock := flock.New(d.Name + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if err := createPrivateFile(d.Name); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	pragmas := []string{
		fmt.Sprintf("busy_timeout(%d)", operationTimeout.Milliseconds()),
		"journal_mode(WAL)", "synchronous(FULL)", "fullfsync(ON)", "secure_delete(ON)", "temp_store(MEMORY)",
	}
	d.readers, d.writers = openPool(d.Name, pragmas...), openPool(d.Name, pragmas...)
	d.readers.SetMaxOpenConns(runtime.GOMAXPROCS(0) + 4)
	d.readers.SetMaxIdleConns(runtime.GOMAXPROCS(0) + 4)
	if err := d.writers.Ping(); err != nil {
		return errors.Join(fmt.Errorf("the database at %s cannot be opened: %w", d.Name, err), d.Close())
	}
	return nil
}

// beginSQLite retries the write lock every millisecond. SQLite's own busy handler backs off to ten attempts a second, which lets
// a process that writes continuously starve the others.
func beginSQLite(tx *Tx) error {
	if !tx.isExclusive { // the connection's first transaction
		if _, err := tx.conn.ExecContext(tx.ctx, "PRAGMA busy_timeout(1)"); err != nil {
			return err
		}
		tx.isExclusive = true
	}
	for deadline := time.Now().Add(operationTimeout); ; {
		_, err := tx.Exec("BEGIN IMMEDIATE")
		driverError, ok := errors.AsType[*driver.Error](err)
		if !ok || driverError.Code()&0xff != codes.SQLITE_BUSY || time.Now().After(deadline) {
			return err
		}
	}
}

// createPrivateFile creates an empty file with mode 0600. SQLite gives the WAL file the same mode.
func createPrivateFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// Backup copies an SQLite database to a new file, while it is in use.
func (d *DB) Backup(ctx context.Context, path string) error {
	if d.dialect != sqlite {
		return errors.New("a PostgreSQL database is backed up with pg_dump; see docs/billing.md")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := createPrivateFile(path); err != nil {
		return err
	}
	if _, err = d.readers.ExecContext(ctx, "VACUUM INTO $1", path); err == nil {
		backup := openPool(path)
		_, err = backup.ExecContext(ctx, "UPDATE edition SET id = random()")
		err = errors.Join(err, backup.Close())
	}
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
