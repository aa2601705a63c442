package db

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestMigrationsRunOnceAndAtomically(t *testing.T) {
	d, err := Open(t.Context(), filepath.Join(t.TempDir(), "llamada.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	files := fstest.MapFS{"migrations/998.sql": {Data: []byte(`CREATE TABLE later (n BIGINT); INSERT INTO later VALUES (1)`)}}
	released, _ := os.ReadDir("migrations")
	for _, file := range released {
		files["migrations/"+file.Name()] = &fstest.MapFile{Data: []byte(`never run again`)}
	}
	for _, lastScript := range []string{`broken`, `INSERT INTO later VALUES (2)`, `INSERT INTO later VALUES (3)`} {
		files["migrations/999.sql"] = &fstest.MapFile{Data: []byte(lastScript)}
		if err := d.migrate(t.Context(), files); (err != nil) != (lastScript == `broken`) {
			t.Fatalf("%s: got error %v, expected one only for the broken script", lastScript, err)
		}
	}
	var sum int
	if err := d.LookupRow(t.Context(), `SELECT SUM(n) FROM later`, nil, &sum); err != nil || sum != 3 {
		t.Errorf("got sum %d and error %v, expected 3", sum, err)
	}
}
