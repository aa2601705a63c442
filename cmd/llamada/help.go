package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// withExamples sets the examples in cmd's help. Each of lines omits the program's name.
func withExamples(cmd *cobra.Command, lines ...string) *cobra.Command {
	cmd.Example = "  llamada " + strings.Join(lines, "\n  llamada ")
	return cmd
}

// addHelpDefaults derives from the usage strings, for cmd and its subcommands, the examples of each group
// and the shell completion of arguments and flags.
func addHelpDefaults(cmd *cobra.Command) {
	var firstExamples []string
	for _, child := range cmd.Commands() {
		addHelpDefaults(child)
		firstExample, _, _ := strings.Cut(child.Example, "\n")
		firstExamples = append(firstExamples, firstExample)
	}
	if cmd.Example == "" {
		cmd.Example = strings.Join(firstExamples, "\n")
	}
	switch {
	case strings.Contains(cmd.Use, "SOURCE"):
		cmd.ValidArgsFunction = completeSource
	case !strings.Contains(cmd.Use, "FILE"):
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, selectCompletion(flag)) // fails only if the flag already has a completion function
	})
}

// selectCompletion chooses a completion function by the value's name in the flag's usage string.
func selectCompletion(flag *pflag.Flag) cobra.CompletionFunc {
	switch valueName, _ := pflag.UnquoteUsage(flag); {
	case flag.Name == "config":
		return cobra.FixedCompletions([]string{"toml"}, cobra.ShellCompDirectiveFilterFileExt)
	case flag.Name == "tool-choice":
		return cobra.FixedCompletions([]string{"auto", "required"}, cobra.ShellCompDirectiveNoFileComp)
	case valueName == "file":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case valueName == "directory":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case valueName == "source":
		return completeSource
	}
	return cobra.NoFileCompletions
}

// completeSource completes the names of the config's models, or the default model. If none matches, the shell completes file names.
func completeSource(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	configPath, _ := cmd.Flags().GetString("config") // pull has no --config
	if settings, err := (&modelFlags{configPath: configPath}).loadConfig(); err == nil {
		for _, model := range settings.Models {
			if strings.HasPrefix(model.Name, prefix) {
				names = append(names, model.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveDefault
}
