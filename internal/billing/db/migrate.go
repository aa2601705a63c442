package db

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
)

// migrations run in the order of their file names. A released migration is never edited.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrate runs the pending migrations in one transaction. It uses its own connection, since it may exceed operationTimeout.
func (d *DB) migrate(ctx context.Context, files fs.FS) error {
	tx, err := acquireConnection(ctx, d.writers)
	if err != nil {
		return err
	}
	defer tx.close(true)
	runScripts := func(scripts ...string) error {
		for _, script := range scripts {
			if _, err := tx.conn.ExecContext(ctx, script); err != nil {
				return err
			}
		}
		return nil
	}
	if err := d.dialect.beginWrite(tx); err != nil {
		return err
	}
	if err := runScripts(d.dialect.lockSchemaSQL, d.dialect.createEditionSQL,
		"CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)"); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRow("SELECT COALESCE(MAX(version), 0) FROM migrations", nil, &version); err != nil {
		return err
	}
	names, _ := fs.Glob(files, "migrations/*.sql") // fails only for a bad pattern
	if version > len(names) {
		return fmt.Errorf("its schema is version %d, and this llamada supports up to %d; use a newer llamada", version, len(names))
	}
	for ; version < len(names); version++ {
		script, err := fs.ReadFile(files, names[version])
		if err == nil {
			err = runScripts(string(script), fmt.Sprintf("INSERT INTO migrations VALUES (%d)", version+1))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", names[version], err)
		}
	}
	return runScripts("COMMIT")
}
