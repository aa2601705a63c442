// Package dbtest creates empty databases for tests: SQLite, or PostgreSQL if the environment names a server. The same tests run
// on both.
package dbtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/llamada/llamada/internal/billing/db"
)

// PostgresEnv is the environment variable with the URL of a PostgreSQL server for tests.
const PostgresEnv = "LLAMADA_TEST_POSTGRES"

// CreateSource returns the path or URL of a new, empty database.
func CreateSource(t testing.TB) string {
	t.Helper()
	if server := os.Getenv(PostgresEnv); server != "" {
		return CreatePostgresDatabase(t, server)
	}
	return filepath.Join(t.TempDir(), "llamada.db")
}

// CreatePostgresDatabase creates a database on a PostgreSQL server, and returns its URL.
func CreatePostgresDatabase(t testing.TB, server string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), server)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(context.Background())
	address, _ := url.Parse(server) // pgx.Connect has validated it
	address.Path = "/test_" + strings.ToLower(rand.Text())
	if _, err := conn.Exec(t.Context(), "CREATE DATABASE "+address.Path[1:]); err != nil {
		t.Fatal(err)
	}
	return address.String()
}

// Open opens the database at source, and closes it when the test ends.
func Open(t testing.TB, source string) *db.DB {
	t.Helper()
	d, err := db.Open(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}
