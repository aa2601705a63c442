package server

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/api/gemini"
	"github.com/llamada/llamada/internal/api/messages"
	"github.com/llamada/llamada/internal/api/responses"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// methodHandlers holds the handlers of one path, by HTTP method.
type methodHandlers map[string]handler

func (s *Server) addRoutes() {
	for _, prefix := range []string{"", "/api"} {
		s.addAPIRoute(prefix+"/v1/chat/completions", chat.Dialect{}, s.streamReply)
		s.addAPIRoute(prefix+"/v1/responses", responses.Dialect{Sealer: s.sealer, EnabledTools: s.isToolEnabled}, s.streamReply)
		s.addAPIRoute(prefix+"/v1/responses/input_tokens",
			responses.Dialect{Sealer: s.sealer, EnabledTools: s.isToolEnabled, IsTokenCount: true},
			s.countTokens)
		s.addAPIRoute(prefix+"/v1/messages", messages.Dialect{Sealer: s.sealer, EnabledTools: s.isToolEnabled}, s.streamReply)
		s.addAPIRoute(prefix+"/v1/messages/count_tokens",
			messages.Dialect{Sealer: s.sealer, EnabledTools: s.isToolEnabled, IsTokenCount: true},
			s.countTokens)
		s.routes.HandleFunc(prefix+"/v1/responses/{id...}", func(w http.ResponseWriter, r *http.Request) {
			writeError(w, r, &llamada.Error{Kind: llamada.KindNoRoute,
				Message: "This server stores no responses, and does not compact them."})
		})
		s.addAccountRoutes(prefix)
		s.addTopUpRoutes(prefix)
		for _, version := range []string{"/v1", "/v1beta"} {
			s.addRoute(prefix+version+"/models", methodHandlers{http.MethodGet: s.listModels})
			s.addRoute(prefix+version+"/models/{model...}", methodHandlers{http.MethodGet: s.listModels, http.MethodPost: s.handleGemini})
		}
	}
	s.addConsoleRoutes()
	s.addRoute("/healthz", methodHandlers{http.MethodGet: s.checkHealth})
	s.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { writeError(w, r, newNoRouteError(r)) })
}

func (s *Server) checkHealth(w http.ResponseWriter, r *http.Request, models *gateway.Gateway) error {
	for _, model := range models.Models {
		if model.Ready != nil && !model.Ready() {
			return &llamada.Error{Kind: llamada.KindOverloaded, Message: fmt.Sprintf("The engine of the model %q is down.", model.Name)}
		}
	}
	if s.Billing != nil {
		if err := s.Billing.CheckReady(r.Context()); err != nil {
			return err
		}
	}
	api.WriteJSON(w, http.StatusOK, api.Object{"status": "ok"})
	return nil
}

// isToolEnabled is called only while a request is handled, so the gateway is not nil.
func (s *Server) isToolEnabled(kind llamada.ServerTool) bool {
	return s.gateway.Load().Tools.IsEnabled(kind)
}

func newNoRouteError(r *http.Request) error {
	hint := "The base URL ends in /v1 for OpenAI's SDKs, and has no path for Anthropic's and Google's."
	if isAPIRequest(r) && strings.Count(r.URL.Path, "/v1") == 1 {
		hint = "This server has Chat Completions, Responses, Messages and Gemini's generateContent, and no embeddings, audio or images."
	}
	return &llamada.Error{Kind: llamada.KindNoRoute, Message: fmt.Sprintf("Nothing is served at %s. %s", r.URL.Path, hint)}
}

func (s *Server) addAPIRoute(path string, dialect api.Dialect, run action) {
	s.addRoute(path, methodHandlers{http.MethodPost: s.newAPIHandler(dialect, run)})
}

// handleGemini reads the model and the method from the path. A model's name may contain colons too.
func (s *Server) handleGemini(w http.ResponseWriter, r *http.Request, models *gateway.Gateway) error {
	name := r.PathValue("model")
	colonIndex := strings.LastIndexByte(name, ':')
	dialect, run := gemini.Dialect{Sealer: s.sealer, EnabledTools: s.isToolEnabled, Model: name[:max(0, colonIndex)]}, action(s.streamReply)
	switch method := name[colonIndex+1:]; {
	case method == "generateContent":
	case method == "streamGenerateContent" && r.URL.Query().Get("alt") == "sse":
		dialect.Method = gemini.Stream
	case method == "streamGenerateContent":
		dialect.Method = gemini.StreamArray
	case method == "countTokens":
		dialect.Method, run = gemini.Count, s.countTokens
	default:
		return newNoRouteError(r)
	}
	return s.newAPIHandler(dialect, run)(w, r, models)
}

func (s *Server) addRoute(path string, handlers methodHandlers) {
	allowedMethods := strings.Join(slices.Sorted(maps.Keys(handlers)), ", ")
	handlers[http.MethodHead] = handlers[http.MethodGet]
	s.routes.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch handle, models := handlers[r.Method], s.gateway.Load(); {
		case handle == nil:
			w.Header().Set("Allow", allowedMethods)
			err = &llamada.Error{Kind: llamada.KindWrongMethod,
				Message: fmt.Sprintf("%s takes %s, not %s.", r.URL.Path, allowedMethods, r.Method)}
		case models == nil:
			err = &llamada.Error{Kind: llamada.KindOverloaded, Message: "The server is still loading its models."}
		default:
			err = handle(w, r, models)
		}
		if err != nil {
			writeError(w, r, err)
		}
	})
}

// detectVendor selects the API format for errors and model lists: by the path or, on a shared path, by the authentication header.
func detectVendor(r *http.Request) api.Vendor {
	path := strings.TrimPrefix(r.URL.Path, "/api")
	switch {
	case strings.HasPrefix(path, "/v1/chat/"), strings.HasPrefix(path, "/v1/responses"):
		return chat.Dialect{}
	case strings.HasPrefix(path, "/v1/messages"), r.Header.Get("Anthropic-Version") != "":
		return messages.Dialect{}
	case strings.HasPrefix(path, "/v1beta/"), strings.HasPrefix(path, "/v1/models/") && r.Method == http.MethodPost,
		r.Header.Get("X-Goog-Api-Key") != "", r.URL.Query().Has("key"):
		return gemini.Dialect{}
	default:
		return chat.Dialect{}
	}
}
