package template_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/golden"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A goldenConversation is an element of testdata/conversations.json, in the format of apply_chat_template.
type goldenConversation struct {
	Name      string           `json:"name"`
	Tools     []jsontext.Value `json:"tools"`
	Variables jsontext.Value   `json:"variables"`
	Messages  []struct {
		Role      string `json:"role"`
		Content   string `json:"content"`
		Reasoning string `json:"reasoning_content"`
		CallID    string `json:"tool_call_id"`
		Calls     []struct {
			ID       string `json:"id"`
			Function struct {
				Name      string         `json:"name"`
				Arguments jsontext.Value `json:"arguments"`
			} `json:"function"`
		} `json:"tool_calls"`
	} `json:"messages"`
}

func (c goldenConversation) toInput() template.Input {
	input := template.Input{Tools: c.Tools, Vars: []jsontext.Value{c.Variables}}
	for _, m := range c.Messages {
		message := template.Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, CallID: m.CallID}
		for _, call := range m.Calls {
			message.Calls = append(message.Calls, template.Call{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
		input.Messages = append(input.Messages, message)
	}
	return input
}

func TestPromptsMatchGoldenFile(t *testing.T) {
	type testInput struct {
		Directory    string         `json:"directory"`
		Template     string         `json:"template"`
		Conversation jsontext.Value `json:"conversation"`
		templateName string
	}
	type result struct {
		Prompt string `json:"prompt"`
		Error  string `json:"error"`
	}
	var conversations []jsontext.Value
	if err := json.Unmarshal(testutil.Must(os.ReadFile("testdata/conversations.json")), &conversations); err != nil {
		t.Fatal(err)
	}
	var inputs []testInput
	directory := tinymodel.Write(t, tinymodel.Options{Markers: true})
	for _, path := range []string{
		"../../testutil/tinymodel/plain.jinja", "../../testutil/tinymodel/markers.jinja",
		"testdata/tagged.jinja", "testdata/macros.jinja", "testdata/strict.jinja",
	} {
		for _, conversation := range conversations {
			inputs = append(inputs, testInput{directory, string(testutil.Must(os.ReadFile(path))), conversation, filepath.Base(path)})
		}
	}

	for i, expected := range golden.Load[result](t, "prompts", inputs) {
		var conversation goldenConversation
		if err := json.Unmarshal(inputs[i].Conversation, &conversation); err != nil {
			t.Fatal(err)
		}
		t.Run(inputs[i].templateName+"/"+conversation.Name, func(t *testing.T) {
			var actual result
			pieces, err := mustLoad(t, inputs[i].Template).Render(conversation.toInput())
			if raised, ok := errors.AsType[*template.RaisedError](err); ok {
				actual.Error = raised.Message
			} else if err != nil {
				t.Fatalf("got the error %v, expected %+q", err, expected)
			}
			for _, piece := range pieces {
				actual.Prompt += piece.Text
			}
			if actual != expected {
				t.Errorf("\ngot      %q\nexpected %q", actual, expected)
			}
		})
	}
}
