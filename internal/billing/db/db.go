// Package db opens the billing database, SQLite or PostgreSQL. Both run the same SQL, so no other package depends on the
// dialect.
package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// operationTimeout bounds a write or a lookup, so that an unresponsive database is reported as unavailable.
const operationTimeout = 10 * time.Second

// A DB is safe for concurrent use, and any number of processes may share its data.
type DB struct {
	// Name is the database's path or URL, without credentials.
	Name string

	dialect          *dialect
	readers          *sql.DB
	writers          *sql.DB
	lookupStatements sync.Map // prepared statements on readers, by query

	// readSlots limits read transactions to half of the reader connections, so that downloads cannot block key lookups.
	readSlots *semaphore.Weighted

	seed         maphash.Seed
	writeQueues  []chan *pendingWrite
	checkpointMu sync.RWMutex // read-locked by each commit, and write-locked by a WAL checkpoint
	closing      chan struct{}
	closeOnce    sync.Once
	committers   sync.WaitGroup
}

// A dialect holds the differences between SQLite and PostgreSQL.
type dialect struct {
	open            func(source string, database *DB) error
	writeQueueCount int // the number of concurrent write transactions

	beginWrite    func(*Tx) error
	beginReadSQL  string
	lockSchemaSQL string

	// createEditionSQL creates a relation with one random id, which differs in a restored backup.
	createEditionSQL string

	// isRemote means that a statement can hang on the network, and so needs a deadline.
	isRemote bool

	scrub func(ctx context.Context, d *DB, table string) error
}

// Open opens source, a postgres:// URL or the path of an SQLite file, and migrates its schema.
func Open(ctx context.Context, source string) (*DB, error) {
	d := &DB{dialect: sqlite, seed: maphash.MakeSeed(), closing: make(chan struct{})}
	if IsURL(source) {
		d.dialect = postgres
	}
	if err := d.dialect.open(source, d); err != nil {
		return nil, err
	}
	d.readSlots = semaphore.NewWeighted(int64(d.readers.Stats().MaxOpenConnections / 2))
	for range d.dialect.writeQueueCount {
		queue := make(chan *pendingWrite)
		d.writeQueues = append(d.writeQueues, queue)
		d.committers.Go(func() { d.runCommitter(queue) })
	}
	if err := d.migrate(ctx, migrations); err != nil {
		return nil, errors.Join(fmt.Errorf("the database at %s cannot be used: %w", d.Name, err), d.Close())
	}
	return d, nil
}

// IsURL reports whether source is a PostgreSQL URL.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

// Close waits for the writes in progress, and closes the connections.
func (d *DB) Close() error {
	d.closeOnce.Do(func() { close(d.closing) })
	d.committers.Wait()
	return errors.Join(d.readers.Close(), d.writers.Close())
}

// LookupRow reads one row, and returns [sql.ErrNoRows] if there is none.
func (d *DB) LookupRow(ctx context.Context, query string, args []any, destinations ...any) error {
	ctx, cancel := d.withTimeout(ctx)
	defer cancel()
	statement, ok := d.lookupStatements.Load(query)
	if !ok {
		prepared, err := d.readers.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		statement, ok = d.lookupStatements.LoadOrStore(query, prepared)
		if ok {
			_ = prepared.Close() // a concurrent call prepared it first
		}
	}
	return statement.(*sql.Stmt).QueryRowContext(ctx, args...).Scan(destinations...)
}

// withTimeout returns a context with operationTimeout for a remote database. SQLite gets no deadline, since its driver would
// start a goroutine for each statement to enforce it.
func (d *DB) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.dialect.isRemote {
		return context.WithTimeout(context.WithoutCancel(ctx), operationTimeout)
	}
	return context.Background(), func() {}
}

// Read calls read in a snapshot transaction, which blocks no writer.
func (d *DB) Read(ctx context.Context, read func(*Tx) error) error {
	if err := d.readSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.readSlots.Release(1)
	tx, err := acquireConnection(ctx, d.readers)
	if err != nil {
		return err
	}
	if _, err = tx.Exec(d.dialect.beginReadSQL); err == nil {
		err = read(tx)
	}
	_, rollbackErr := tx.Exec("ROLLBACK")
	tx.close(rollbackErr != nil)
	return err
}

// Scrub removes the remnants of table's deleted rows from the database's files, as far as it can without blocking other
// transactions.
func (d *DB) Scrub(ctx context.Context, table string) error { return d.dialect.scrub(ctx, d, table) }
