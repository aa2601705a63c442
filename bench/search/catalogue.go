package main

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/tools/search"
)

type object = api.Object

type toolCatalog []llamada.Tool

// collectTools returns the tools of cases, keeping the first of each name.
func collectTools(cases []eval.Case) (tools toolCatalog) {
	seen := map[string]bool{}
	for _, c := range cases {
		for _, function := range gjson.GetBytes(c.Tools, "#.function").Array() {
			if name := function.Get("name").Str; !seen[name] {
				seen[name], tools = true, append(tools, llamada.Tool{
					Name: name, Description: function.Get("description").Str, Parameters: []byte(function.Get("parameters").Raw),
					Declaration: []byte(function.Raw), Deferred: true,
				})
			}
		}
	}
	return tools
}

func (tools toolCatalog) toChatTools(isDeferred bool) jsontext.Value {
	declared := make([]jsontext.Value, len(tools))
	for i, tool := range tools {
		declared[i] = fmt.Appendf(nil, `{"type": "function", "function": %s}`, tool.Declaration)
		if isDeferred {
			declared[i] = append([]byte(`{"defer_loading": true, `), declared[i][1:]...)
		}
	}
	return jsonvalue.Marshal(declared)
}

func (tools toolCatalog) toMessagesTools(isDeferred bool) (declared []object) {
	for _, tool := range tools {
		declared = append(declared, object{"name": tool.Name, "description": tool.Description,
			"input_schema": tool.Parameters, "defer_loading": isDeferred})
	}
	if isDeferred {
		declared = append(declared, object{"type": "tool_search_tool_bm25", "name": "tool_search"})
	}
	return declared
}

func getQuestion(c eval.Case) string { return gjson.GetBytes(c.Messages, "@reverse.0.content").Str }

// computeRecall returns the fraction of cases for which a search for the question finds every expected tool.
func computeRecall(tools toolCatalog, cases []eval.Case) float64 {
	index, hitCount := search.NewIndex(tools), 0
	for _, c := range cases {
		found := index.Rank(getQuestion(c))
		if !slices.ContainsFunc(c.ExpectedCalls, func(expected eval.ExpectedCall) bool { return !slices.Contains(found, expected.Tool) }) {
			hitCount++
		}
	}
	return float64(hitCount) / float64(len(cases))
}

// measurePromptTokens returns the mean prompt tokens per case: with search, the sum of the prompts before and
// after it; without search, one prompt with the whole catalogue.
func measurePromptTokens(url string, tools toolCatalog, cases []eval.Case) (tokensWithSearch, tokensWithoutSearch float64, err error) {
	countPrompt := func(isDeferred bool, messages ...object) float64 {
		if err != nil {
			return 0
		}
		var tokens float64
		tokens, err = countTokens(url, object{"tools": tools.toMessagesTools(isDeferred), "messages": messages})
		return tokens
	}
	index := search.NewIndex(tools)
	cases = eval.SampleEvenly(cases, 30)
	for _, c := range cases {
		var references []object
		for _, name := range index.Rank(getQuestion(c)) {
			references = append(references, object{"tool_name": name})
		}
		userMessage := object{"role": "user", "content": getQuestion(c)}
		searchMessage := object{"role": "assistant", "content": []object{
			{"type": "server_tool_use", "id": "s", "name": "tool_search", "input": object{"query": getQuestion(c)}},
			{"type": "tool_search_tool_result", "tool_use_id": "s", "content": object{"tool_references": references}},
		}}
		tokensWithSearch += countPrompt(true, userMessage) + countPrompt(true, userMessage, searchMessage)
		tokensWithoutSearch += countPrompt(false, userMessage)
	}
	return tokensWithSearch / float64(len(cases)), tokensWithoutSearch / float64(len(cases)), err
}

func countTokens(url string, request object) (float64, error) {
	response, err := http.Post(url+"/messages/count_tokens", "application/json", bytes.NewReader(jsonvalue.Marshal(request)))
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("counting tokens: %s", body)
	}
	return gjson.GetBytes(body, "input_tokens").Num, err
}
