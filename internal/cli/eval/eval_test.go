package eval

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const testTools = `[{"type":"function","function":{"name":"f","parameters":{"type":"object","required":["n"],"properties":{` +
	`"n":{"type":"integer"},"x":{"type":"number"},"s":{"type":"string"},` +
	`"list":{"type":"array","items":{"type":"integer"}},"o":{"type":"object"}}}}},` +
	`{"type":"function","function":{"name":"g"}}]`

func formatCase(groundTruth string) string {
	return `{"messages":[{"role":"user","content":"<é>"}],"tools":` + testTools + `,"ground_truth":` + groundTruth + "}"
}

func loadCases(t *testing.T, text string) []Case {
	t.Helper()
	cases, err := Load(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return cases
}

func TestScore(t *testing.T) {
	const fullGroundTruth = `[{"f":{"n":[5],"x":["",2.0],"s":["","New York, 'NY'"],"list":["",[1,2]],"o":["",{"a":[1],"b":["",true]}]}}]`
	for _, test := range []struct {
		groundTruth, calls, expectedReason string
		isInvalid                          bool
	}{
		{groundTruth: `[]`},
		{groundTruth: `[]`, calls: `g {}`, expectedReason: "expected no call, got 1 call"},
		{groundTruth: fullGroundTruth, expectedReason: "expected 1 call, got no call"},
		{groundTruth: fullGroundTruth, calls: `f {"n":5}`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"x":2,"s":"new-york \"ny\"","list":[1,2],"o":{"a":1}}`},
		{groundTruth: `[{"f":{"n":[5],"s":["E\u0301vora"]}}]`, calls: `f {"n":5,"s":"Évora"}`},
		{groundTruth: fullGroundTruth, calls: `g {}`, expectedReason: `called "g", not "f"`},
		{groundTruth: fullGroundTruth, calls: `h {}`, expectedReason: `called "h"`, isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f {"n":5`, expectedReason: "not a JSON object", isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f null`, expectedReason: "not a JSON object", isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f {"n":6,"n":5}`, expectedReason: "duplicate key", isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"o":{"a":1,"\u0061":1}}`, expectedReason: "duplicate key", isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f {"n":5.0}`, expectedReason: "not of type"},
		{groundTruth: fullGroundTruth, calls: `f {"n":"5"}`, expectedReason: "not of type", isInvalid: true},
		{groundTruth: fullGroundTruth, calls: `f {"n":6}`, expectedReason: `"n" is 6, not one of [5]`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"more":1}`, expectedReason: `"more" is not expected`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"list":[2,1]}`, expectedReason: `"list"`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"list":[1.0,2]}`, expectedReason: `"list"`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"o":{"b":true}}`, expectedReason: `"o"`},
		{groundTruth: fullGroundTruth, calls: `f {"n":5,"o":{"a":1,"c":1}}`, expectedReason: `"o"`},
		{groundTruth: `[{"f":{"n":["",1]}}]`, calls: `f {}`, expectedReason: `"n" is missing`, isInvalid: true},
		{groundTruth: `[{"f":{"n":[1],"x":[1]}}]`, calls: `f {"n":1}`, expectedReason: `"x" is missing`},
		{groundTruth: `[{"f":{"n":[9007199254740993]}}]`, calls: `f {"n":9007199254740992}`, expectedReason: `"n" is`},
		{groundTruth: `[{"f":{"n":[1,2]}},{"f":{"n":[1]}}]`, calls: "f {\"n\":1}\nf {\"n\":2}"},
		{groundTruth: `[{"f":{"n":[1]}},{"f":{"n":[2]}}]`, calls: "f {\"n\":1}\nf {\"n\":1}", expectedReason: "not one of [2]"},
	} {
		var answer Answer
		for call := range strings.Lines(test.calls) {
			tool, arguments, _ := strings.Cut(call, " ")
			answer.Calls = append(answer.Calls, Call{tool, arguments})
		}
		r := Score(loadCases(t, formatCase(test.groundTruth))[0], answer)
		if r.Correct != (test.expectedReason == "") || !strings.Contains(r.WrongReason, test.expectedReason) || r.Valid == test.isInvalid {
			t.Errorf("%s for %s: wrong %q, invalid %q; expected %q and %t",
				test.calls, test.groundTruth, r.WrongReason, r.InvalidReason, test.expectedReason, test.isInvalid)
		}
	}
}

func TestLoadAcceptsEncodingsAndLineEndings(t *testing.T) {
	a, b := formatCase(`[]`), formatCase(`[{"g":{}}]`)
	expected := loadCases(t, a+"\n"+b+"\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b)
	for _, text := range []string{"\ufeff" + a + "\n" + b, "\r\n" + a + "\r\n \t\r\n" + b + "\r\n\r\n",
		utf16, a + "\r" + b, "[\n" + a + ",\n" + b + "\n]\n"} {
		if actual := loadCases(t, text); !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q gave %+v, expected %+v", text[:20], actual, expected)
		}
	}
}

func TestLoadAcceptsAMultilineCaseWithANumericID(t *testing.T) {
	if actual := loadCases(t, "{\n\"id\": 7,\n"+formatCase(`[]`)[1:]); len(actual) != 1 || actual[0].ID != "7" {
		t.Errorf("got %+v, expected one case with the ID 7", actual)
	}
}

func TestLoadReportsTheInvalidLine(t *testing.T) {
	for invalidLine, expected := range map[string]string{
		`{"messages":`:                            "JSON object",
		"{\"id\":\"caf\xe9\"}":                    "UTF-8",
		`{}`:                                      `"messages"`,
		`{"messages":[{}],"tools":[1]}`:           `"tools"`,
		formatCase(`null`):                        `"ground_truth"`,
		formatCase(`[{"f":{"o":[{"a":1}]}}]`):     `accepted values for "a"`,
		formatCase(`[]`) + "]" + formatCase(`[]`): "more follows",
		formatCase(`[{}]`):                        "one tool",
		formatCase(`[{"h":{}}]`):                  `"h"`,
		formatCase(`[{"f":{"n":5}}]`):             `accepted values for "n"`,
	} {
		_, err := Load(strings.NewReader(formatCase(`[]`) + "\n\n" + invalidLine))
		if err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected line 3 and %s", invalidLine, err, expected)
		}
	}
}

func FuzzLoadAndScore(f *testing.F) {
	f.Add(formatCase(`[{"f":{"n":[1],"o":[{"a":[[1]]}]}}]`), `{"n":1,"o":{"a":[1]}}`)
	f.Fuzz(func(t *testing.T, text, arguments string) {
		cases, _ := Load(strings.NewReader(text))
		for _, c := range cases {
			if r := Score(c, Answer{Calls: []Call{{"f", arguments}}}); r.Correct && len(c.ExpectedCalls) != 1 {
				t.Error("one call was correct where", len(c.ExpectedCalls), "are expected")
			}
		}
	})
}

// pickFirstAccepted replaces each list of accepted values with its first value.
func pickFirstAccepted(accepted any) any {
	object, ok := accepted.(map[string]any)
	if !ok {
		return accepted
	}
	value := map[string]any{}
	for name, values := range object {
		if firstValue := values.([]any)[0]; firstValue != "" {
			value[name] = pickFirstAccepted(firstValue)
		}
	}
	return value
}

func TestExampleCasesCanBeAnswered(t *testing.T) {
	text, err := os.ReadFile("../../../examples/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range loadCases(t, string(text)) {
		var answer Answer
		for _, expected := range c.ExpectedCalls {
			answer.Calls = append(answer.Calls, Call{expected.Tool, formatJSON(pickFirstAccepted(expected.Arguments))})
		}
		if r := Score(c, answer); !r.Correct || !r.Valid {
			t.Errorf("%s: wrong %q, invalid %q; expected neither", c.ID, r.WrongReason, r.InvalidReason)
		}
	}
}

func startEndpoint(t *testing.T, handler http.HandlerFunc) Endpoint {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Endpoint{URL: server.URL + "/v1/", Model: "m", Key: "k"}
}

func TestRunRetriesAnOverloadedEndpoint(t *testing.T) {
	attemptCount := 0
	e := startEndpoint(t, func(w http.ResponseWriter, r *http.Request) {
		var actual map[string]jsontext.Value
		_ = json.UnmarshalRead(r.Body, &actual)
		if r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer k" || string(actual["tools"]) != testTools ||
			string(actual["temperature"]) != "0" || string(actual["max_tokens"]) != "9" || actual["reasoning_effort"] != nil {
			t.Errorf("%s got %s, expected the case's tools, the defaults and the overrides", r.URL, actual)
		}
		attemptCount++
		if attemptCount == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		_, _ = io.WriteString(w, `{"choices":[{"finish_reason":"tool_calls",
			"message":{"content":null,"tool_calls":[{"function":{"name":"f","arguments":"{\"n\":1}"}}]}}],
			"usage":{"prompt_tokens":30,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":20}}}`)
	})
	e.Fields = map[string]any{"max_tokens": 9, "reasoning_effort": nil}
	r, err := e.Run(t.Context(), loadCases(t, formatCase(`[{"f":{"n":[1]}}]`))[0])
	if err != nil || !r.Correct || !r.Valid || r.Text != "" || r.InputTokens != 30 || r.CachedTokens != 20 || r.OutputTokens != 7 {
		t.Errorf("got %+v, %v, expected a correct result with the token counts 30, 20 and 7", r, err)
	}
}

func TestRunDistinguishesCaseErrorsFromFatalErrors(t *testing.T) {
	c := loadCases(t, formatCase(`[]`))[0]
	for _, test := range []struct {
		status                      int
		body                        string
		isFatal, isUnsupportedField bool
	}{
		{status: 400, body: `{"error":{"message":"too long"}}`},
		{status: 500, body: "broken"},
		{status: 200, body: "<html>"},
		{status: 401, isFatal: true},
		{status: 404, isFatal: true},
		{status: 400, body: `{"error":{"message":"unknown field chat_template_kwargs"}}`, isFatal: true, isUnsupportedField: true},
	} {
		r, err := startEndpoint(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		}).Run(t.Context(), c)
		_, isUnsupportedField := errors.AsType[*UnsupportedFieldError](err)
		if (err != nil) != test.isFatal || r.Failed == test.isFatal || r.Correct || r.Valid ||
			isUnsupportedField != test.isUnsupportedField {
			t.Errorf("got %+v, %v, expected %+v", r, err, test)
		}
	}

	unresponsive := startEndpoint(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	unresponsive.Timeout = 10 * time.Millisecond
	if r, err := unresponsive.Run(t.Context(), c); err != nil || !r.Failed {
		t.Errorf("after a timeout: got %+v, %v, expected a failed result", r, err)
	}
}

func TestSummary(t *testing.T) {
	var output strings.Builder
	err := Summarize([]Result{
		{ID: "a", Category: "one", Correct: true, Valid: true,
			Answer: Answer{Milliseconds: 10, InputTokens: 9, CachedTokens: 4, OutputTokens: 2}},
		{ID: "b", Category: "one", Valid: true, WrongReason: "expected 1 call, got no call",
			Answer: Answer{Milliseconds: 30, Text: "No\n\x1b[2Jway"}},
		{ID: "c", Category: "two", Failed: true, WrongReason: "no reply", Answer: Answer{Milliseconds: 999}},
	}).Print(&output)
	const expected = `b
  wrong    expected 1 call, got no call
  said     No [2Jway

c
  wrong    no reply

category  cases  correct  valid     failed  p50 ms  p95 ms  tokens in  cached  tokens out
one       2      1 (50%)  2 (100%)  0       10      30      9          4       2
two       1      0 (0%)   0 (0%)    1       0       0       0          0       0
total     3      1 (33%)  2 (67%)   1       10      30      9          4       2
`
	if err != nil || output.String() != expected {
		t.Errorf("got %v and\n%s\nexpected\n%s", err, output.String(), expected)
	}
}
