package mcptool

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// An oauthFlow obtains a server's OAuth tokens through the user's browser, and keeps them in memory.
type oauthFlow struct {
	auth.OAuthHandler
	listener  net.Listener // reserves the port of the registered redirect URL
	callbacks chan url.Values
}

func newOAuthFlow(server Server, options *Options) (*oauthFlow, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	flow := &oauthFlow{listener: listener, callbacks: make(chan url.Values)}
	redirectURL := "http://" + listener.Addr().String() + "/callback"
	config := &auth.AuthorizationCodeHandlerConfig{
		RedirectURL: redirectURL, Client: options.HTTP, RequestRefreshToken: true,
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "llamada", RedirectURIs: []string{redirectURL}, GrantTypes: []string{"authorization_code", "refresh_token"},
		}},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			return flow.waitForCallback(ctx, args.URL, func() error { return options.SignIn(ctx, server.Name, args.URL) })
		},
	}
	if credentials := server.OAuth; credentials.ClientID != "" {
		config.PreregisteredClient = &oauthex.ClientCredentials{ClientID: credentials.ClientID}
		if credentials.ClientSecret != "" {
			config.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: credentials.ClientSecret}
		}
	}
	if server.OAuth.MetadataURL != "" {
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: server.OAuth.MetadataURL}
	}
	flow.OAuthHandler, err = auth.NewAuthorizationCodeHandler(config)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	httpServer := &http.Server{Handler: flow, ReadHeaderTimeout: time.Minute}
	httpServer.SetKeepAlivesEnabled(false)
	go func() { _ = httpServer.Serve(listener) }() // until the listener closes
	return flow, nil
}

func (flow *oauthFlow) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case flow.callbacks <- r.URL.Query():
		_, _ = io.WriteString(w, "You can close this page.\n")
	case <-time.After(time.Second):
		http.NotFound(w, r)
	}
}

// waitForCallback calls showURL, and waits for the OAuth callback.
// It ignores a request whose state parameter is not that of the authorization URL.
func (flow *oauthFlow) waitForCallback(ctx context.Context, address string, showURL func() error) (*auth.AuthorizationResult, error) {
	authorizationURL, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	showURLErrors := make(chan error, 1)
	go func() { showURLErrors <- showURL() }()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case err := <-showURLErrors:
			if err != nil {
				return nil, err
			}
		case query := <-flow.callbacks:
			if query.Get("state") != authorizationURL.Query().Get("state") {
				continue
			} else if query.Has("error") {
				return nil, fmt.Errorf("the OAuth authorization failed: %.200q", query.Get("error"))
			}
			return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
		}
	}
}
