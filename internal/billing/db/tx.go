package db

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// A Tx runs statements in a transaction. Parameters are written $1, $2 and so on.
type Tx struct {
	ctx         context.Context
	conn        *sql.Conn
	prepared    map[string]*sql.Stmt
	isExclusive bool
}

func acquireConnection(ctx context.Context, pool *sql.DB) (*Tx, error) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &Tx{ctx: ctx, conn: conn, prepared: map[string]*sql.Stmt{}}, nil
}

// IsExclusive reports whether the transaction is the only writer until it ends, and so needs no row locks.
func (t *Tx) IsExclusive() bool { return t.isExclusive }

// close returns the connection to its pool, or discards it if isBroken, since it may still be in a transaction.
func (t *Tx) close(isBroken bool) {
	for _, statement := range t.prepared {
		_ = statement.Close() // closing the connection also frees it
	}
	if isBroken {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn }) // makes the pool discard the connection
	}
	_ = t.conn.Close() // fails only if it is already closed
}

func (t *Tx) prepare(query string) (*sql.Stmt, error) {
	if statement, ok := t.prepared[query]; ok {
		return statement, nil
	}
	statement, err := t.conn.PrepareContext(t.ctx, query)
	if err == nil {
		t.prepared[query] = statement
	}
	return statement, err
}

// Exec runs a statement, and reports whether it changed any row.
func (t *Tx) Exec(query string, args ...any) (hasChangedRows bool, err error) {
	statement, err := t.prepare(query)
	if err != nil {
		return false, err
	}
	result, err := statement.ExecContext(t.ctx, args...)
	if err != nil {
		return false, err
	}
	rowCount, err := result.RowsAffected()
	return rowCount > 0, err
}

// QueryRow reads one row, and returns [sql.ErrNoRows] if there is none.
func (t *Tx) QueryRow(query string, args []any, destinations ...any) error {
	statement, err := t.prepare(query)
	if err != nil {
		return err
	}
	return statement.QueryRowContext(t.ctx, args...).Scan(destinations...)
}

// Args returns its arguments as a slice of query parameters.
func Args(args ...any) []any { return args }

// A Record is a pointer to a struct that a row is scanned into.
type Record[T any] interface {
	*T

	// Columns returns pointers to its fields, in the order that they are selected.
	Columns() []any
}

// QueryRows reads all rows of a query.
func QueryRows[T any, R Record[T]](t *Tx, query string, args ...any) ([]T, error) {
	statement, err := t.prepare(query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(t.ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	records := []T{}
	for rows.Next() {
		var record T
		if err := rows.Scan(R(&record).Columns()...); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, rows.Err()
}

// QueryList runs [QueryRows] in its own read transaction.
func QueryList[T any, R Record[T]](ctx context.Context, d *DB, query string, args ...any) (records []T, err error) {
	err = d.Read(ctx, func(tx *Tx) error {
		records, err = QueryRows[T, R](tx, query, args...)
		return err
	})
	return records, err
}
