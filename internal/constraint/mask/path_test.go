package mask_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
)

func rankRequiredFirst(field grammar.Field) int {
	if field.IsRequired {
		return 0
	}
	return 1
}

func TestPathsFollowSchemaAndStyle(t *testing.T) {
	v := trainedVocab()
	const prefix = `{"name": "get_weather", "arguments": `
	for outputText, expected := range map[string][]string{
		``:                           {`{"location": "`},
		`{"location": "`:             {``},
		`{"location": "Cork`:         {`", "days": `},
		`{"location":"Cork`:          {`","days":`},
		"{\n  \"days\": 2":           {",\n  \"location\": \""},
		`{"unit": "f`:                {`ahrenheit", "location": "`},
		`{"days": 1, "location": "x`: {`", "unit": "`, `"}}`},
	} {
		var actual []string
		for _, path := range v.matchPrefix(buildCallTree("get_weather"), prefix+outputText).ListPaths(rankRequiredFirst) {
			actual = append(actual, path.Text)
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("after %q: got the paths %q, expected %q", outputText, actual, expected)
		}
	}
}

func TestPathsLeaveFreeTextThroughMarkers(t *testing.T) {
	v := trainedVocab()
	const expected = `ol_call>[{"name": "`
	paths := v.matchPrefix(buildTextOrCalls(), "so <to").ListPaths(rankRequiredFirst)
	if len(paths) == 0 || !strings.HasPrefix(paths[0].Text, expected) {
		t.Errorf("inside a marker: got %+v, expected a path that starts with %q", paths, expected)
	}
	paths = v.NewMatcher(buildMarkedCalls(v)).ListPaths(rankRequiredFirst)
	if !slices.ContainsFunc(paths, func(path mask.Path) bool { return path.ControlToken == v.getControlToken("<tool_call>") }) {
		t.Errorf("in free text: got %+v, expected a path with <tool_call>", paths)
	}
}
