package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

var postgres = &dialect{
	open: openPostgres, writeQueueCount: 4, isRemote: true,
	beginWrite: func(tx *Tx) error {
		_, err := tx.Exec("BEGIN ISOLATION LEVEL READ COMMITTED") // a statement sees the commits that its lock waited for
		return err
	},
	beginReadSQL:  "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
	lockSchemaSQL: "SELECT pg_advisory_xact_lock(hashtext('llamada'))",
	// pg_restore recomputes a materialized view's rows instead of copying them.
	createEditionSQL: "CREATE MATERIALIZED VIEW IF NOT EXISTS edition AS SELECT CAST(random() * 1e15 AS BIGINT) AS id",
	scrub: func(ctx context.Context, d *DB, table string) error {
		_, err := d.writers.ExecContext(ctx, "VACUUM (SKIP_LOCKED) "+table)
		return err
	},
}

const maxPostgresReaders = 8

func openPostgres(address string, d *DB) error {
	config, err := pgx.ParseConfig(address)
	if err != nil { // its message may quote the password
		return errors.New("the database URL is invalid: write it as postgres://user:password@host:5432/name, " +
			"with special characters percent-encoded")
	}
	d.Name = fmt.Sprintf("postgres://%s:%d/%s", config.Host, config.Port, config.Database)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, operationTimeout/2)
	for name, value := range map[string]string{
		"application_name":   "llamada",
		"synchronous_commit": "on",

		// A gateway that hangs in a transaction must not keep an account locked.
		"idle_in_transaction_session_timeout": strconv.FormatInt(operationTimeout.Milliseconds()/2, 10),
	} {
		config.RuntimeParams[name] = cmp.Or(config.RuntimeParams[name], value)
	}
	d.readers, d.writers = stdlib.OpenDB(*config), stdlib.OpenDB(*config)
	d.readers.SetMaxOpenConns(maxPostgresReaders)
	d.readers.SetMaxIdleConns(maxPostgresReaders)
	d.writers.SetMaxIdleConns(0) // each committer keeps its own connection
	return nil
}

func isDeadlock(err error) bool {
	driverError, ok := errors.AsType[*pgconn.PgError](err)
	return ok && driverError.Code == "40P01"
}
