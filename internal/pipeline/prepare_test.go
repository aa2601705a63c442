package pipeline_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/testutil"
)

const maxToolCount = 2048

func renderPrompt(t *testing.T, p *pipeline.Pipeline, fields string) (prompt string) {
	t.Helper()
	for _, piece := range testutil.Must(p.Prepare(decodeRequest(t, fields))).Prompt {
		prompt += piece.Text
	}
	return prompt
}

// assertRejected checks that a request's stream begins with an error for expectedField, and returns the error's kind.
func assertRejected(t *testing.T, p *pipeline.Pipeline, fields, expectedField, expectedSubstring string) llamada.ErrorKind {
	t.Helper()
	for _, err := range p.Stream(t.Context(), decodeRequest(t, fields)) {
		actual, ok := errors.AsType[*llamada.Error](err)
		if !ok || actual.Field != expectedField || !strings.Contains(actual.Message, expectedSubstring) {
			t.Fatalf("%.200s: got %#v, expected an error for %s that contains %q", fields, err, expectedField, expectedSubstring)
		}
		return actual.Kind
	}
	panic("the stream is empty")
}

// joinNumbered joins count copies of pattern with commas, and replaces each @ with the copy's index.
func joinNumbered(count int, pattern string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(pattern, "@", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func formatTool(members string) string {
	return `"tools": [{"type": "function", "function": {` + members + `}}]`
}

func TestErrorsNameTheInvalidField(t *testing.T) {
	const (
		nameField       = "tools[0].function.name"
		parametersField = "tools[0].function.parameters"
		schemaField     = "response_format.json_schema.schema"
		emptySubset     = `, "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": []}}`
	)
	p := newPipeline(t, family.Qwen3, nil)
	for _, test := range []struct{ fields, expectedField, expectedSubstring string }{
		{formatMessages(), "messages", "at least one"},
		{formatMessages(userMessage, resultA), "messages[1]", "must follow"},
		{formatMessages(userMessage, callsMessage, resultA), "messages[1].tool_calls", `"b" has no result`},
		{formatMessages(userMessage, callsMessage, resultA, resultA), "messages[3].tool_call_id", `"a"`},
		{`"tools": [], "tool_choice": "required"`, "tool_choice", "no tools"},
		{toolsField + `, "tool_choice": {"type": "function", "function": {"name": "ebb"}}`, "tool_choice", `"ebb"`},
		{toolsField + emptySubset, "tool_choice", "no tool is allowed"},
		{formatTool(``), nameField, "needs a name"},
		{formatTool(`"name": "a b"`), nameField, "letters"},
		{formatTool(`"name": "a"}}, {"function": {"name": "a"`), "tools[1].function.name", "two tools"},
		{formatTool(`"name": "a", "parameters": {"properties": {"x": {"type": "strng"}}}`), parametersField, "/properties/x/type"},
		{formatTool(`"name": "tide", "parameters": {"type": "string"}`), parametersField, `"tide"`},
		{formatTool(`"name": "a", "parameters": {"$ref": "file:///schema.json"}`), parametersField, "$ref"},
		{formatTool(strings.Repeat(`"name": "a"}}, {"function": {`, maxToolCount)), "tools", "limit of 2048"},
		{`"response_format": {"type": "json_schema", "json_schema": {"schema": false}}`, schemaField, "cannot be used"},
		{`"temperature": 2.5`, "temperature", "between 0 and 2"},
		{`"top_p": -1`, "top_p", "between"},
		{`"top_k": -2`, "top_k", "tokens"},
		{`"frequency_penalty": 3`, "frequency_penalty", "between"},
		{`"logit_bias": {"99999": 1}`, "logit_bias", "not a token"},
		{`"logit_bias": {"1": 101}`, "logit_bias", "between"},
		{`"stop": [` + strings.Repeat(`"a",`, 64) + `"a"]`, "stop", "limit of 64"},
	} {
		assertRejected(t, p, test.fields, test.expectedField, test.expectedSubstring)
	}
}

func TestSchemasOfARequestShareOneBudget(t *testing.T) {
	formatTools := func(title string) string {
		schema := `{"properties": {` + joinNumbered(12, `"p@": {"pattern": "a[ab]{30}@$"}`) + `}, "title": "` + title + `"}`
		return `"tools": [` + joinNumbered(maxToolCount, `{"function": {"name": "t@", "parameters": `+schema+`}}`) + `]`
	}
	p := newPipeline(t, family.Qwen3, nil)
	for range 2 { // the second time, the schemas are cached
		assertRejected(t, p, formatTools("@"), "tools[16].function.parameters", "steps to compile")
	}
	if _, err := p.Prepare(decodeRequest(t, formatTools("identical")+`, "tool_choice": "none"`)); err != nil {
		t.Errorf("got %v, expected identical schemas to count once", err)
	}
}

func TestTaggedGrammarSizeIsBounded(t *testing.T) {
	p := newPipeline(t, family.Qwen35, nil)
	keywords := `"properties": {` + joinNumbered(400, `"p@": {"$ref": "#/$defs/e"}`) + `},
		"$defs": {"e": {"enum": [` + joinNumbered(400, `"v@"`) + `]}}`
	testutil.Must(p.Prepare(decodeRequest(t, formatTool(`"name": "t", "parameters": {`+keywords+`}`))))
	fields := formatTool(`"name": "t", "parameters": {` + keywords + `, "anyOf": [` + joinNumbered(400, `{"required": ["p@"]}`) + `]}`)
	assertRejected(t, p, fields, "tools[0].function.parameters", "more than 100000 properties")
}

func TestPromptIsNeverTruncated(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts(strings.Repeat("more ", 100)))
	promptTokens := len(testutil.Must(p.Prepare(decodeRequest(t, toolsField))).Tokens)
	p.ContextTokens = promptTokens
	for fields, expectedSubstring := range map[string]string{
		toolsField: fmt.Sprintf("maximum context length is %d tokens", promptTokens),
		formatMessages(`{"role": "user", "content": "` + strings.Repeat("a", 33*promptTokens) + `"}`): "bytes, or about",
	} {
		if kind := assertRejected(t, p, fields, "messages", expectedSubstring); kind != llamada.KindOverflow {
			t.Errorf("got kind %s, expected %s", kind, llamada.KindOverflow)
		}
	}
	p.ContextTokens = promptTokens + 7
	if reply := collectReply(t, p, toolsField+`, "max_tokens": 16000`); reply.Ending != llamada.EndLength || reply.Usage.Output != 7 {
		t.Errorf("got %+v, expected EndLength after 7 tokens", reply)
	}
}

func TestDisabledCapabilities(t *testing.T) {
	p := newPipeline(t, family.Generic, preferTexts("Plain."))
	p.NoTools, p.NoJSON = true, true
	assertReply(t, collectReply(t, p, toolsField), llamada.EndTurn, "text:Plain.")
	if actual, expected := renderPrompt(t, p, toolsField), renderPrompt(t, p, ""); actual != expected {
		t.Errorf("got prompt\n%s\nexpected\n%s", actual, expected)
	}
	assertRejected(t, p, toolsField+`, "tool_choice": "required"`, "tool_choice", "does not support tools")
	assertRejected(t, p, `"response_format": {"type": "json_object"}`, "response_format", "does not support JSON")
}

func TestResultsArePairedWithTheirCalls(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, nil)
		expected := renderPrompt(t, p, formatMessages(userMessage, callsMessage, resultA, resultB))
		calls := formatCalls(format, "tide", `{"port": "Vigo", "at": 2.50}`, "mood", "{}")
		if !strings.Contains(expected, calls) || strings.Index(expected, "high") > strings.Index(expected, "calm") {
			t.Errorf("got prompt\n%s\nexpected %s and the results in that order", expected, calls)
		}
		for _, fields := range []string{
			formatMessages(userMessage, callsMessage, resultB, resultA),
			strings.ReplaceAll(formatMessages(userMessage, callsMessage, resultA, resultB), `"b"`, `"a"`),
		} {
			if actual := renderPrompt(t, p, fields); actual != expected {
				t.Errorf("got prompt\n%s\nexpected\n%s", actual, expected)
			}
		}
	})
}

// Agents append reminders and a tool's images in order of arrival, which may be before the last result.
func TestMessageBetweenCallAndResultMovesAfterTheResult(t *testing.T) {
	forEachFormat(t, func(t *testing.T, format *family.Format) {
		p := newPipeline(t, format, nil)
		for _, role := range []string{"system", "user"} {
			reminder := `{"role": "` + role + `", "content": "Hurry."}`
			expected := renderPrompt(t, p, formatMessages(userMessage, callsMessage, resultA, resultB, reminder))
			for _, fields := range []string{
				formatMessages(userMessage, callsMessage, reminder, resultA, resultB),
				formatMessages(userMessage, callsMessage, resultB, reminder, resultA),
			} {
				if actual := renderPrompt(t, p, fields); actual != expected || !strings.Contains(actual, "Hurry.") {
					t.Errorf("got prompt\n%s\nexpected\n%s", actual, expected)
				}
			}
		}
	})
}

func TestManyImagesInOneResultUseLinearMemory(t *testing.T) {
	const maxMiB = 100
	p := newPipeline(t, family.Generic, nil)
	request := decodeRequest(t, formatMessages(userMessage, callsMessage, resultA, resultB))
	request.Messages[2].Parts[0].Media = make([]llamada.Media, 5000)
	p.ContextTokens = 1 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testutil.Must(p.Prepare(request))
	runtime.ReadMemStats(&after)
	if allocatedMiB := (after.TotalAlloc - before.TotalAlloc) >> 20; allocatedMiB > maxMiB {
		t.Errorf("allocated %d MiB, expected at most %d", allocatedMiB, maxMiB)
	}
}

func TestCacheScopesOfOneAccountShareItsPreparationLimit(t *testing.T) {
	p := newPipeline(t, family.Generic, nil)
	synctest.Test(t, func(t *testing.T) {
		var startedCount atomic.Int64
		releaseSignal, expected := make(chan struct{}), 2*runtime.GOMAXPROCS(0)
		defer close(releaseSignal)
		p.Now = func() time.Time { // is called during preparation
			startedCount.Add(1)
			<-releaseSignal
			return time.Time{}
		}
		for i := range 2 * expected {
			request := decodeRequest(t, "")
			request.Account, request.CacheScope = "a", fmt.Sprint("key", i)
			go func() { _, _ = p.CountTokens(t.Context(), request) }()
		}
		synctest.Wait()
		if actual := int(startedCount.Load()); actual != expected {
			t.Errorf("got %d concurrent preparations, expected %d", actual, expected)
		}
	})
}
