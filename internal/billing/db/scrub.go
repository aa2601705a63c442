package db

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// pagesPerTransaction keeps each transaction short, since it blocks requests.
const pagesPerTransaction = 128

// maxScrubPages is 128 GiB. Free-list and overflow pages begin with a page number, and below this limit its first byte is never
// a b-tree page type.
const maxScrubPages = 2 << 24

// scrubSQLite complements secure_delete, which zeroes a deleted row in place, but neither the WAL nor the stale copies left when
// rows move between pages. VACUUM would remove them, but would block all requests while it rewrote the file.
func scrubSQLite(ctx context.Context, d *DB, _ string) error {
	// The first page holds only the schema.
	for firstPage, pageCount := 2, 2; firstPage <= pageCount; firstPage += pagesPerTransaction {
		err := d.Write(ctx, "", func(tx *Tx) error {
			err := tx.QueryRow("SELECT page_count FROM pragma_page_count", nil, &pageCount)
			if pageCount >= maxScrubPages {
				return fmt.Errorf("the file has %d pages, and must have fewer than %d to be scrubbed; use PostgreSQL", pageCount,
					maxScrubPages)
			}
			for pageNumber := firstPage; err == nil && pageNumber < firstPage+pagesPerTransaction && pageNumber <= pageCount; pageNumber++ {
				err = scrubPage(tx, pageNumber)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return truncateWAL(ctx, d)
}

func scrubPage(tx *Tx, pageNumber int) error {
	var page []byte
	if err := tx.QueryRow("SELECT data FROM sqlite_dbpage WHERE pgno = $1", Args(pageNumber), &page); err != nil {
		return err
	}
	gap := findUnallocatedRegion(page)
	if !slices.ContainsFunc(gap, func(b byte) bool { return b != 0 }) {
		return nil
	}
	clear(gap)
	_, err := tx.Exec("UPDATE sqlite_dbpage SET data = $2 WHERE pgno = $1", pageNumber, page)
	return err
}

// findUnallocatedRegion returns the bytes of a b-tree page between its cell pointer array and its cells, as specified in
// https://www.sqlite.org/fileformat.html. It returns nil for other page types.
func findUnallocatedRegion(page []byte) []byte {
	var headerSize int
	switch page[0] {
	case 2, 5: // interior
		headerSize = 12
	case 10, 13: // leaf
		headerSize = 8
	default:
		return nil
	}
	start, end := headerSize+2*int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
	if start > end || end > len(page) {
		return nil
	}
	return page[start:end]
}

func truncateWAL(ctx context.Context, d *DB) error {
	tx, err := acquireConnection(ctx, d.writers)
	if err != nil {
		return err
	}
	defer tx.close(true)
	// The checkpoint blocks writers, so it times out quickly behind a long read, and the caller retries later.
	if _, err := tx.Exec("PRAGMA busy_timeout(500)"); err != nil {
		return err
	}
	d.checkpointMu.Lock() // otherwise this process's writes could starve the checkpoint
	defer d.checkpointMu.Unlock()
	var busy, frameCount, checkpointedCount int
	if err := tx.QueryRow("PRAGMA wal_checkpoint(TRUNCATE)", nil, &busy, &frameCount, &checkpointedCount); err != nil || busy == 0 {
		return err
	}
	return errors.New("the write-ahead log is in use, and will be truncated later")
}
