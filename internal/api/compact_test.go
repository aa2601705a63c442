package api_test

import (
	"testing"

	"github.com/llamada/llamada/internal/api"
)

func TestCompactJSON(t *testing.T) {
	for raw, expected := range map[string]string{
		"": "",
		"{\n  \"z\": 2.50,\n  \"a b\": [1e3, null]\n}": `{"z":2.50,"a b":[1e3,null]}`,
		`"\u6771\u4eac \ud83c\udf0a \u003c\/a\u003e"`:  `"東京 🌊 </a>"`,
		`"\\u0041 \u0022\u005c\u000a\u0001 \"\t"`:      `"\\u0041 \"\\\n\u0001 \"\t"`,
	} {
		if actual := api.CompactJSON([]byte(raw)); actual != expected {
			t.Errorf("%s: got %s, expected %s", raw, actual, expected)
		}
	}
}
