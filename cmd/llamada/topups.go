package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/billing/topup"
)

func newTopUpCommand() *cobra.Command {
	status := newDatabaseCommand("status",
		"Check each method's node and rate, and show its wallet's first address; exit 1 on an error", showTopUpStatus)
	addresses := newDatabaseCommand("addresses",
		"List the funded addresses with their indexes, to sweep them offline", listFundedAddresses)
	return newGroupCommand("topup", "Check payment methods, list funded addresses, and rescan a chain",
		withExamples(allowCreateDatabase(status), "topup status --config llamada.toml"),
		withExamples(addresses, "topup addresses --config llamada.toml"),
		newRescanCommand(), newSkipCommand())
}

func (s *databaseSession) newTopUpService() (*topup.Service, error) {
	if !s.settings.TopUp.IsEnabled() {
		return nil, errors.New("give a --config that has [topup.bitcoin], [topup.monero] or [topup.evm]")
	}
	return topup.New(s.settings.TopUp, s.ledger, os.Getenv, slog.New(slog.DiscardHandler))
}

func showTopUpStatus(s *databaseSession, _ []string) error {
	service, err := s.newTopUpService()
	if err != nil {
		return err
	}
	methods, err := service.Status(s.ctx)
	if err != nil {
		return err
	}
	debts, err := s.ledger.ListDebts(s.ctx)
	if err != nil {
		return err
	}
	err = s.printResult(map[string]any{"methods": methods, "debts": debts}, func(writeRow rowWriter) {
		for _, method := range methods {
			writeRow("Method", method.Method)
			writeRow("First address", method.FirstAddress)
			writeRow("Node's block", method.Tip)
			writeRow("Scanned up to", method.ScannedHeight)
			writeRow("USD for 1 coin", cmp.Or(method.Rate, "unknown"))
			writeRow("State", cmp.Or(method.Error, "ready"))
			writeRow()
		}
		for _, debt := range debts {
			writeRow(debt.Account + " owes " + debt.Amount.FormatShort() + " USD for a reversed payment.")
		}
		writeRow("Accept no payment until your own wallet shows the same first address.")
	})
	if err == nil && slices.ContainsFunc(methods, func(method topup.Status) bool { return method.Error != "" }) {
		return errors.New("not every method is ready")
	}
	return err
}

func listFundedAddresses(s *databaseSession, _ []string) error {
	wallets, err := topup.ListWallets(s.ctx, s.database)
	if err != nil {
		return err
	}
	return s.printResult(wallets, func(writeRow rowWriter) {
		for _, wallet := range wallets {
			writeRow("Wallet", wallet.Family+" "+wallet.FirstAddress)
			writeRow("Highest index", wallet.HighestIndex)
			writeRow("Widest gap", wallet.MaxGap)
			writeRow()
			writeRow("PATH", "METHOD", "RECEIVED", "ADDRESS")
			for _, address := range wallet.Funded {
				writeRow(address.Path, address.Method, address.Coins, address.Address)
			}
			writeRow()
		}
		if len(wallets) == 0 {
			writeRow("No address has been issued.")
		}
	})
}

func newRescanCommand() *cobra.Command {
	var startBlock uint32
	const summary = "Scan a method's chain again; nothing is credited twice"
	cmd := newDatabaseCommand("rescan METHOD", summary, func(s *databaseSession, args []string) error {
		service, err := s.newTopUpService()
		if err != nil {
			return err
		}
		if err := service.Rescan(s.ctx, args[0], int64(startBlock)); err != nil {
			return err
		}
		return s.printResult(map[string]string{"rescanned": args[0]}, func(writeRow rowWriter) {
			writeRow("Done. The server credits any payment that had been missed.")
		})
	})
	cmd.Flags().Uint32Var(&startBlock, "from", 0, "start at this `block` (default: where watching began)")
	return withExamples(cmd, "topup rescan btc --config llamada.toml --from 930000")
}

func newSkipCommand() *cobra.Command {
	const summary = "After a restore, skip COUNT addresses of each wallet, and accept top-ups again"
	cmd := newDatabaseCommand("skip COUNT", summary, func(s *databaseSession, args []string) error {
		addressCount, err := strconv.ParseUint(args[0], 10, 16)
		if err != nil {
			return fmt.Errorf("COUNT is %q, and must be an integer from 0 to 65535; for more, switch to a new wallet", args[0])
		}
		service, err := s.newTopUpService()
		if err != nil {
			return err
		}
		if err := service.SkipAddresses(s.ctx, int64(addressCount)); err != nil {
			return err
		}
		return s.printResult(map[string]uint64{"skipped": addressCount}, func(writeRow rowWriter) {
			writeRow("Done. Credit payments to the skipped addresses manually.")
		})
	})
	cmd.Long = cmd.Short + `.

A restored database has no record of the addresses that were issued after its backup, so it
issues no new one until this has run. COUNT must be at least the number that any wallet has
issued or skipped since. It may be 0 if the database was only moved, or all wallets are new.`
	return withExamples(cmd, "topup skip --config llamada.toml 500")
}
