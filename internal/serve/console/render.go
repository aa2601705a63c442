package console

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

//go:embed pages snippets static
var assets embed.FS

var templateFunctions = template.FuncMap{
	"formatStaticURL":   func(name string) string { return "/static/" + name + "?v=" + getStaticVersion() },
	"formatUSD":         func(amount money.Amount) string { return "$" + amount.FormatShort() },
	"formatCount":       humanize.Comma,
	"formatTime":        func(timestamp db.Time) string { return timestamp.UTC().Format("2006-01-02 15:04 UTC") },
	"formatContactLink": formatContactLink,
	"splitParagraphs":   splitParagraphs,
	"newFormToken":      newFormToken,
}

// getPageTemplates parses the templates at first use, so that they add nothing to the startup time of other commands.
var getPageTemplates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(templateFunctions).ParseFS(assets, "pages/layout.html"))
	names, _ := fs.Glob(assets, "pages/*.html") // fails only for a malformed pattern
	templates := map[string]*template.Template{}
	for _, name := range names {
		templates[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(assets, name))
	}
	return templates
})

// A pageView is the data of a page's template.
type pageView struct {
	*pageRequest
	SiteName string
	Path     string
	Data     any
	Error    *llamada.Error
}

// renderPage writes a page. If pageError is not nil, the page shows it, and the response has its status.
func (p *pageRequest) renderPage(templateName string, data any, pageError error) error {
	view, status := pageView{pageRequest: p, SiteName: cmp.Or(p.Site.Name, "llamada"), Path: p.r.URL.Path, Data: data}, http.StatusOK
	if pageError != nil {
		view.Error = p.prepareClientError(pageError)
		status = api.GetHTTPStatus(view.Error)
	}
	var page bytes.Buffer
	if err := getPageTemplates()[templateName].Execute(&page, view); err != nil {
		panic(err) // a bug in the template
	}
	p.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	p.w.WriteHeader(status)
	_, _ = page.WriteTo(p.w) // fails only if the client has disconnected
	return nil
}

// prepareClientError converts err to an error that the client may see, and sets Retry-After if it has one.
func (p *pageRequest) prepareClientError(err error) *llamada.Error {
	if p.Billing != nil {
		err = p.Billing.ToClientError(err)
	}
	clientError := api.ToClientError(err)
	if clientError.RetryAfter > 0 {
		p.w.Header().Set("Retry-After", strconv.Itoa(int(clientError.RetryAfter.Seconds())))
	}
	return clientError
}

// writeError responds in the API's JSON format on the playground's routes, and with a page on the others.
func (p *pageRequest) writeError(err error) {
	if strings.HasPrefix(p.r.URL.Path, "/playground/") {
		chat.Dialect{}.WriteError(p.w, p.prepareClientError(err))
		return
	}
	_ = p.renderPage("error", nil, err) // always nil
}

// getStaticVersion returns a hash of the static files. It is part of their URLs, so that browsers may cache them.
var getStaticVersion = sync.OnceValue(func() string {
	digest := sha256.New()
	names, _ := fs.Glob(assets, "static/*") // fails only for a malformed pattern
	for _, name := range names {
		content, _ := assets.ReadFile(name) // cannot fail for an embedded file
		digest.Write(content)
	}
	return fmt.Sprintf("%.4x", digest.Sum(nil))
})

func serveStatic(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w.Header())
	if r.URL.Query().Get("v") == getStaticVersion() {
		w.Header().Set("Cache-Control", "max-age=86400")
	}
	http.ServeFileFS(w, r, assets, "static/"+r.PathValue("name"))
}
