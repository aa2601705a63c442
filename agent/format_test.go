package agent_test

import (
	"bytes"
	"context"
	"encoding/json" // as users' programs save messages
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/testutil"
)

// version1Files were written by the first release: a run that paused on two refunds, and the log and the claims
// after the first refund was approved and executed.
var version1Files = os.DirFS("testdata/v1")

func TestVersion1MessagesAndClaimsResume(t *testing.T) {
	saved := bytes.TrimSpace(testutil.Must(fs.ReadFile(version1Files, "messages.json")))
	var messages []llamada.Message
	if err := json.Unmarshal(saved, &messages); err != nil {
		t.Fatal(err)
	}
	if actual := testutil.Must(json.Marshal(messages)); !bytes.Equal(actual, saved) {
		t.Errorf("the messages encode as\n%s\nexpected\n%s", actual, saved)
	}
	directory := t.TempDir()
	if err := os.CopyFS(directory, testutil.Must(fs.Sub(version1Files, "claims"))); err != nil {
		t.Fatal(err)
	}
	var fixture refundFixture
	a, _ := fixture.newAgent(finalTurn)
	a.Claim, a.Approve, a.MaxParallel = agent.ClaimIn(directory), approveAll, 1
	testutil.Must(a.Run(newOwnerContext(t), messages...))
	fixture.assertState(t, "approved started, approved duplicate, approved started, approved succeeded", 700)
}

func TestLogIsWrittenInVersion1Format(t *testing.T) {
	expected := testutil.Must(fs.ReadFile(version1Files, "log.jsonl"))
	var actual bytes.Buffer
	writeRecord := agent.JSONLog(&actual)
	for line := range bytes.Lines(expected) {
		var record agent.Record
		if err := errors.Join(json.Unmarshal(line, &record), writeRecord(context.Background(), record)); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(actual.Bytes(), expected) {
		t.Errorf("the log is\n%s\nexpected\n%s", &actual, expected)
	}
}
