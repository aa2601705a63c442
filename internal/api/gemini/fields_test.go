package gemini_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/gemini"
)

var serverToolDialect = gemini.Dialect{Sealer: dialect.Sealer, EnabledTools: func(llamada.ServerTool) bool { return true }}

func TestUnsupportedFieldsAreRejected(t *testing.T) {
	const (
		part     = `{"contents": [{"role": "user", "parts": [`
		partPath = "contents[0].parts[0]."
	)
	for _, test := range [][2]string{
		{`{"continuationToken": "t"}`, "continuationToken"},
		{`{"model_armor_config": {"promptTemplateName": "t"}}`, "model_armor_config"},
		{`{"safetySettings": [{"threshold": "BLOCK_NONE"}, {"threshold": "BLOCK_LOW_AND_ABOVE"}]}`, "safetySettings[1].threshold"},
		{`{"generationConfig": {"logprobs": 3}}`, "generationConfig.logprobs"},
		{`{"generationConfig": {"speechConfig": {"languageCode": "pt"}}}`, "generationConfig.speechConfig"},
		{`{"generationConfig": {"translationConfig": {"targetLanguageCode": "pt"}}}`, "generationConfig.translationConfig"},
		{part + `{"fileData": {"fileUri": "u"}, "videoMetadata": {"startOffset": "5s"}}]}]}`, partPath + "videoMetadata"},
		{part + `{"functionResponse": {"name": "f", "willContinue": true}}]}]}`, partPath + "functionResponse.willContinue"},
		{
			`{"contents": [{"role": "model", "parts": [{"functionCall": {"name": "f", "partialArgs": [{}]}}]}]}`,
			partPath + "functionCall.partialArgs",
		},
		{`{"tools": [{"functionDeclarations": [{"name": "f", "behavior": "NON_BLOCKING"}]}]}`, "tools[0].functionDeclarations[0].behavior"},
		{`{"tools": [{"googleSearch": {"timeRangeFilter": {"startTime": "t"}}}]}`, "tools[0].googleSearch.timeRangeFilter"},
		{`{"tools": [{"googleSearch": {"searchTypes": {"imageSearch": {}}}}]}`, "tools[0].googleSearch.searchTypes.imageSearch"},
	} {
		apitest.AssertRejected(t, serverToolDialect, map[string]string{test[0]: test[1]})
	}
}

func TestToolMetadataReachesModel(t *testing.T) {
	request := apitest.DecodeRequest(t, serverToolDialect, `{"toolConfig": {"retrievalConfig": {"latLng": {"latitude": 37}}},
		"tools": [{"functionDeclarations": [{"name": "f", "response": {"type": "INTEGER"}}]}, {"googleSearch": {}}]}`)
	for i, expected := range []string{`{"type":"integer"}`, `{"latitude":37}`} {
		if actual := request.Tools[i].Description; !strings.Contains(actual, expected) {
			t.Errorf("description of tool %d: got %q, expected it to contain %q", i, actual, expected)
		}
	}
}

func TestEngineErrorHasOwnCode(t *testing.T) {
	for kind, expected := range map[llamada.ErrorKind]string{
		llamada.KindEngine: `"ENGINE_ERROR"`, llamada.KindGeneration: `"NO_VALID_OUTPUT"`, llamada.KindInvalid: "",
	} {
		recorder := httptest.NewRecorder()
		dialect.WriteError(recorder, &llamada.Error{Kind: kind})
		apitest.AssertJSON(t, recorder.Body.String(), "error.details.0.reason", expected)
	}
}

func TestDuplicateKeysArePreserved(t *testing.T) {
	const arguments = `{"cents":999999,"cents":5}`
	call := llamada.Part{Kind: llamada.PartCall, CallID: "a", Tool: "pay", Text: arguments}
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{}`, apitest.NewTurn(llamada.EndCalls, call)),
		"candidates.0.content.parts.0.functionCall.args", arguments)
}
