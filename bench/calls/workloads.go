package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
)

const clientCount = 8

var topics = [clientCount]string{"how bread rises", "why the sky is blue", "how bees find flowers", "what causes the tides",
	"how a bicycle stays upright", "why leaves change colour", "how a telescope works", "where rivers get their water"}

// newWarmUpRequest returns a request that makes a server read all its weights once.
func newWarmUpRequest() *request { return newRequest(2, nil, newUserMessage("Hello")) }

// runModelScenarios runs the scenarios of a real model.
func runModelScenarios(ctx context.Context, m *model, cases []eval.Case) error {
	scenarios, err := m.buildScenarios(cases)
	if err != nil {
		return err
	}
	scenarios, err = filterScenarios(scenarios)
	if err != nil {
		return err
	}
	runner := scenarioRunner{newServers: m.newServers, warmUpRequest: newWarmUpRequest(), report: newScenarioReport()}
	if err := m.renderPrompts(append(listRequests(scenarios), runner.warmUpRequest)...); err != nil {
		return err
	}
	err = runner.runScenarios(ctx, scenarios)
	runner.report.printResults(formatModelTitle())
	return err
}

func (m *model) buildScenarios(cases []eval.Case) ([]scenario, error) {
	var prose, shortProse, essays, calls []*request
	fileTools := jsonvalue.Marshal([]object{newTool("write_file", "Save text to a file.", "path", "content")})
	for _, topic := range topics {
		question := newUserMessage("Explain in detail " + topic + ".")
		prose, shortProse = append(prose, newRequest(128, nil, question)), append(shortProse, newRequest(64, nil, question))
		instruction := newUserMessage("Write an essay of 300 words on " + topic + ", and save the whole essay to essay.txt.")
		essays = append(essays, newRequest(192, fileTools, instruction))
	}
	for _, c := range sampleCallCases(cases, clientCount) {
		calls = append(calls, newCaseRequest(c))
	}
	firstRequest := newRequest(64, jsonvalue.Marshal(orderTools[:1]), newUserMessage("Where is my order A-1042?"))
	longRequest, err := m.buildLongRequest(8000)
	return []scenario{
		{name: "plain prose", rounds: newSequentialRounds(prose[:3]...), isPerToken: true},
		{name: "long string argument", rounds: newSequentialRounds(essays[:2]...), isPerToken: true},
		{name: "8 clients, calls", rounds: []round{{requests: calls}}, peerFlags: concurrentPeerFlags},
		{name: "8 clients, prose", rounds: []round{{requests: shortProse}}, peerFlags: concurrentPeerFlags, isPerToken: true},
		{name: "six-step loop, 15 tools", rounds: newSequentialRounds(buildAgentLoop()...), peerFlags: cpuDraftFlags},
		{name: "8,000-token prompt", rounds: newSequentialRounds(longRequest), peerFlags: "--flash-attn on"},
		{
			name: "start-up to first answer", rounds: newSequentialRounds(firstRequest, firstRequest, firstRequest),
			peerFlags: cpuDraftFlags + " --load-mode mmap", isStartUp: true,
		},
	}, err
}

// sampleCallCases returns at most maxCount of the cases that expect a call.
func sampleCallCases(cases []eval.Case, maxCount int) []eval.Case {
	return eval.SampleEvenly(slices.DeleteFunc(slices.Clone(cases), func(c eval.Case) bool { return len(c.ExpectedCalls) == 0 }), maxCount)
}

// newTool declares a function whose arguments are all required strings.
func newTool(name, description string, arguments ...string) object {
	properties := object{}
	for _, argument := range arguments {
		properties[argument] = object{"type": "string"}
	}
	parameters := object{"type": "object", "properties": properties, "required": append([]string{}, arguments...)}
	return object{"type": "function", "function": function{name, description, parameters}}
}

// A function is a struct, so that its keys are in the conventional order.
type function struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Parameters  object `json:"parameters"`
}

var orderTools = []object{
	newTool("get_order", "Look up an order.", "order_id"),
	newTool("list_orders", "List a customer's orders.", "customer_id"),
	newTool("cancel_order", "Cancel an order that has not shipped.", "order_id", "reason"),
	newTool("find_customer", "Find a customer by email address.", "email"),
	newTool("change_address", "Change where an order is sent.", "order_id", "address"),
	newTool("track_parcel", "Ask the carrier where a parcel is.", "tracking_number"),
	newTool("search_products", "Search the catalogue.", "query"),
	newTool("check_stock", "Count the units of a product in stock.", "sku"),
	newTool("get_price", "Give the price of a product.", "sku", "currency"),
	newTool("send_replacement", "Send a product again, free of charge.", "order_id", "sku"),
	newTool("refund", "Pay an order back.", "order_id", "reason"),
	newTool("create_coupon", "Give a customer a coupon.", "customer_id", "amount"),
	newTool("open_ticket", "Pass a problem to the support team.", "subject", "details"),
	newTool("send_email", "Write to a customer.", "to", "body"),
	newTool("get_invoice", "Give a link to an order's invoice.", "order_id"),
}

var agentSteps = []struct{ tool, arguments, result string }{
	{"find_customer", `{"email": "buyer@example.com"}`, `{"customer_id": "C-311", "since": "2024-03-02", "country": "PT"}`},
	{"list_orders", `{"customer_id": "C-311"}`, `{"orders": [{"order_id": "A-1042", "status": "shipped", "total": "38.50 EUR"}]}`},
	{"get_order", `{"order_id": "A-1042"}`,
		`{"items": [{"sku": "LAMP-7", "name": "Desk lamp", "count": 1}], "tracking_number": "TR550912"}`},
	{"track_parcel", `{"tracking_number": "TR550912"}`, `{"status": "lost", "last_seen": "Porto depot", "days_ago": 12}`},
	{"check_stock", `{"sku": "LAMP-7"}`, `{"sku": "LAMP-7", "in_stock": 23, "warehouse": "Lisbon"}`},
	{"send_replacement", `{"order_id": "A-1042", "sku": "LAMP-7"}`, ""},
}

// buildAgentLoop returns a request for each of agentSteps. The history is fixed, so each side gets the same prompts whatever it answers.
func buildAgentLoop() (requests []*request) {
	history := []object{newUserMessage("The parcel of the customer buyer@example.com has not come. Find the customer, list their orders, " +
		"look up the order, track its parcel, check the stock and send a replacement. Make one call at a time.")}
	for i, step := range agentSteps {
		requests = append(requests, newRequest(96, jsonvalue.Marshal(orderTools), history...))
		id := fmt.Sprint("call_", i)
		call := object{"id": id, "type": "function", "function": object{"name": step.tool, "arguments": step.arguments}}
		history = append(history,
			object{"role": "assistant", "tool_calls": []object{call}},
			object{"role": "tool", "tool_call_id": id, "content": step.result})
	}
	return requests
}

// buildLongRequest returns a request for one token, with a prompt of about tokenCount tokens.
func (m *model) buildLongRequest(tokenCount int) (*request, error) {
	buildRequest := func(lineCount int) *request {
		random := rand.New(rand.NewPCG(1, 2))
		var text strings.Builder
		for i := range lineCount {
			fmt.Fprintf(&text, "Order A-%d was for %d lamps and took %d days.\n", 1000+i, 10+random.IntN(90), 1+random.IntN(9))
		}
		return newRequest(1, nil, newUserMessage(text.String()+"Which order took the longest?"))
	}
	emptyRequest, tenLineRequest := buildRequest(0), buildRequest(10)
	if err := m.renderPrompts(emptyRequest, tenLineRequest); err != nil {
		return nil, err
	}
	return buildRequest(10 * (tokenCount - len(emptyRequest.tokens)) / (len(tenLineRequest.tokens) - len(emptyRequest.tokens))), nil
}
