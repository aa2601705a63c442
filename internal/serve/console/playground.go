package console

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"net/http"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/check"
)

const (
	maxToolsBytes = 256 << 10
	lintTimeout   = 5 * time.Second // needed because deferred and invalid schemas count toward no request's compile budget
)

// forwardChat passes the request to the API as the session's caller.
func forwardChat(p *pageRequest) error {
	p.ServeChat(p.w, p.r, p.Caller)
	return nil
}

// A chatFunction is a function tool's definition in the Chat Completions format.
type chatFunction struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	Parameters  jsontext.Value `json:"parameters,omitempty"`
}

// lintTools lints tools in any vendor's format, and responds with the findings and the valid tools in the Chat format.
func (c *console) lintTools(p *pageRequest) error {
	var accountID string
	if p.Caller != nil {
		// Linting is free but uses CPU, so it counts toward the account's limit on unpaid requests, and not toward the key's rate limit.
		caller := *p.Caller
		caller.PerMinute = nil
		if err := p.Billing.Admit(caller); err != nil {
			return err
		}
		p.Billing.CountUnpaid(caller)
		accountID = caller.Account
	}
	definitions, err := check.Read(http.MaxBytesReader(p.w, p.r.Body, maxToolsBytes))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return &llamada.Error{Kind: llamada.KindTooLarge, Message: "The tools exceed the playground's limit of 256 KiB."}
	} else if err != nil {
		return &llamada.Error{Kind: llamada.KindInvalid, Message: err.Error()}
	}
	release, err := c.lintQueue.acquire(p.r.Context(), accountID)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(p.r.Context(), lintTimeout)
	defer cancel()
	report, validTools := check.Lint(ctx, definitions)
	release() // before the write, so that a slow client does not block the queue
	chatTools := []api.Object{}
	for _, tool := range validTools {
		function := chatFunction{tool.Name, tool.Description, tool.Parameters}
		chatTools = append(chatTools, api.Object{"type": "function", "function": function})
	}
	// The tools are sent as a string, because JSON.parse would reorder numeric keys and round long numbers.
	api.WriteJSON(p.w, http.StatusOK, api.Object{"report": report, "tools": string(jsonvalue.Marshal(chatTools))})
	return nil
}
