package hosted_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/pipeline/hosted"
	"github.com/llamada/llamada/internal/testutil"
)

func TestTurnsAreValidated(t *testing.T) {
	type turns = [][]llamada.Part
	const (
		validPart  = `tide:{"port":"a"}`
		jsonFormat = `, "response_format": {"type": "json_object"}`
		namedTool  = `, "tool_choice": {"type": "function", "function": {"name": "tide"}}`
	)
	otherCall, firstText, secondText := newCall("mood", `{}`), newText("One."), newText("Two.")
	for name, test := range map[string]struct {
		fields         string
		turns          turns
		expectedEnding llamada.Ending // empty for an error
		expectedParts  []string
	}{
		"repeated call": {
			"", turns{{firstText, validCall, validCall, otherCall}}, llamada.EndCalls,
			[]string{"text:One.", validPart, validPart, "mood:{}"},
		},
		"second attempt": {
			"", turns{{firstText, otherCall, invalidCall}, {secondText, validCall}}, llamada.EndCalls, []string{"text:One.", validPart},
		},
		"never valid":          {"", turns{{invalidCall}, {newCall("rm", "{}")}, {newCall("tide", `{"port"`)}}, "", nil},
		"text was sent":        {"", turns{{firstText, invalidCall}, {secondText}}, llamada.EndLength, []string{"text:One."}},
		"required":             {`, "tool_choice": "required"`, turns{{firstText}, {validCall}}, llamada.EndCalls, []string{validPart}},
		"named tool":           {namedTool, turns{{otherCall}, {validCall}}, llamada.EndCalls, []string{validPart}},
		"none":                 {`, "tool_choice": "none"`, turns{{validCall}, {firstText}}, llamada.EndTurn, []string{"text:One."}},
		"single call":          {`, "parallel_tool_calls": false`, turns{{validCall, otherCall}}, llamada.EndCalls, []string{validPart}},
		"JSON answer":          {jsonFormat, turns{{newText("[]")}, {newText("{}")}}, llamada.EndTurn, []string{"text:{}"}},
		"duplicate key":        {"", turns{{newCall("tide", `{"port":1,"port":"a"}`)}, {validCall}}, llamada.EndCalls, []string{validPart}},
		"nested duplicate key": {"", turns{{newCall("mood", `{"a":[{"b":1,"b":1}]}`)}}, "", nil},
		"duplicate key in answer": {
			jsonFormat, turns{{newText(`{"a":1,"a":2}`)}, {newText("{}")}}, llamada.EndTurn, []string{"text:{}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			reply, err := collectReply(t.Context(), newFakeHost(test.turns...), decodeRequest(t, toolsField+test.fields))
			if (err != nil) != (test.expectedEnding == "") {
				t.Fatalf("got %+v and %v, expected ending %q", reply, err, test.expectedEnding)
			}
			if err != nil {
				return
			}
			assertReply(t, reply, test.expectedEnding, test.expectedParts...)
			if calls := reply.Message.Calls(); reply.Model != "ours" || len(calls) > 0 && calls[0].CallID == "" {
				t.Errorf("got %+v, expected the model name \"ours\" and a call ID", reply)
			}
		})
	}
}

func TestCallLimitsEndTheTurnAsTruncated(t *testing.T) {
	for _, test := range []struct {
		callCount, distinctCount, expectedCount int
		expectedEnding                          llamada.Ending
	}{
		{32, 1, 32, llamada.EndCalls},
		{50, 1, 32, llamada.EndLength},
		{128, 128, 128, llamada.EndCalls},
		{129, 129, 128, llamada.EndLength},
	} {
		var calls []llamada.Part
		for i := range test.callCount {
			calls = append(calls, newCall("mood", fmt.Sprintf(`{"n":%d}`, i%test.distinctCount)))
		}
		host := newFakeHost(calls)
		reply := testutil.Must(collectReply(t.Context(), host, decodeRequest(t, toolsField)))
		count := len(reply.Message.Calls())
		if count != test.expectedCount || reply.Ending != test.expectedEnding || len(host.requests) != 1 {
			t.Errorf("got %d calls and ending %q after %d requests, expected %+v after 1", count, reply.Ending, len(host.requests), test)
		}
	}
}

func TestLarkGrammarIsValidated(t *testing.T) {
	host := newFakeHost()
	for _, input := range []string{"ñ+", "ñ+1+", "ñ+1"} {
		host.turns = append(host.turns, []llamada.Part{newCall("add", `{"input": "`+input+`"}`)})
	}
	request := decodeRequest(t, "")
	request.Tools = []llamada.Tool{{Name: "add", Parameters: []byte(`{"type": "object"}`), Lark: `start: "ñ" | start "+1"`}}
	assertReply(t, testutil.Must(collectReply(t.Context(), host, request)), llamada.EndCalls, `add:{"input": "ñ+1"}`)
}

func TestSeedIsSentOnlyWithTheFirstAttempt(t *testing.T) {
	for fields, expected := range map[string][]int64{`, "seed": null`: nil, `, "seed": 7`: {7}} {
		host := newFakeHost([]llamada.Part{invalidCall})
		_, _ = collectReply(t.Context(), host, decodeRequest(t, toolsField+fields))
		var seeds []int64
		for _, request := range host.requests {
			if request.Sampling.Seed != nil {
				seeds = append(seeds, *request.Sampling.Seed)
			}
		}
		if !slices.Equal(seeds, expected) {
			t.Errorf("got seeds %v, expected %v", seeds, expected)
		}
	}
}

func TestHostReceivesPortableHistory(t *testing.T) {
	formatSystem := func(text string) string { return `{"role": "system", "content": "` + text + `"}` }
	const malformedCall = `{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": "{\"po"}}]}`
	call := validCall
	call.CallID = "a"
	host := newFakeHost([]llamada.Part{call})
	request := decodeRequest(t, toolsField+", "+formatMessages(
		formatSystem("1"), formatSystem("2"), userMessage, formatSystem("3"), malformedCall, resultA, formatSystem("4"), userMessage))
	reply := testutil.Must(collectReply(t.Context(), host, request))
	apitest.AssertHistory(t, &host.requests[0], "system: 1\n\n2", "user: Tides?\n\n[System message]\n3",
		`assistant: (tide a: {"arguments": "{\"po"})`, "tool: (tide a: high)", "user: [System message]\n4\n\nTides?")
	if id := reply.Message.Calls()[0].CallID; id == "a" {
		t.Errorf("got call ID %q, expected one that the history does not have", id)
	}
}

func TestImagesReachTheHost(t *testing.T) {
	host := newFakeHost([]llamada.Part{newText("A cat.")})
	testutil.Must(collectReply(t.Context(), host, decodeRequest(t, formatMessages(imageMessage))))
	if media := host.requests[0].Messages[0].Parts[0].Media; len(media) != 1 {
		t.Errorf("the host received media %+v, expected one image", media)
	}
}

func TestInvalidCallsAreCounted(t *testing.T) {
	for call, expected := range map[*llamada.Part]int64{&validCall: 0, &invalidCall: 3} {
		model := &hosted.Model{Host: newFakeHost([]llamada.Part{*call})}
		_, _ = llamada.Collect(model.Stream(t.Context(), decodeRequest(t, toolsField)))
		if actual := model.InvalidCount.Load(); actual != expected {
			t.Errorf("counted %d invalid calls, expected %d", actual, expected)
		}
	}
}
