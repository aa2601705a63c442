package main

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/model/family"
)

// llama-server's chat endpoint cannot give tools to a model whose template has no tool syntax. So it gets our prompt's tokens
// and a grammar for callFormat. That saves it the time for the template, the tokenizer, the schema and the parser.
var callFormat = family.Generic

const (
	// Saving prompts to RAM costs the peer time, and one slot holds every prefix that is reused here.
	commonPeerFlags = "--ctx-size " + contextTokens + " --parallel 1 --cache-ram 0 --fit off --no-warmup --metrics"

	// The fastest flags of those tried on a CPU. Flash attention is faster only for long prompts, and mmap only at start-up.
	cpuPeerFlags  = "--flash-attn off --load-mode none"
	cpuDraftFlags = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 3"

	concurrentPeerFlags = "--parallel 8 --ctx-size 16384"
)

func newPeerServer(name, ggufPath string, flags ...string) *server {
	command := []string{filepath.Join(*llamaCppDirectory, "llama-server"), "--model", ggufPath, "--threads", strconv.Itoa(*threadCount)}
	command = append(command, strings.Fields(commonPeerFlags+" "+strings.Join(flags, " ")+" "+*extraPeerFlags)...)
	return &server{name: name, ggufPath: ggufPath, command: command}
}

var rootRulePattern = regexp.MustCompile(`(?m)^root ::=`)

// buildGrammar sets r.grammar with the peer's own converter. This clears the peer's prompt cache.
func (s *server) buildGrammar(ctx context.Context, r *request) error {
	if r.Tools == nil {
		return nil
	}
	tools, err := jsonvalue.Parse(r.Tools)
	if err != nil {
		return err
	}
	const callSchemaFormat = `{"type": "object", "properties": {"name": {"const": %s}, "arguments": %s}, "required": ["name", "arguments"]}`
	var callSchemas []string // not maps, since the converter preserves the order of keys
	for _, tool := range tools.All() {
		function, arguments := tool.Get("function"), `{"type": "object"}`
		if parameters := function.Get("parameters"); parameters != nil {
			arguments = strings.ReplaceAll(parameters.Raw(), `"#/`, fmt.Sprintf(`"#/anyOf/%d/properties/arguments/`, len(callSchemas)))
		}
		callSchemas = append(callSchemas, fmt.Sprintf(callSchemaFormat, function.Get("name").Raw(), arguments))
	}
	schema := jsontext.Value(`{"anyOf": [` + strings.Join(callSchemas, ", ") + `]}`)
	response, _, err := s.postCompletion(ctx, object{"prompt": r.tokens[:1], "n_predict": 1, "json_schema": schema})
	if err != nil {
		return err
	}
	rules := rootRulePattern.ReplaceAllString(response.Settings.Grammar, "one-call ::=")
	r.grammar = fmt.Sprintf("root ::= %q one-call (%q one-call)* %q\n%s",
		callFormat.Section.Open, callFormat.Separator, callFormat.Section.Close, rules)
	return nil
}

func (s *server) sendToPeer(ctx context.Context, r *request) (eval.Result, error) {
	body := object{"prompt": r.tokens, "n_predict": r.maxTokens, "temperature": 0, "samplers": []string{"top_k"}, "top_k": 1}
	if r.grammar != "" {
		body["grammar"], body["preserved_tokens"] = r.grammar, callFormat.PlainTextMarkers
	}
	if r.grammar != "" && !r.mustCall {
		const patternTrigger = 2 // matches the text, whether the model writes it as one token or several
		body["grammar_lazy"] = true
		// The grammar must start before the closing bracket, whose token may continue with text that the format does not allow.
		trigger := strings.TrimSuffix(callFormat.Trigger, ">")
		body["grammar_triggers"] = []object{{"type": patternTrigger, "value": regexp.QuoteMeta(trigger)}}
	}
	response, latency, err := s.postCompletion(ctx, body)
	if err != nil {
		return eval.Result{}, err
	}
	answer := eval.Answer{
		FinishReason: response.StopType, InputTokens: response.InputTokens, CachedTokens: response.Timings.CachedTokens,
		OutputTokens: response.OutputTokens, Milliseconds: toMilliseconds(latency),
	}
	answer.Text, answer.Calls = parseCalls(response.Content)
	return eval.Score(r.Case, answer), nil
}

// parseCalls drops a call that the token limit truncated, as we do.
func parseCalls(content string) (text string, calls []eval.Call) {
	text, list, _ := strings.Cut(content, callFormat.Section.Open)
	decoder := jsontext.NewDecoder(strings.NewReader("["+list), jsonvalue.WireOptions)
	_, _ = decoder.ReadToken() // the opening bracket
	for {
		var call struct {
			Name      string         `json:"name"`
			Arguments jsontext.Value `json:"arguments"`
		}
		if decoder.PeekKind() != '{' || json.UnmarshalDecode(decoder, &call) != nil {
			return text, calls
		}
		calls = append(calls, eval.Call{Tool: call.Name, Arguments: string(call.Arguments)})
	}
}

type completionResponse struct {
	Content      string `json:"content"`
	StopType     string `json:"stop_type"`
	InputTokens  int    `json:"tokens_evaluated"`
	OutputTokens int    `json:"tokens_predicted"`
	Timings      struct {
		CachedTokens int `json:"cache_n"`
	} `json:"timings"`
	Settings struct {
		Grammar string `json:"grammar"`
	} `json:"generation_settings"`
}

func (s *server) postCompletion(ctx context.Context, body object) (response completionResponse, latency time.Duration, err error) {
	encodedBody := jsonvalue.Marshal(body)
	start := time.Now()
	data, err := sendHTTP(ctx, http.MethodPost, s.url+"/completion", encodedBody)
	latency = time.Since(start)
	if err == nil {
		err = json.Unmarshal(data, &response, jsonvalue.WireOptions)
	}
	return response, latency, err
}

// sendHTTP returns the response's body. A status other than 200 is a requestError.
func sendHTTP(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = requestError{fmt.Errorf("%s returned status %d: %.300s", url, response.StatusCode, data)}
	}
	return data, err
}

func toMilliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
