package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// An action is an operation on a decoded request: generating a reply, or counting tokens. The caller is nil without billing.
type action func(context.Context, *gateway.Gateway, *account.Caller, *llamada.Request) llamada.Stream

func (s *Server) streamReply(
	ctx context.Context, models *gateway.Gateway, caller *account.Caller, request *llamada.Request,
) llamada.Stream {
	model, err := models.FindModel(request.Model)
	if err != nil {
		s.recordUnpaid(caller)
		return llamada.Fail(err)
	}
	var chargedModel llamada.Model = models
	if caller != nil {
		chargedModel = s.Billing.NewChargedModel(*caller, model.Name, models)
	}
	isDisconnected := func() bool { return errors.Is(context.Cause(ctx), context.Canceled) }
	return s.Metrics.InstrumentStream(model.Name, chargedModel.Stream(ctx, request), isDisconnected)
}

func (s *Server) recordUnpaid(caller *account.Caller) {
	if caller != nil {
		s.Billing.CountUnpaid(*caller)
	}
}

// countTokens is free, but it tokenizes a whole prompt and may connect to MCP servers, and anyone can create an account.
// So accounts without funds run one at a time, and are rate limited.
func (s *Server) countTokens(
	ctx context.Context, models *gateway.Gateway, caller *account.Caller, request *llamada.Request,
) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		if caller != nil && caller.Balance == 0 {
			select {
			case s.unfundedCountSemaphore <- struct{}{}:
				defer func() { <-s.unfundedCountSemaphore }()
			case <-ctx.Done():
				yield(llamada.Event{}, context.Cause(ctx))
				return
			}
		}
		for event, err := range models.CountTokens(ctx, request) {
			if caller != nil && (err != nil || event.Kind == llamada.EventFinish && (caller.Balance == 0 || usesRemoteMCP(request))) {
				s.Billing.CountUnpaid(*caller)
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

// usesRemoteMCP reports whether a request makes the server open outbound connections before any funds are held.
func usesRemoteMCP(request *llamada.Request) bool {
	return slices.ContainsFunc(request.Tools, func(tool llamada.Tool) bool { return tool.Server == llamada.RemoteMCP })
}

// newAPIHandler returns a handler that decodes a request in dialect's format, and encodes the stream of run.
func (s *Server) newAPIHandler(dialect api.Dialect, run action) handler {
	return func(w http.ResponseWriter, r *http.Request, models *gateway.Gateway) error {
		caller, err := s.authenticate(r)
		if err != nil {
			return err
		}
		reservation, err := s.admitRequest(caller, r.Body)
		if err != nil {
			return s.drainAndReject(r, err)
		}
		defer reservation.release()
		request, encode, err := s.decodeRequest(reservation, r.ContentLength, dialect)
		if err != nil {
			s.recordUnpaid(caller)
			return s.drainAndReject(r, err)
		}
		if caller != nil {
			request.CacheScope, request.Account = caller.CacheScope(), caller.Account
		}
		if model, err := models.FindModel(request.Model); err == nil {
			request.Model = model.Name // a stream may start before the model does, and must not name an alias
		}
		defer getConnection(r).markActive()()
		id := w.Header().Get(requestIDHeader) // read now, because a timer goroutine writes to w during the stream
		return encode(w, func(yield func(llamada.Event, error) bool) {
			for event, err := range run(r.Context(), models, caller, request) {
				// A client error may quote the request, so it is not logged.
				clientError, isClientError := errors.AsType[*llamada.Error](err)
				if err != nil && !isClientError && r.Context().Err() == nil {
					s.log.Error("a request failed", "request", id, "cause", err)
				} else if isClientError && clientError.Kind == llamada.KindNoFunds && usesRemoteMCP(request) {
					s.recordUnpaid(caller)
				}
				if !yield(event, err) {
					return
				}
			}
		})
	}
}

func (s *Server) decodeRequest(body io.Reader, contentLength int64, dialect api.Dialect) (*llamada.Request, api.Encoder, error) {
	data, err := readLimitedBody(s.Limits.bodyLimit(), body, contentLength)
	if err != nil {
		return nil, nil, err
	}
	return dialect.Decode(data)
}

// drainAndReject discards the rest of the body and returns err. Otherwise the client might see only a connection reset.
// The body of a request with "Expect: 100-continue" is not requested.
func (s *Server) drainAndReject(r *http.Request, err error) error {
	if r.Header.Get("Expect") == "" {
		_, _ = io.CopyN(io.Discard, r.Body, 2*int64(s.Limits.bodyLimit()))
	}
	return err
}
