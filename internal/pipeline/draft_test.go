package pipeline_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/testutil"
)

var draftedFormats = []*family.Format{
	family.Qwen3, family.Qwen35, family.GLM, family.Mistral, family.Gemma4, family.Harmony, family.Llama3,
	family.DeepSeekR1, family.DeepSeekV4, family.DeepSeekV41, family.Generic,
}

const draftToolsField = `"reasoning_effort": "none", "temperature": 0, "tools": [
	{"type": "function", "function": {"name": "get_forecast", "description": "The weather in a city.", "parameters": {
		"type": "object", "required": ["city", "days"],
		"properties": {"city": {"type": "string"}, "days": {"type": "integer"}, "unit": {"enum": ["celsius", "fahrenheit"]}}}}},
	{"type": "function", "function": {"name": "compute_interest", "description": "The interest on a loan.", "parameters": {
		"type": "object", "required": ["principal", "rate", "years", "is_compound"], "properties": {
			"principal": {"type": "number"}, "rate": {"type": "number"}, "years": {"type": "integer"},
			"is_compound": {"type": "boolean"}}}}},
	{"type": "function", "function": {"name": "plot_series", "description": "Draws a chart.", "parameters": {
		"type": "object", "required": ["labels", "points"], "properties": {
			"labels": {"type": "array", "items": {"type": "string"}}, "points": {"type": "array", "items": {"type": "number"}}}}}},
	{"type": "function", "function": {"name": "place_order", "description": "Buys products.", "parameters": {
		"type": "object", "required": ["lines"], "properties": {"lines": {"type": "array", "items": {
			"type": "object", "required": ["count", "sku"], "properties": {"count": {"type": "integer"}, "sku": {"type": "string"}}}}}}}},
	{"type": "function", "function": {"name": "read_file", "parameters": {
		"type": "object", "required": ["path"], "properties": {"path": {"type": "string"}}}}},
	{"type": "function", "function": {"name": "edit_file", "description": "Replaces text in a file.", "parameters": {
		"type": "object", "required": ["path", "old_text", "new_text"],
		"properties": {"path": {"type": "string"}, "old_text": {"type": "string"}, "new_text": {"type": "string"}}}}}]`

// The file that the model edits. editedFunction has a placeholder for the text that changes.
const (
	editedFunction = `def load_rates(path):
    rates = {}
    with open(path, encoding="%s") as source:
        for row in csv.DictReader(source, delimiter="\t"):
            if row["currency"] in rates:
                raise ValueError("duplicate currency: " + row["currency"])
            rates[row["currency"]] = Decimal(row["rate"])
    return rates`
	fileHeader = "\"\"\"Exchange rates.\"\"\"\nimport csv\nfrom decimal import Decimal\n\n\n"
	fileFooter = "\n\n\ndef convert(amount, rate):\n    return (amount * rate).quantize(Decimal(\"0.01\"))\n"
)

var (
	fileText = fileHeader + fmt.Sprintf(editedFunction, "ascii") + fileFooter
	editCall = []string{"edit_file", `{"path": "billing/rates.py", "old_text": ` + quoteJSON(fmt.Sprintf(editedFunction, "ascii")) +
		`, "new_text": ` + quoteJSON(fmt.Sprintf(editedFunction, "utf-8")) + `}`}
)

func formatQuestion(text string) string {
	return formatMessages(`{"role": "user", "content": ` + quoteJSON(text) + `}`)
}

// formatFileResult returns a conversation that ends with the result of read_file.
func formatFileResult(result string) string {
	return formatMessages(`{"role": "user", "content": "Make billing/rates.py read utf-8."}`,
		`{"role": "assistant", "tool_calls": [{"id": "a",
			"function": {"name": "read_file", "arguments": "{\"path\": \"billing/rates.py\"}"}}]}`,
		`{"role": "tool", "tool_call_id": "a", "content": `+quoteJSON(result)+`}`)
}

// runInEveryFamily runs test on a fake clock, with a new model of each family.
func runInEveryFamily(t *testing.T, test func(*testing.T, *family.Format, *scriptedModel)) {
	for _, format := range draftedFormats {
		t.Run(format.Name, func(t *testing.T) {
			modelFamily, tokenizer := loadTinyFamily(t, format)
			vocab := mask.NewVocab(tokenizer, modelFamily.EndTokens())
			synctest.Test(t, func(t *testing.T) { test(t, format, newScriptedModel(t, modelFamily, vocab)) })
		})
	}
}

func assertPassReduction(t *testing.T, name string, reply *llamada.Reply, passCount, minFactor int) {
	t.Helper()
	t.Logf("%s: %d tokens in %d passes", name, reply.Usage.Output, passCount)
	if passCount*minFactor > reply.Usage.Output {
		t.Errorf("%s: got %d passes for %d output tokens, expected at least %d times fewer", name, passCount, reply.Usage.Output, minFactor)
	}
}

func TestDraftsReducePassesOfCallsInEveryFamily(t *testing.T) {
	cases := []struct {
		name, messages string
		calls          []string
		minFactor      int
	}{
		{"single", formatQuestion("What is the weather in Port Louis for the next 12 days?"),
			[]string{"get_forecast", `{"city": "Port Louis", "days": 12}`}, 4},
		{"enum", formatQuestion("Give me a 3 day forecast for Trondheim, in fahrenheit."),
			[]string{"get_forecast", `{"city": "Trondheim", "days": 3, "unit": "fahrenheit"}`}, 4},
		{"parallel", formatQuestion("Get the weather in Lima for 2 days, in Quito for 5 days and in La Paz for 7 days."), []string{
			"get_forecast", `{"city": "Lima", "days": 2}`, "get_forecast", `{"city": "Quito", "days": 5}`,
			"get_forecast", `{"city": "La Paz", "days": 7}`}, 4},
		{"numbers", formatQuestion("How much compound interest does a loan of 18,500 cost at 4.5% over 6 years?"),
			[]string{"compute_interest", `{"principal": 18500, "rate": 0.045, "years": 6, "is_compound": true}`}, 4},
		{"lists", formatQuestion("Draw a chart for 'north', 'south' and 'west', with the points 14.5, -3 and 220."),
			[]string{"plot_series", `{"labels": ["north", "south", "west"], "points": [14.5, -3, 220]}`}, 4},
		{"objects", formatQuestion("Order 4 of KB-1180, 10 of MX-22 and 2 of TR-9051."), []string{"place_order",
			`{"lines": [{"count": 4, "sku": "KB-1180"}, {"count": 10, "sku": "MX-22"}, {"count": 2, "sku": "TR-9051"}]}`}, 4},
		{"edit of a raw result", formatFileResult(fileText), editCall, 8},
		{"edit of a JSON result", formatFileResult(`{"content": ` + quoteJSON(fileText) + `}`), editCall, 8},
	}
	runInEveryFamily(t, func(t *testing.T, format *family.Format, model *scriptedModel) {
		for _, c := range cases {
			calls := c.calls
			if format.Layout != nil {
				calls = calls[:2] // these families write one call in a turn
			}
			reply, passCount := model.runScript(t, decodeRequest(t, draftToolsField+", "+c.messages), formatScript(format, calls...))
			var actual []string
			for _, call := range reply.Message.Calls() {
				actual = append(actual, call.Tool, formatJSONValue(testutil.Must(schema.ParseValue([]byte(call.Text)))))
			}
			if !slices.Equal(actual, calls) {
				t.Errorf("%s: got the calls %q, expected %q", c.name, actual, calls)
			}
			assertPassReduction(t, c.name, reply, passCount, c.minFactor)
		}
	})
}

func TestDraftsReducePassesOfQuotedResultsInEveryFamily(t *testing.T) {
	answer := "It is here:\n" + fmt.Sprintf(editedFunction, "ascii")
	for name, result := range map[string]string{"raw": fileText, "JSON": `{"content": ` + quoteJSON(fileText) + `}`} {
		t.Run(name, func(t *testing.T) {
			runInEveryFamily(t, func(t *testing.T, format *family.Format, model *scriptedModel) {
				request := decodeRequest(t, draftToolsField+", "+formatFileResult(result))
				reply, passCount := model.runScript(t, request, format.TextOpen+answer)
				assertReply(t, reply, llamada.EndTurn, "text:"+answer)
				assertPassReduction(t, name, reply, passCount, 8)
			})
		})
	}
}
