// Package pipelinetest holds the helpers that the tests of the engine path and the hosted path share.
package pipelinetest

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/testutil"
)

// DecodeRequest decodes a Chat request with the given fields, over a default user message and seed.
func DecodeRequest(t *testing.T, fields string) *llamada.Request {
	t.Helper()
	body := map[string]jsontext.Value{"messages": []byte(`[{"role": "user", "content": "Hi"}]`), "seed": []byte("1")}
	if err := json.Unmarshal([]byte("{"+fields+"}"), &body); err != nil {
		t.Fatal(err)
	}
	request, _, err := chat.Dialect{}.Decode(testutil.Must(json.Marshal(body)))
	if err != nil {
		t.Fatal(err)
	}
	return request
}

// FormatMessages returns the "messages" field of a Chat request.
func FormatMessages(messages ...string) string {
	return `"messages": [` + strings.Join(messages, ",") + "]"
}

// AssertReply compares a reply's ending and parts. A part is formatted as its tool or kind, a colon and its text.
func AssertReply(t *testing.T, reply *llamada.Reply, expectedEnding llamada.Ending, expectedParts ...string) {
	t.Helper()
	var parts []string
	for _, part := range reply.Message.Parts {
		parts = append(parts, cmp.Or(part.Tool, string(part.Kind))+":"+part.Text)
	}
	if reply.Ending != expectedEnding || !slices.Equal(parts, expectedParts) {
		t.Errorf("got %s %q, expected %s %q", reply.Ending, parts, expectedEnding, expectedParts)
	}
}
