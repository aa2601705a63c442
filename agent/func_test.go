package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/llamadatest"
)

func inferParameters[In any]() string {
	return string(agent.Func("f", "", func(context.Context, In) (string, error) { return "", nil }).Parameters)
}

func TestInferredSchemas(t *testing.T) {
	type line struct {
		Count int `json:"count" minimum:"1" maximum:"9"`
	}
	type Common struct {
		When time.Time `json:"when"`
	}
	apitest.AssertJSON(t, inferParameters[*struct {
		Zone string `json:"zone" jsonschema:"Where, roughly" enum:"north, south"`
		Common
		Lines []line          `json:"lines,omitempty" maxItems:"3"`
		Sizes []int           `json:"sizes,omitzero" enum:"1,2"`
		Host  netip.Addr      `json:"host"`
		Extra json.RawMessage `json:"extra,omitempty"`
		Code  string          `pattern:"^A-\\d+$"`
		Skip  func()          `json:"-"`
	}](),
		"properties.@keys", `["zone","when","lines","sizes","host","extra","Code"]`,
		"required", `["zone","when","host","Code"]`, "additionalProperties", "false",
		"properties.zone", `{"type":"string","description":"Where, roughly","enum":["north","south"]}`,
		"properties.when.format", `"date-time"`,
		"properties.lines.[type,maxItems,items.properties.count.maximum]", `["array",3,9]`, "properties.sizes.items.enum", "[1,2]",
		"properties.host", `{"type":"string"}`, "properties.extra", "true", "properties.Code.pattern", `"^A-\\d+$"`)
	apitest.AssertJSON(t, inferParameters[struct{}](), "properties", "{}")
}

func TestTypesWithoutASchema(t *testing.T) {
	type tree struct{ Children []tree }
	type bound struct {
		N int `minimum:"one"`
	}
	type pattern struct {
		S string `pattern:"("`
	}
	for expected, infer := range map[string]func() string{
		"cycle": inferParameters[tree], "struct or a map": inferParameters[string],
		"field N: minimum": inferParameters[bound], "pattern": inferParameters[pattern],
	} {
		func() {
			defer func() {
				if actual := fmt.Sprint(recover()); !strings.Contains(actual, expected) {
					t.Errorf("got the panic %s, expected one about %s", actual, expected)
				}
			}()
			infer()
		}()
	}
}

func TestTypedAnswer(t *testing.T) {
	type verdict struct {
		Days int `json:"days"`
	}
	newAnswerTurn := func(days string) llamadatest.Turn { return llamadatest.Call("final_answer", `{"days": `+days+"}") }
	model := llamadatest.Script(llamadatest.Call("echo", `{"x": 1}`), llamadatest.Say("Three."),
		newAnswerTurn(`"three"`), newAnswerTurn("0"), newAnswerTurn("3"))
	positive := agent.Check(func(_ context.Context, v verdict) error { return map[int]error{0: errors.New("not 0")}[v.Days] })
	a := &agent.Agent{Model: model, Tools: tools}
	actual, outcome, err := agent.Answer(t.Context(), a, []llamada.Message{agent.User("When?")}, positive)
	if err != nil || actual.Days != 3 || len(outcome.Waiting) > 0 {
		t.Fatalf("got %v, %+v, %v, expected 3 days and no pending call", actual, outcome, err)
	}
	requests := model.Requests()
	if len(requests[1].Tools) != len(tools) || requests[2].Choice.Mode != llamada.ChoiceRequired {
		t.Errorf("got the requests %+v, expected the answer tool only in the second, and required", requests[1:3])
	}
	for i, message := range requests[4].Messages[1:] {
		if message.Role == requests[4].Messages[i].Role {
			t.Errorf("two consecutive messages have the role %s, expected alternating roles", message.Role)
		}
	}
	if _, _, err := agent.Answer[verdict](t.Context(), &agent.Agent{Model: llamadatest.Script(finalTurn)}, nil); err == nil {
		t.Error("Answer accepted a text reply, expected an error")
	}
}

func TestSearchFindsDeferredTools(t *testing.T) {
	a := &agent.Agent{}
	for _, name := range []string{"get_tide", "get_stock", "secret_tide"} {
		tool := newTextTool(name, func(context.Context) string { return "high" })
		tool.Deferred = true
		a.Tools = append(a.Tools, tool)
	}
	a.BeforeStep = func(_ context.Context, _ int, request *llamada.Request) error {
		request.Tools = append(request.Tools[:2:2], request.Tools[3])
		return nil
	}
	model := llamadatest.Script(llamadatest.Call("tool_search", `{"query": "tide"}`), llamadatest.Call("get_tide", "{}"), finalTurn)
	a.Model = model
	if _, err := a.Run(t.Context(), agent.User("Go.")); err != nil {
		t.Fatal(err)
	}
	requests, results := model.Requests(), model.Results()
	if len(requests[0].Tools) != 1 || len(requests[1].Tools) != 2 || requests[1].Tools[0].Name != "get_tide" || results[1].Text != "high" {
		t.Errorf("got the requests %+v, expected get_tide to be added after the search", requests)
	}
}

func TestAnAgentAsAToolAndAsAModel(t *testing.T) {
	runCount := 0
	count := newTextTool("count", func(context.Context) string { runCount++; return "" })
	innerModel := llamadatest.Script(llamadatest.Call("count", "{}"), llamadatest.Say("Inner."), llamadatest.Call("count", "{}"), finalTurn)
	innerAgent := &agent.Agent{Model: innerModel, Tools: []agent.Tool{count}}
	model := llamadatest.Script(llamadatest.Call("helper", `{"task": "Count."}`), finalTurn)
	outerAgent := &agent.Agent{Model: model, Instructions: "Delegate.", Tools: []agent.Tool{innerAgent.AsTool("helper", "")}}
	_, err := outerAgent.Run(t.Context(), agent.User("Go."))
	if err != nil {
		t.Fatal(err)
	}
	apitest.AssertHistory(t, &model.Requests()[1],
		"system: Delegate.", "user: Go.", `assistant: (helper call_1_1: {"task": "Count."})`, "tool: (helper call_1_1: Inner.)")
	if _, err := (&agent.Agent{Model: innerAgent, Tools: []agent.Tool{count}}).Run(t.Context(), agent.User("Go.")); err != nil ||
		runCount != 2 {
		t.Errorf("the tool ran %d times with the error %v, expected 2 and none", runCount, err)
	}
}

func TestImportsExcludeServerDependencies(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../client", "../llamadatest").Output()
	pattern := regexp.MustCompile(`(?m)^(database/sql|.*(sqlite|pgx|modelcontextprotocol|internal/(engine|kernel|mask|pipeline|db))).*$`)
	if forbidden := pattern.FindAll(imports, -1); err != nil || forbidden != nil {
		t.Errorf("got the server dependencies %s and the error %v, expected none", forbidden, err)
	}
}
