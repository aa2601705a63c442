package chat_test

import (
	"testing"

	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/chat"
)

func TestModerationIsRejected(t *testing.T) {
	apitest.AssertRejected(t, chat.Dialect{}, map[string]string{`{"moderation": {"model": "omni"}}`: "moderation"})
}

func TestVerbosityBecomesSystemText(t *testing.T) {
	const user = `"messages": [{"role": "user", "content": "Hi"}]}`
	apitest.AssertHistory(t, apitest.DecodeRequest(t, chat.Dialect{}, `{"verbosity": "low", `+user), "system: Keep your answers concise.",
		"user: Hi")
	apitest.AssertHistory(t, apitest.DecodeRequest(t, chat.Dialect{}, `{"verbosity": "medium", `+user), "user: Hi")
}
