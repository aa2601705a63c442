package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
)

func newAccountCommand() *cobra.Command {
	return newGroupCommand("account", "Create, credit, list and suspend accounts, also while the server runs",
		withExamples(allowCreateDatabase(newCreateAccountCommand()), "account create --config llamada.toml --credit 5"),
		newCreditCommand("credit", "Add US dollars to an account", 1),
		newCreditCommand("debit", "Deduct US dollars from an account, for a refund or a mistake", -1),
		withExamples(newDatabaseCommand("list", "List all accounts", listAccounts), "account list --config llamada.toml --json"),
		withExamples(newDatabaseCommand("show ACCOUNT", "Show one account", func(s *databaseSession, args []string) error {
			return s.showAccount(args[0])
		}), "account show --config llamada.toml ACCOUNT"),
		newSuspendCommand("suspend", "Reject an account's requests; it keeps its balance", true),
		newSuspendCommand("resume", "Accept a suspended account's requests again", false),
	)
}

// newOperatorCredit returns a credit whose id cannot collide with a payment's.
func newOperatorCredit(id, account string, amount money.Amount) ledger.Credit {
	return ledger.Credit{ID: "operator:" + cmp.Or(id, rand.Text()), Account: account, Source: "operator", Amount: amount}
}

func newCreateAccountCommand() *cobra.Command {
	var dollars string
	cmd := newDatabaseCommand("create", "Create an account, and print its key", func(s *databaseSession, _ []string) error {
		amount, err := money.Parse(dollars)
		if err != nil {
			return err
		}
		key, err := s.accounts.Create(s.ctx, func(tx *db.Tx, account string) (err error) {
			if amount > 0 {
				_, err = s.ledger.CreditInTx(tx, newOperatorCredit("", account, amount))
			}
			return err
		})
		if err != nil {
			return err
		}
		return s.printResult(map[string]string{"account": key.Account, "key": key.Secret}, func(writeRow rowWriter) {
			writeRow("Account", key.Account)
			writeRow("Balance", amount.FormatShort())
			writeRow("Key", key.Secret+keyStorageWarning)
		})
	})
	cmd.Flags().StringVar(&dollars, "credit", "0", "the initial balance in US `dollars`")
	return cmd
}

const keyStorageWarning = "\n\nSave the key now: only its hash is stored."

func newCreditCommand(name, summary string, sign money.Amount) *cobra.Command {
	var reference string
	cmd := newDatabaseCommand(name+" ACCOUNT USD", summary, func(s *databaseSession, args []string) error {
		amount, err := money.Parse(args[1])
		if err != nil {
			return err
		} else if amount == 0 {
			return fmt.Errorf("the amount is %s, and must be greater than zero", args[1])
		}
		credit := newOperatorCredit(reference, args[0], sign*amount)
		isNew, err := s.ledger.Credit(s.ctx, credit)
		if err == nil && !isNew {
			err = s.checkDuplicateCredit(reference, credit)
		}
		if err != nil {
			return err
		}
		return s.showAccount(args[0])
	})
	cmd.Flags().StringVar(&reference, "id", "", "a payment's `reference`, which counts once however often the command is run")
	return withExamples(cmd, "account "+name+" --config llamada.toml ACCOUNT 2.50 --id "+name+"-17")
}

// checkDuplicateCredit fails unless reference was first used with the same account and amount.
// Otherwise a script would assume that this credit was applied.
func (s *databaseSession) checkDuplicateCredit(reference string, credit ledger.Credit) error {
	original, err := s.ledger.GetCredit(s.ctx, credit.ID)
	if err != nil {
		return err
	}
	if original.Account != credit.Account || original.Amount != credit.Amount {
		return fmt.Errorf("the id %q was already used for %s USD to %s on %s, so nothing changed; use a new id",
			reference, original.Amount.FormatShort(), original.Account, original.At.Format(time.DateOnly))
	}
	s.cmd.PrintErrf("The id %q has been used before, so nothing changed.\n", reference)
	return nil
}

func newSuspendCommand(name, summary string, isSuspended bool) *cobra.Command {
	cmd := newDatabaseCommand(name+" ACCOUNT", summary, func(s *databaseSession, args []string) error {
		if err := s.accounts.Suspend(s.ctx, args[0], isSuspended); err != nil {
			return err
		}
		return s.showAccount(args[0])
	})
	return withExamples(cmd, "account "+name+" --config llamada.toml ACCOUNT")
}

func (s *databaseSession) showAccount(id string) error {
	record, err := s.accounts.Get(s.ctx, id)
	if err != nil {
		return err
	}
	return s.printResult(record, formatAccounts(record))
}

func listAccounts(s *databaseSession, _ []string) error {
	accounts, err := s.accounts.List(s.ctx)
	if err != nil {
		return err
	}
	return s.printResult(accounts, formatAccounts(accounts...))
}

func formatAccounts(accounts ...account.Account) func(rowWriter) {
	return func(writeRow rowWriter) {
		writeRow("ACCOUNT", "CREATED", "STATE", "BALANCE", "HELD")
		for _, record := range accounts {
			state := "active"
			if record.Suspended {
				state = "suspended"
			}
			writeRow(record.ID, record.Created.Format(time.DateOnly), state, record.Balance, record.Held)
		}
	}
}
