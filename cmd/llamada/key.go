package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
)

func newKeyCommand() *cobra.Command {
	return newGroupCommand("key", "Create, list and revoke an account's keys",
		withExamples(newCreateKeyCommand(), "key create --config llamada.toml ACCOUNT --cap 5 --requests-per-minute 60"),
		withExamples(newDatabaseCommand("list ACCOUNT", "List an account's keys", listKeys), "key list --config llamada.toml ACCOUNT"),
		withExamples(newDatabaseCommand("revoke ACCOUNT KEY_ID", "Revoke a key", revokeKey),
			"key revoke --config llamada.toml ACCOUNT KEY_ID"),
	)
}

func revokeKey(s *databaseSession, args []string) error {
	if err := s.accounts.Revoke(s.ctx, args[0], args[1], true); err != nil {
		return err
	}
	return listKeys(s, args)
}

func newCreateKeyCommand() *cobra.Command {
	var dollars string
	var perMinute int
	cmd := newDatabaseCommand("create ACCOUNT", "Add a key to an account", func(s *databaseSession, args []string) error {
		var limits account.Limits
		if s.cmd.Flags().Changed("cap") {
			amount, err := money.Parse(dollars)
			if err != nil {
				return err
			}
			limits.Cap = &amount
		}
		if s.cmd.Flags().Changed("requests-per-minute") {
			limits.PerMinute = &perMinute
		}
		key, err := s.accounts.AddKey(s.ctx, args[0], limits)
		if err != nil {
			return err
		}
		return s.printResult(key, func(writeRow rowWriter) {
			writeRow("Id", key.ID)
			writeRow("Key", key.Secret+keyStorageWarning)
		})
	})
	cmd.Flags().StringVar(&dollars, "cap", "", "let it spend at most this many US `dollars` in all")
	cmd.Flags().IntVar(&perMinute, "requests-per-minute", 0, "let it make at most this `number` of requests a minute")
	return cmd
}

func listKeys(s *databaseSession, args []string) error {
	if _, err := s.accounts.Get(s.ctx, args[0]); err != nil {
		return err
	}
	keys, err := s.accounts.ListKeys(s.ctx, args[0])
	if err != nil {
		return err
	}
	return s.printResult(keys, func(writeRow rowWriter) {
		writeRow("KEY", "CREATED", "CAP", "SPENT", "PER MINUTE")
		for _, key := range keys {
			writeRow(key.ID, key.Created.Format(time.DateOnly),
				formatOptional(key.Cap), formatOptional(key.Spent), formatOptional(key.PerMinute))
		}
	})
}

func formatOptional[T any](value *T) any {
	if value == nil {
		return "-"
	}
	return *value
}
