package builtin

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

const (
	maxSearchResults = 6
	maxURLBytes      = 2000
	maxSiteOperators = 5
)

func isURLAllowed(options *llamada.ServerOptions, target *url.URL) bool {
	return target != nil && !isInDomains(target, options.BlockedDomains) &&
		(len(options.Domains) == 0 || isInDomains(target, options.Domains))
}

func (b *Registry) newSearchRunner(options *llamada.ServerOptions) argumentRunner {
	return func(ctx context.Context, query string) (agent.Result, error) {
		// Without site: operators, few results would pass the domain filter.
		if len(options.Domains) > 0 && len(options.Domains) <= maxSiteOperators {
			query += " site:" + strings.Join(options.Domains, " OR site:")
		}
		response, err := b.querySearx(ctx, escapeSearxQuery(query))
		if err != nil {
			return agent.Result{}, err
		}
		if len(response.Results) == 0 && len(response.UnresponsiveEngines) > 0 {
			return agent.Result{}, errors.New("nothing was found, and some search engines did not answer")
		}
		var results []api.SearchResult
		for _, result := range response.Results {
			rawURL, _ := result["url"].(string)
			title, _ := result["title"].(string)
			content, _ := result["content"].(string)
			if len(results) < maxSearchResults && len(rawURL) <= maxURLBytes && isURLAllowed(options, parseHTTPURL(rawURL)) {
				results = append(results, api.SearchResult{
					Title: fmt.Sprintf("%.200s", title), URL: rawURL, Snippet: fmt.Sprintf("%.400s", content),
				})
			}
		}
		return newJSONResult(results), nil
	}
}

// escapeSearxQuery removes the prefixes with which a query word selects SearXNG's
// engine, language or timeout, or requests a redirect.
func escapeSearxQuery(query string) string {
	// Python also splits at some control characters, which unicode.IsSpace does not match.
	words := strings.FieldsFunc(query, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	for i, word := range words {
		words[i] = strings.TrimLeft(word, "!?:<")
	}
	return strings.Join(words, " ")
}

// searxClient follows no redirects, since it has no SSRF check.
var searxClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

type searxResponse struct {
	Results             []map[string]any `json:"results"` // the members' types depend on the search engine
	UnresponsiveEngines []any            `json:"unresponsive_engines"`
}

// querySearx uses POST, which keeps the query out of access logs.
func (b *Registry) querySearx(ctx context.Context, query string) (*searxResponse, error) {
	endpoint := *b.searxURL
	endpoint.Path = strings.TrimSuffix(strings.TrimSuffix(endpoint.Path, "/"), "/search") + "/search"
	form := url.Values{"q": {query}, "format": {"json"}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), strings.NewReader(form))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := searxClient.Do(request)
	if err != nil {
		return nil, errors.New("the search service is unreachable")
	}
	defer response.Body.Close()
	var decoded searxResponse
	err = json.UnmarshalRead(io.LimitReader(response.Body, maxPageBytes), &decoded, jsonvalue.WireOptions)
	switch {
	case response.StatusCode == http.StatusForbidden:
		return nil, errors.New("the search service returned status 403: its operator must add json to search.formats")
	case err != nil || response.StatusCode != http.StatusOK || decoded.Results == nil:
		return nil, fmt.Errorf("the search service returned no list of results (status %d)", response.StatusCode)
	}
	return &decoded, nil
}
