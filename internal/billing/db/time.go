package db

import (
	"fmt"
	"time"
)

// A Time is stored as Unix seconds, and read in UTC.
type Time struct{ time.Time }

// Scan implements [database/sql.Scanner].
func (t *Time) Scan(value any) error {
	seconds, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time column has type %T, and must be int64", value)
	}
	t.Time = time.Unix(seconds, 0).UTC()
	return nil
}
