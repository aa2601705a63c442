package chat_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
)

// decodeReply decodes a stream of one delta followed by finishReason.
func decodeReply(delta, finishReason string) (*llamada.Reply, error) {
	stream := fmt.Sprintf("data: {\"choices\": [{\"delta\": %s}]}\n\ndata: {\"choices\": [{\"finish_reason\": %q}]}\n\ndata: [DONE]\n\n",
		delta, finishReason)
	return llamada.Collect(chat.DecodeStream(strings.NewReader(stream)))
}

func TestUnknownFinishReasonIsEngineError(t *testing.T) {
	for _, reason := range []string{"abort", "insufficient_system_resource", "error", "network_error", "cancelled", "new_reason"} {
		reply, err := decodeReply(`{"content": "Hi"}`, reason)
		if err == nil || api.ToClientError(err).Kind != llamada.KindEngine || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %+v, %v; expected a KindEngine error that names the reason", reason, reply, err)
		}
	}
}

func TestFinishReasonSynonymsAreAccepted(t *testing.T) {
	for expected, reasons := range map[llamada.Ending]string{
		llamada.EndTurn:   "stop STOP eos eos_token end_turn stop_sequence COMPLETE tool_calls null",
		llamada.EndLength: "length MAX_TOKENS model_length content_filter sensitive repetition",
	} {
		for reason := range strings.FieldsSeq(reasons) {
			if reply, err := decodeReply(`{"content": "Hi"}`, reason); err != nil || reply.Ending != expected {
				t.Errorf("%s: got %+v, %v; expected the ending %s", reason, reply, err, expected)
			}
		}
	}
}

func TestHostArgumentsKeepDuplicateKeys(t *testing.T) {
	const expected = `{"cents": 999999, "cents": 5}`
	for _, arguments := range []string{expected, fmt.Sprintf("%q", expected)} {
		reply, err := decodeReply(`{"tool_calls": [{"id": "a", "function": {"name": "pay", "arguments": `+arguments+`}}]}`, "length")
		if err != nil || len(reply.Message.Calls()) != 1 || reply.Message.Calls()[0].Text != expected {
			t.Errorf("got %+v, %v; expected one call with the arguments %s", reply, err, expected)
		}
	}
}

func TestUpstreamErrorKindsRoundTrip(t *testing.T) {
	for _, expected := range []llamada.ErrorKind{llamada.KindEngine, llamada.KindGeneration} {
		recorder := httptest.NewRecorder()
		chat.Dialect{}.WriteError(recorder, &llamada.Error{Kind: expected})
		if actual := chat.DecodeError(recorder.Code, recorder.Body.Bytes()).Kind; actual != expected || recorder.Code != 502 {
			t.Errorf("got %s with status %d, expected %s with status 502", actual, recorder.Code, expected)
		}
	}
}

func BenchmarkDecodeStream(b *testing.B) {
	const chunk = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"m",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"finish_reason":null}]}` + "\n\n"
	stream := strings.Repeat(chunk, 1000) + "data: [DONE]\n\n"
	b.ReportAllocs()
	for b.Loop() {
		if _, err := llamada.Collect(chat.DecodeStream(strings.NewReader(stream))); err != nil {
			b.Fatal(err)
		}
	}
}

func TestHostChunkVariantsAreAccepted(t *testing.T) {
	reply, err := llamada.Collect(chat.DecodeStream(strings.NewReader(`data: {"choices": [{"delta": []}], "usage": null, "model": 4}

data: {"choices": [{"delta": {"content": [{"thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Hi"}]}}], "error": null}

data: {"choices": [{"delta": {"reasoning": {}, "content": "!", "tool_calls": null}, "finish_reason": "stop"}]}

data: {"choices": [], "usage": {"prompt_tokens": "12", "completion_tokens": 3.0, "prompt_tokens_details": [], "cost": 0.5}}
`)))
	expectedUsage := llamada.Usage{Input: 12, Output: 3}
	if err != nil || reply.Usage != expectedUsage || reply.Message.Text(llamada.PartText) != "Hi!" ||
		reply.Message.Text(llamada.PartReasoning) != "Hm." {
		t.Errorf("got %+v, %v; expected the reasoning Hm., the text Hi! and the usage %+v", reply, err, expectedUsage)
	}
}
