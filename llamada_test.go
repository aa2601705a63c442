package llamada_test

import (
	"errors"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
)

func TestCollectAssemblesReply(t *testing.T) {
	reply, err := llamada.Collect(apitest.NewTurn(llamada.EndLength, apitest.ReasoningPart, apitest.TextPart, apitest.FirstCall,
		apitest.TruncatedCall))
	if err != nil || reply.Model != "m" || reply.Ending != llamada.EndLength || reply.Usage != apitest.Usage {
		t.Fatalf("got %+v, %v; expected model m, ending length and usage %+v", reply, err, apitest.Usage)
	}
	if calls := reply.Message.Calls(); len(calls) != 1 || calls[0].Text != apitest.FirstCall.Text {
		t.Errorf("complete calls: got %+v, expected only %+v", calls, apitest.FirstCall)
	}
	if actual := reply.Message.Text(llamada.PartText); actual != apitest.TextPart.Text {
		t.Errorf("text: got %q, expected %q", actual, apitest.TextPart.Text)
	}
}

func TestCollectReturnsStreamErrors(t *testing.T) {
	cause := errors.New("cause")
	if _, err := llamada.Collect(llamada.Fail(cause)); !errors.Is(err, cause) {
		t.Errorf("got %v, expected %v", err, cause)
	}
	if _, err := llamada.Collect(func(func(llamada.Event, error) bool) {}); !errors.Is(err, llamada.ErrTruncated) {
		t.Errorf("got %v, expected %v", err, llamada.ErrTruncated)
	}
}

func TestErrorMessageFollowsField(t *testing.T) {
	original := llamada.InvalidAt(llamada.ToolPath(2, "function.name"), "is %q", "a: b")
	for _, test := range []struct {
		err            *llamada.Error
		field, message string
	}{
		{original.WithPath(llamada.MessagePath(7, "")), "messages[7]", `messages[7]: is "a: b"`},
		{original.WithField("tools[0].name"), "tools[0].name", `tools[0].name: is "a: b"`},
		{original, "tools[2].function.name", `tools[2].function.name: is "a: b"`},
		{(&llamada.Error{Field: "model", Message: "No such model."}).WithField("name"), "name", "No such model."},
	} {
		if test.err.Field != test.field || test.err.Message != test.message {
			t.Errorf("got %q and %q, expected %q and %q", test.err.Field, test.err.Message, test.field, test.message)
		}
	}
}
