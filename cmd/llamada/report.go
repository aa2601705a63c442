package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/billing/ledger"
)

func newReportCommand() *cobra.Command {
	var dayCount uint16
	const summary = "Show revenue and tokens by day and model, deposits, and account balances"
	cmd := newDatabaseCommand("report", summary, func(s *databaseSession, _ []string) error {
		report, err := s.ledger.Report(s.ctx, int(dayCount))
		if err != nil {
			return err
		}
		return s.printResult(report, func(writeRow rowWriter) {
			writeRow("DAY (UTC)", "MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT", "REVENUE")
			var total ledger.DailyUsage
			for _, day := range report.Days {
				writeRow(day.Date, day.Model, day.CallCount, day.Input, day.CachedInput, day.Output, day.Cost)
				total.CallCount += day.CallCount
				total.Add(day.Counts)
			}
			writeRow(fmt.Sprintf("Last %d days", dayCount), "", total.CallCount, total.Input, total.CachedInput, total.Output, total.Cost)
			writeRow()
			writeRow("DAY (UTC)", "SOURCE", "DEPOSITED")
			for _, deposit := range report.Deposits {
				writeRow(deposit.Date, deposit.Source, deposit.Amount)
			}
			writeRow()
			writeTotals(writeRow, report.Totals)
		})
	})
	cmd.Flags().Uint16Var(&dayCount, "days", 30, "list this `number` of days, up to today")
	return withExamples(cmd, "report --config llamada.toml --days 7")
}

func writeTotals(writeRow rowWriter, totals ledger.Totals) {
	writeRow("Accounts", totals.AccountCount)
	writeRow("Total deposits", totals.Deposited.String()+" USD")
	writeRow("Total revenue", totals.Revenue.String()+" USD")
	writeRow("Owed to accounts", totals.Owed.String()+" USD")
}

func newAuditCommand() *cobra.Command {
	cmd := newDatabaseCommand("audit", "Check that the ledger balances; exit 1 if it does not", func(s *databaseSession, _ []string) error {
		audit, err := s.ledger.Audit(s.ctx)
		if err != nil {
			return err
		}
		err = s.printResult(audit, func(writeRow rowWriter) {
			writeRow("Database", s.database.Name)
			writeTotals(writeRow, audit.Totals)
			writeRow("Usage records", audit.RecordCount)
			writeRow("Held", fmt.Sprintf("%v USD in %d holds", audit.Held, audit.HoldCount))
			if audit.ExpiredHoldCount > 0 {
				writeRow("Expired holds", fmt.Sprintf("%d, which the next server to run releases", audit.ExpiredHoldCount))
			}
			writeRow()
			for _, violation := range audit.Violations {
				writeRow("Violation: " + violation)
			}
			if len(audit.Violations) == 0 {
				writeRow("The ledger balances.")
			}
		})
		if err == nil && len(audit.Violations) > 0 {
			return errors.New("the ledger does not balance; stop the servers, and compare with the last backup")
		}
		return err
	})
	return withExamples(cmd, "audit --config llamada.toml")
}

func newBackupCommand() *cobra.Command {
	const summary = "Copy the SQLite database to a new file, also while the server runs"
	cmd := newDatabaseCommand("backup FILE", summary, func(s *databaseSession, args []string) error {
		if err := s.database.Backup(s.ctx, args[0]); err != nil {
			return err
		}
		return s.printResult(map[string]string{"backup": args[0]}, func(writeRow rowWriter) { writeRow(args[0]) })
	})
	return withExamples(cmd, "backup --config llamada.toml backup.db")
}
