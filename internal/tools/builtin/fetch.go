package builtin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
)

const (
	maxRedirects = 5
	maxPageBytes = 2 << 20 // a longer page is truncated
)

func (b *Registry) newFetchRunner(options *llamada.ServerOptions, account string, getHistory func() []llamada.Message) argumentRunner {
	client := *b.fetchClient
	client.CheckRedirect = func(next *http.Request, previousRequests []*http.Request) error {
		if len(previousRequests) > maxRedirects || !isURLAllowed(options, next.URL) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return func(ctx context.Context, text string) (agent.Result, error) {
		pageURL := cmp.Or(parseHTTPURL(text), parseHTTPURL("https://"+text))
		switch {
		case pageURL == nil || pageURL.User != nil || strings.Contains(text, "://") && parseHTTPURL(text) == nil:
			return agent.Result{}, api.NewToolError("invalid_tool_input",
				"url must begin with https:// or http://, and contain no password")
		case !isURLAllowed(options, pageURL):
			return agent.Result{}, api.NewToolError("url_not_allowed", "the request does not allow this domain")
		case !isURLInHistory(text, getHistory()):
			return agent.Result{}, api.NewToolError("url_not_allowed", "url must come from the user or from an earlier tool result")
		}
		page, err := readPage(ctx, &client, account, pageURL)
		return agent.Result{Text: page}, err
	}
}

// isURLInHistory prevents a prompt injection from exfiltrating the conversation in a URL. It ignores all text that the
// model could have produced: its own turns, a program's output, an error, and a result that echoes its call.
func isURLInHistory(rawURL string, messages []llamada.Message) bool {
	rawURL = strings.TrimSuffix(trimScheme(rawURL), "/")
	var assistantMessage llamada.Message
	for _, message := range messages {
		if message.Role == llamada.RoleAssistant {
			assistantMessage = message
			continue
		}
		for _, part := range message.Parts {
			if !part.Failed && strings.Contains(part.Text, rawURL) && !isEchoedArgument(assistantMessage, part, rawURL) {
				return true
			}
		}
	}
	return false
}

func isEchoedArgument(assistantMessage llamada.Message, result llamada.Part, rawURL string) bool {
	for _, call := range assistantMessage.Calls() {
		if result.Kind != llamada.PartResult || call.CallID != result.CallID {
			continue
		}
		arguments := api.CompactJSON([]byte(call.Text)) // removes escapes, and keeps every value of a duplicate key
		// web_search is exempt, since a query for a URL legitimately returns that URL.
		if call.Tool == string(llamada.CodeExecution) || call.Tool != string(llamada.WebSearch) && strings.Contains(arguments, rawURL) {
			return true
		}
	}
	return false
}

func readPage(ctx context.Context, client *http.Client, account string, pageURL *url.URL) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, pageURL.String(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("User-Agent", "llamada")
	request.Header.Set("Accept", "text/markdown, text/html;q=0.9, */*;q=0.5")
	response, err := client.Do(request)
	if errors.Is(err, errUnreachable) {
		return "", api.NewToolError("url_not_accessible", "%v", errUnreachable)
	} else if err != nil {
		return "", api.NewToolError("url_not_accessible", "the connection failed")
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return "", api.NewToolError("url_not_accessible", "the server returned status %d %s", response.StatusCode,
			http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
	if err != nil {
		return "", api.NewToolError("url_not_accessible", "the response body is truncated")
	}

	contentType := cmp.Or(response.Header.Get("Content-Type"), http.DetectContentType(body))
	kind, _, _ := mime.ParseMediaType(contentType)
	if !strings.HasPrefix(kind, "text/") && !strings.HasSuffix(kind, "json") && !strings.HasSuffix(kind, "xml") {
		return "", api.NewToolError("unsupported_content_type", "only HTML and text can be read, not %.100q", kind)
	}
	encoding, _, isCertain := charset.DetermineEncoding(body, contentType)
	if isCertain || !utf8.Valid(bytes.TrimRightFunc(body, isInvalidRune)) {
		body, _ = encoding.NewDecoder().Bytes(body) // invalid bytes become U+FFFD
	}
	page := string(body)
	if strings.Contains(kind, "html") {
		page, err = convertToMarkdown(ctx, account, page, response.Request.URL)
		if err != nil {
			return "", err
		}
	}
	if len(page) > maxTextBytes {
		page = page[:maxTextBytes] + "\n[The rest of the page is left out.]"
	}
	return strings.ToValidUTF8(page, ""), nil
}

func isInvalidRune(r rune) bool { return r == utf8.RuneError }
