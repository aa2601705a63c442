package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/client"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/textfile"
	"github.com/llamada/llamada/internal/cli/terminal"
)

type runFlags struct {
	client           client.Client
	agent            agent.Agent
	options          mcptool.Options
	mcpPath, logPath string
	asJSON           bool
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Let a model use the tools of MCP servers, asking before each call",
		Long: "Answers one prompt or, on a terminal and without one, holds a conversation. The prompt may come on standard input.\n" +
			"The answer goes to standard output, and calls and results to standard error. The key comes from LLAMADA_API_KEY.",
		Example: "  llamada run --mcp mcp.json --allow 'files__read_*' \"What does notes.txt say?\"",
		RunE: func(cmd *cobra.Command, args []string) error {
			// The MCP servers are not in the terminal's session, so they get no SIGHUP when it closes.
			if !signal.Ignored(syscall.SIGHUP) {
				ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
				defer stop()
				cmd.SetContext(ctx)
			}
			if err := f.run(cmd, strings.Join(args, " ")); err != nil {
				return errors.New(terminal.EscapeControls(f.describeError(err)))
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.client.BaseURL, "url", "http://127.0.0.1:8080/v1", "the `base` URL of a Chat Completions endpoint")
	flags.StringVar(&f.client.Model, "model", "", "the model's `name`, unless llamada serves only one")
	flags.StringVar(&f.mcpPath, "mcp", "", "take tools from the MCP servers in this JSON `file`")
	flags.StringArrayVar(&f.options.Allow, "allow", nil,
		"run the tools whose whole names match this `glob` without asking; may be repeated")
	flags.IntVar(&f.agent.MaxSteps, "max-steps", agent.DefaultMaxSteps, "the maximum number of model turns for one prompt")
	flags.IntVar(&f.agent.Budget.Tokens, "max-tokens", 0, "the maximum number of input and output tokens for one prompt")
	flags.IntVar(&f.agent.MaxResultBytes, "max-result", agent.DefaultMaxResultBytes, "truncate results to this many `bytes`")
	flags.DurationVar(&f.agent.Timeout, "timeout", agent.DefaultTimeout, "the timeout of each tool call")
	flags.IntVar(&f.options.DeferAbove, "search-above", 128, "with more than this `number` of tools, the model searches for them")
	flags.StringVar(&f.agent.Instructions, "system", "", "instructions for the model")
	flags.StringVar(&f.logPath, "log", "", "add a line of JSON to this `file` before and after each call")
	flags.BoolVar(&f.asJSON, "json", false, "print the answer, the messages and the usage as JSON, and stream nothing")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, prompt string) error {
	if a := f.agent; min(a.MaxSteps, a.MaxResultBytes, f.options.DeferAbove) < 1 || a.Timeout <= 0 || a.Budget.Tokens < 0 {
		return errors.New("--max-steps and the other limits must be above 0")
	}
	display := &terminal.Terminal{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
	if f.asJSON {
		display.Stdout = io.Discard
	}
	stdin, isFile := cmd.InOrStdin().(*os.File)
	if isFile && term.IsTerminal(int(stdin.Fd())) {
		display.Input, display.Console = bufio.NewReader(stdin), stdin
	} else if prompt == "" {
		text, err := io.ReadAll(cmd.InOrStdin())
		if err == nil {
			text, err = textfile.Decode(text)
		}
		prompt = strings.TrimSpace(string(text))
		if err != nil || prompt == "" {
			return errors.Join(err, errors.New("give a prompt, as an argument or on standard input"))
		}
	}
	if f.logPath != "" {
		file, err := os.OpenFile(f.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		f.agent.Log = agent.JSONLog(file)
	}
	if f.mcpPath != "" {
		toolset, err := f.connectMCPServers(cmd.Context(), display)
		if err != nil {
			return err
		}
		defer toolset.Close()
		f.agent.Toolsets = []agent.Toolset{toolset}
	}
	f.client.Key = os.Getenv("LLAMADA_API_KEY")
	f.agent.Model, f.agent.Watch, f.agent.Approve = &f.client, display.Watch, display.Approve
	f.agent.MaxParallel = 1 // a model that writes a file and reads it in one turn expects that order

	if prompt == "" {
		return f.runConversation(cmd, display)
	}
	_, err := f.runAgent(cmd, display, []llamada.Message{agent.User(prompt)})
	return err
}

func (f *runFlags) connectMCPServers(ctx context.Context, display *terminal.Terminal) (*mcptool.Set, error) {
	servers, err := mcptool.ReadFile(f.mcpPath)
	if err != nil {
		return nil, err
	}
	// Servers connect concurrently, so these notices bypass display.
	printNotice := func(text string) { _, _ = fmt.Fprintln(display.Stderr, terminal.EscapeControls(text)) }
	f.options.Warn = func(err error) { printNotice("Warning: " + err.Error()) }
	if display.Input != nil {
		f.options.SignIn = func(_ context.Context, server, address string) error {
			printNotice(fmt.Sprintf("To sign in to %q, open this address in a browser on this machine:\n%s", server, address))
			return nil
		}
	}
	return mcptool.Connect(ctx, f.options, servers...)
}

func (f *runFlags) runConversation(cmd *cobra.Command, display *terminal.Terminal) error {
	display.PrintNote("Type a message. Ctrl-D ends the conversation.")
	var history []llamada.Message
	for {
		prompt, err := display.ReadMessage(cmd.Context())
		if errors.Is(err, io.EOF) {
			return display.Flush()
		} else if err != nil {
			return err
		} else if prompt == "" {
			continue
		}
		messages, err := f.runAgent(cmd, display, append(history, agent.User(prompt)))
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		} else if err != nil {
			display.PrintNote("llamada: %s", f.describeError(err))
		}
		if len(messages) > len(history)+1 { // a prompt that got no reply is dropped from the history
			history = messages
		}
	}
}

func (f *runFlags) runAgent(cmd *cobra.Command, display *terminal.Terminal, messages []llamada.Message) ([]llamada.Message, error) {
	outcome, err := f.agent.Run(cmd.Context(), messages...)
	err = errors.Join(err, display.Flush())
	if f.asJSON {
		usage := outcome.Usage
		report := jsonvalue.Marshal(map[string]any{
			"answer": outcome.Text, "finished": err == nil, "messages": outcome.Messages,
			"usage": map[string]int{
				"input": usage.Input, "cached_input": usage.CachedInput, "reasoning": usage.Reasoning, "output": usage.Output,
			},
		})
		_, writeError := fmt.Fprintln(cmd.OutOrStdout(), terminal.EscapeControls(string(report))) // its escapes are valid JSON
		err = errors.Join(err, writeError)
	}
	return outcome.Messages, err
}

func (f *runFlags) describeError(err error) string {
	apiError, isAPIError := errors.AsType[*llamada.Error](err)
	urlError, isURLError := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return "interrupted"
	case errors.Is(err, agent.ErrSteps):
		return fmt.Sprintf("the model had not answered at the step limit of %d; raise --max-steps", f.agent.MaxSteps)
	case isAPIError && apiError.Field == "model":
		return err.Error() + "; choose one with --model"
	case isURLError && strings.HasPrefix(urlError.URL, f.client.BaseURL):
		return err.Error() + `; start "llamada serve", or name an endpoint with --url`
	}
	return err.Error()
}
