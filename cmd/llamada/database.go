package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/serve"
	"github.com/llamada/llamada/internal/serve/config"
)

// databaseSession is the state of one command that operates on the billing database.
type databaseSession struct {
	cmd      *cobra.Command
	ctx      context.Context
	settings *config.Config
	database *db.DB
	accounts account.Store
	ledger   ledger.Ledger
	asJSON   bool
}

// newDatabaseCommand returns a command that opens the database and calls run.
// It requires one argument for each word of use after the first.
func newDatabaseCommand(use, summary string, run func(s *databaseSession, args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: summary, Args: requireArgCount(strings.Count(use, " "))}
	configPath := cmd.Flags().String("config", "", "the server's config `file`, which selects the database")
	dataDirectory := cmd.Flags().String("data", "", "the server's data `directory`, if it is not the config's (default ~/.llamada)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		s := &databaseSession{cmd: cmd, ctx: cmd.Context(), settings: &config.Config{}, asJSON: *asJSON}
		if *configPath != "" {
			s.settings, err = config.Load(*configPath)
			if err != nil {
				return err
			} else if s.settings.Billing == nil {
				return fmt.Errorf("%s has no [billing] table; add one to turn accounts on", *configPath)
			}
		}
		s.settings.Data = cmp.Or(*dataDirectory, s.settings.Data)
		s.database, err = serve.OpenDatabase(s.ctx, s.settings, cmd.Annotations[canCreateDatabaseAnnotation] != "")
		if err != nil {
			return err
		}
		defer s.database.Close()
		if *configPath == "" && *dataDirectory == "" {
			cmd.PrintErrf("With no --config, the database is %s.\n", s.database.Name)
		}
		s.accounts, s.ledger = account.Store{DB: s.database}, ledger.Ledger{DB: s.database, Now: time.Now}
		return run(s, args)
	}
	return cmd
}

const canCreateDatabaseAnnotation = "canCreateDatabase"

// allowCreateDatabase lets cmd create a missing SQLite database. Other commands must not, or a mistyped
// directory would pass an audit and give an empty backup.
func allowCreateDatabase(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{canCreateDatabaseAnnotation: "yes"}
	return cmd
}

// newGroupCommand returns a command that only holds subcommands.
func newGroupCommand(use, summary string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: summary, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(commands...)
	return cmd
}

// A rowWriter prints cells in aligned columns. A call without cells ends a table.
type rowWriter func(cells ...any)

// printResult prints value as JSON if --json is set, and otherwise calls writeTable.
func (s *databaseSession) printResult(value any, writeTable func(rowWriter)) error {
	if s.asJSON {
		return printJSON(s.cmd, value)
	}
	table := tabwriter.NewWriter(s.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	writeTable(func(cells ...any) {
		_, _ = fmt.Fprintf(table, strings.TrimSuffix(strings.Repeat("%v\t", len(cells)), "\t")+"\n", cells...) // Flush reports errors
	})
	return table.Flush()
}
