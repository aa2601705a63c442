package ledger

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
)

func TestRecordIsRetainedForThirtyDays(t *testing.T) {
	f := newFixture(t)
	key, erase := f.createFundedKey(100), f.NewEraser()
	f.requireNoError(f.Settle(t.Context(), f.NewRequest(key), "m",
		llamada.Usage{Input: 1, CachedInput: 2, Reasoning: 3, Output: 4, Cost: 5}))
	f.advanceClock(RecordRetention - time.Second)
	f.requireNoError(erase(t.Context()))
	records, err := f.ListRecords(t.Context(), key.Account, "", 10)
	f.requireNoError(err)
	if len(records) != 1 || records[0].Counts != (Counts{1, 2, 7, 5}) || records[0].At.Format(time.DateTime) != "2027-01-01 23:00:00" {
		t.Fatalf("got %+v, expected one record with counts {1 2 7 5} at 2027-01-01 23:00:00", records)
	}
	f.advanceClock(time.Second)
	if records, _ := f.ListRecords(t.Context(), key.Account, "", 10); len(records) != 0 {
		t.Errorf("got expired records %+v, expected none", records)
	}
	if f.requireNoError(erase(t.Context())); f.requireCleanAudit().RecordCount != 0 {
		t.Error("got a record after erasure, expected none")
	}
	f.expectBalance(key.Account, 95, 0)
}

// B-tree pages are split and merged as records are inserted and deleted, which may leave stale copies.
func TestErasureScrubsFilesAndPreservesReport(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(5, 6))
	var keys []account.Key
	for range 20 {
		keys = append(keys, f.createFundedKey(1e9))
	}
	const requestsPerRound = 600
	var rounds [][]Request
	erase := f.NewEraser()
	for round := range 9 {
		var requests []Request
		for range requestsPerRound {
			f.advanceClock(time.Duration(random.IntN(9)) * time.Second)
			requests = append(requests, f.NewRequest(keys[random.IntN(1+random.IntN(len(keys)))]))
		}
		runConcurrently(requestsPerRound, func(i int) bool {
			_, err := f.Hold(t.Context(), requests[i], 9, 9)
			if err != nil || f.Settle(t.Context(), requests[i], fmt.Sprint("model", i%3),
				llamada.Usage{Input: i, CachedInput: 2, Output: 3, Cost: 9}) != nil {
				t.Errorf("request %d failed, expected success (hold error: %v)", i, err)
			}
			return true
		})
		rounds = append(rounds, requests)
		f.advanceClock(RecordRetention / 4)
		before, err := f.Report(t.Context(), 1000)
		f.requireNoError(err)
		f.requireNoError(erase(t.Context()))
		after, _ := f.Report(t.Context(), 1000)
		if !reflect.DeepEqual(before, after) || int(after.Revenue) != len(rounds)*requestsPerRound*9 {
			t.Fatalf("got report %+v, expected %+v", after, before)
		}
		erasedRoundCount := max(0, round-2)
		if recordCount := f.requireCleanAudit().RecordCount; int(recordCount) != (len(rounds)-erasedRoundCount)*requestsPerRound {
			t.Fatalf("round %d: got %d records, expected %d", round, recordCount, (len(rounds)-erasedRoundCount)*requestsPerRound)
		}
		if db.IsURL(f.DB.Name) {
			continue // the test cannot read PostgreSQL's files
		}
		var state string
		if f.requireNoError(f.DB.LookupRow(t.Context(), `PRAGMA integrity_check`, nil, &state)); state != "ok" {
			t.Fatal(state)
		}
		files := f.findRecordIDsInFiles()
		for i, requests := range rounds {
			for _, r := range requests {
				if found := files[r.ID]; found != (i >= erasedRoundCount) {
					t.Fatalf("round %d: a record of round %d is in the files: got %t, expected %t", round, i, found, !found)
				}
			}
		}
	}
}

// findRecordIDsInFiles returns every byte sequence in the database's files that may be a record id.
func (f *fixture) findRecordIDsInFiles() map[string]bool {
	paths, _ := filepath.Glob(f.DB.Name + "*")
	found, size := map[string]bool{}, len(f.NewRequest(account.Key{}).ID)
	for _, path := range paths {
		// Closing a file drops this process's locks on it, which is harmless while nothing else runs.
		data, err := os.ReadFile(path)
		f.requireNoError(err)
		for i := range len(data) - size {
			if bytes.HasPrefix(data[i:], []byte("06")) {
				found[string(data[i:i+size])] = true
			}
		}
	}
	return found
}
