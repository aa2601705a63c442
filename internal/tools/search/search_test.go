package search

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
)

var catalog = []llamada.Tool{
	{Name: "search", Description: "Finds the weather and all else"},
	{Name: "mail.sendMessage", Description: "Writes to a person", Deferred: true},
	{Name: "rain_radar", Description: "Shows the weather as a map", Deferred: true},
	{Name: "get_weather", Description: "The forecast for a city", Deferred: true},
	{Name: "convert", Parameters: []byte(`{"type": "object", "properties": {"type": {"items": {"enum": ["celsius"]}}}}`), Deferred: true},
	{Name: "tianqi", Description: "查询天气", Parameters: []byte(`{"title": "\u5929"}`), Deferred: true},
}

func TestRankByBM25(t *testing.T) {
	index := NewIndex(catalog)
	for query, expected := range map[string]string{
		"What is the weather?": "get_weather rain_radar", "sending messages": "mail.sendMessage", "Celsius": "convert",
		"北京天气": "tianqi", "rain_radar": "rain_radar", "object": "", "the": "", "": "",
	} {
		if actual := index.Rank(query); strings.Join(actual, " ") != expected || actual == nil {
			t.Errorf("%q: got %q, expected %q", query, actual, expected)
		}
	}
}

// The prefilter must not change the results of a search.
func TestMatchEqualsLinearScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateText := func(n int, from ...string) (text string) {
		for range n {
			text += from[random.IntN(len(from))]
		}
		return text
	}
	var tools []llamada.Tool
	for i := range 40 {
		tools = append(tools, llamada.Tool{
			Name: fmt.Sprint(generateText(4, "a", "B", "c"), i), Description: generateText(9, "A", "b", "c", "d", " "), Deferred: true,
		})
	}
	index := NewIndex(tools)
	for range 2000 {
		pattern := generateText(1+random.IntN(5), "a", "b", "C", "d", "|", ".*", "(ab|c)", "b?", "(cd)+", "[ab]", "^", "$", "(da)*")
		expression := regexp.MustCompile("(?i)" + pattern)
		var byName, byText []string
		for _, tool := range tools {
			if expression.MatchString(tool.Name) {
				byName = append(byName, tool.Name)
			} else if expression.MatchString(tool.Description) {
				byText = append(byText, tool.Name)
			}
		}
		expected := append(byName, byText...)
		if actual, err := index.Match(t.Context(), pattern); err != nil ||
			!slices.Equal(actual, expected[:min(len(expected), maxResults)]) {
			t.Fatalf("%q: got %q, %v; expected %q", pattern, actual, err, expected)
		}
	}
}

func TestCacheKeyCoversToolsAndScope(t *testing.T) {
	var cache Cache
	changed := slices.Clone(catalog)
	if cache.GetIndex("", catalog) != cache.GetIndex("", changed) {
		t.Error("got two indexes for the same catalog, expected one")
	}
	if cache.GetIndex("", catalog) == cache.GetIndex("another", catalog) {
		t.Error("got one index for two scopes, expected two")
	}
	changed[1].Description = "Pigeons"
	if actual := cache.GetIndex("", changed).Rank("pigeon"); len(actual) != 1 {
		t.Errorf("after a change: got %q, expected one tool from a new index", actual)
	}
}

func TestLoadInsertsDefinitionsInPlace(t *testing.T) {
	newResult := func(found ...string) llamada.Message {
		return llamada.Message{
			Role: llamada.RoleTool, Parts: []llamada.Part{{Kind: llamada.PartResult, Found: append([]string{}, found...)}},
		}
	}
	request := &llamada.Request{Tools: catalog, Messages: []llamada.Message{
		newResult(), newResult("tianqi", "gone"), newResult("tianqi"),
		{Role: llamada.RoleAssistant, Parts: []llamada.Part{{Kind: llamada.PartCall, Tool: "rain_radar"}}},
	}}
	loaded, err := Load(request)
	if err != nil {
		t.Fatal(err)
	}
	const header = "You can now call these tools:\n"
	apitest.AssertHistory(t, &loaded.Request,
		"tool: (result: No tool was found.<found []>)",
		"tool: (result: "+header+`{"name":"tianqi","description":"查询天气","parameters":{"title":"天"}}<found [tianqi gone]>)`,
		"tool: (result: "+header+"tianqi, described earlier<found [tianqi]>)",
		"system: "+header+`{"name":"rain_radar","description":"Shows the weather as a map"}`,
		"assistant: (rain_radar: )")
	if !slices.Equal(loaded.toolIndexes, []int{0, 2, 5}) || request.Messages[1].Parts[0].Text != "" {
		t.Errorf("got the tool indexes %v and the request %+v, expected [0 2 5] and no mutation", loaded.toolIndexes, request)
	}
	if actual := loaded.translateError(llamada.InvalidAt(llamada.MessagePath(4, "tool_calls"),
		"no")).Message; actual != "messages[3].tool_calls: no" {
		t.Errorf("got %q, expected an error for messages[3].tool_calls", actual)
	}
}

func TestLoadRejectsInvalidTools(t *testing.T) {
	tooMany := []llamada.Tool{{Name: "search"}}
	for i := range MaxDeferred + 1 {
		tooMany = append(tooMany, llamada.Tool{Name: fmt.Sprint(i), Deferred: true})
	}
	for expected, tools := range map[string][]llamada.Tool{"all tools are deferred": catalog[1:],
		"two tools": slices.Concat(catalog, catalog[1:]), "limit of 10000": tooMany} {
		if _, err := Load(&llamada.Request{Tools: tools}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error containing %q", err, expected)
		}
	}
}
