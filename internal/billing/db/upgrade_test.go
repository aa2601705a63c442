package db_test

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/testutil"
)

// version4Rows has a consistent row for each table of schema version 4.
var version4Rows = map[string]string{
	"accounts":    `('acct_a', 86400, FALSE, 880, 100, 5)`,
	"api_keys":    fmt.Sprintf(`('%x', 'key_a', 'acct_a', 86400, 60, 500, 120, 5)`, sha256.Sum256([]byte("secret"))),
	"credits":     `('payment:toy:p#1', 'acct_a', 86500, 'toy', 900), ('shortfall:x', 'acct_a', 86600, 'shortfall', 100)`,
	"holds":       `('acct_a', 'hold', 'key_a', 86700, 5)`,
	"calls":       `('call', 86700, 'acct_a', 'm', 1, 2, 3, 20)`,
	"days":        `(1, 'm', 4, 5, 6, 7, 100)`,
	"host_prices": `('org/m', 'host', 86400, 3, 2, 9)`,
	"addresses":   `('toy1', 'toy', 'toy0', 1, 'acct_a')`,
	"topups":      `('top_a', 'acct_a', 1, 86400, 'toy', 'TOY', 'Toy', 'toy1', 'toy:toy1', 900, '9', '1', 87300, '0')`,
	"payments":    `('toy:p', 'toy', 'tx', 'toy1', 'top_a', 'toy', 'TOY', '9', 'credited', 86450, 7, 86460, 2, 900, 1)`,
	"chains":      `('toy', 3, 9, 12)`,
	"scans":       `('toy', 4, 9, 'hash', 86500, FALSE)`,
	"debtors":     `('acct_a', FALSE)`,
	"skips":       `('toy0', 11)`,
}

// createVersion4 writes a database as the first release did, and returns a plain connection to it.
func createVersion4(t *testing.T, source string) *sql.DB {
	driver, edition := "sqlite", `CREATE TABLE edition AS SELECT random() AS id`
	if db.IsURL(source) {
		driver, edition = "pgx", `CREATE MATERIALIZED VIEW edition AS SELECT CAST(random() * 1e15 AS BIGINT) AS id`
	}
	connection := testutil.Must(sql.Open(driver, source))
	t.Cleanup(func() { _ = connection.Close() })
	scripts := []string{edition, `CREATE TABLE migrations (version BIGINT PRIMARY KEY); INSERT INTO migrations VALUES (1), (2), (3), (4)`}
	for _, path := range testutil.Must(filepath.Glob("migrations/00[1-4]_*.sql")) {
		scripts = append(scripts, string(testutil.Must(os.ReadFile(path))))
	}
	for table, rows := range version4Rows {
		scripts = append(scripts, `INSERT INTO `+table+` VALUES `+rows)
	}
	for _, script := range scripts {
		testutil.Must(connection.ExecContext(t.Context(), script))
	}
	return connection
}

func readTable(t *testing.T, connection *sql.DB, table string) (values []string) {
	rows, err := connection.QueryContext(t.Context(), `SELECT * FROM `+table+` ORDER BY 1`)
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	for rows.Next() {
		var row []any
		for range testutil.Must(rows.Columns()) {
			row = append(row, new(string))
		}
		if err := rows.Scan(row...); err != nil {
			t.Fatal(err)
		}
		for _, value := range row {
			values = append(values, *value.(*string))
		}
	}
	return testutil.Must(values, rows.Err())
}

func TestVersion4DatabaseOpensWithAllData(t *testing.T) {
	source := dbtest.CreateSource(t)
	connection := createVersion4(t, source)
	readTables := func() map[string][]string {
		tables := map[string][]string{"edition": readTable(t, connection, "edition JOIN accepted_edition USING (id)")}
		for table := range version4Rows {
			tables[table] = readTable(t, connection, table)
		}
		return tables
	}
	expected := readTables()
	database := dbtest.Open(t, source)
	if actual := readTables(); !reflect.DeepEqual(actual, expected) {
		t.Errorf("got rows %v, expected %v", actual, expected)
	}
	if audit := testutil.Must(ledger.Ledger{DB: database, Now: time.Now}.Audit(t.Context())); len(audit.Violations) > 0 {
		t.Errorf("got audit violations %q, expected none", audit.Violations)
	}
	store := account.Store{DB: database}
	token := testutil.Must(store.CreateSession(t.Context(), testutil.Must(store.Identify(t.Context(), "secret")).Key))
	if caller := testutil.Must(store.IdentifySession(t.Context(), token)); caller.ID != "key_a" || caller.Balance != 880 {
		t.Errorf("got caller %+v, expected key_a with a balance of 880", caller)
	}
}
