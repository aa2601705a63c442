package console

import (
	"slices"
	"strings"
	"sync"
	"text/template"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// A modelView holds the template data for one model.
type modelView struct {
	*gateway.Model
	ContextTokens int64
	Price         *money.Price // nil without billing
}

// CanListModels follows the API's rule: a server key hides the models from unauthenticated clients, and billing does not.
func (p *pageRequest) CanListModels() bool { return p.Billing != nil || p.IsAuthorized() }

// Models returns the models that the client may see.
func (p *pageRequest) Models() (views []modelView) {
	if p.Gateway == nil || !p.CanListModels() {
		return nil
	}
	for i, model := range p.Gateway.Models {
		view := modelView{Model: &p.Gateway.Models[i], ContextTokens: int64(model.Context)}
		if p.Billing != nil {
			if price, ok := p.Billing.Prices.GetPrice(model.Name); ok {
				view.Price = &price
			}
		}
		views = append(views, view)
	}
	return views
}

// A serverToolView holds the template data for one server tool.
type serverToolView struct {
	Kind  llamada.ServerTool
	Title string
}

// ServerTools returns the enabled server tools that the client may see.
func (p *pageRequest) ServerTools() []serverToolView {
	if p.Gateway == nil || !p.CanListModels() {
		return nil
	}
	return slices.DeleteFunc([]serverToolView{
		{llamada.WebSearch, "Web search"},
		{llamada.WebFetch, "Reading pages"},
		{llamada.CodeExecution, "Running code"},
		{llamada.RemoteMCP, "Remote MCP"},
	}, func(tool serverToolView) bool { return !p.Gateway.Tools.IsEnabled(tool.Kind) })
}

// IsPostgreSQL reports whether the database is PostgreSQL, which unlike SQLite does not zero the bytes of a deleted usage record.
func (p *pageRequest) IsPostgreSQL() bool { return db.IsURL(p.Billing.Ledger.DB.Name) }

// A snippet is a complete program that makes a tool call on this server.
type snippet struct{ ID, Title, Code string }

var sdkSnippets = []snippet{
	{ID: "curl", Title: "curl"},
	{ID: "openai-python", Title: "OpenAI Python"},
	{ID: "openai-js", Title: "OpenAI JS"},
	{ID: "anthropic", Title: "Anthropic"},
	{ID: "gemini", Title: "Gemini"},
	{ID: "go", Title: "Go"},
}

var getSnippetTemplates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		// A JSON string is also a valid string literal in Python, JavaScript and Go.
		"quote":              func(text string) string { return string(jsonvalue.Marshal(text)) },
		"escapeSingleQuotes": func(text string) string { return strings.ReplaceAll(text, "'", `'\''`) },
	}).ParseFS(assets, "snippets/*.txt"))
})

func showHome(p *pageRequest) error {
	models := p.Models()
	if len(models) == 0 {
		return p.renderPage("home", nil, nil)
	}
	model := models[max(0, slices.IndexFunc(models, func(view modelView) bool { return view.Tools }))]
	parameters := map[string]any{"URL": p.Origin, "Model": model.Name, "RequiresKey": p.RequiresKey()}
	snippets := slices.Clone(sdkSnippets)
	for i := range snippets {
		var code strings.Builder
		if err := getSnippetTemplates().ExecuteTemplate(&code, snippets[i].ID+".txt", parameters); err != nil {
			return err
		}
		snippets[i].Code = strings.TrimSpace(code.String())
	}
	return p.renderPage("home", snippets, nil)
}
