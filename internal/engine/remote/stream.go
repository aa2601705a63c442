package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/token"
)

var errInvalidTokenID = errors.New("an event has a token ID outside the model's vocabulary")

// A streamDecoder converts the server-sent events of one attempt into chunks.
type streamDecoder struct {
	*Engine
	request     *engine.Request
	attempt     *replica.Attempt
	body        io.Reader
	promptUsage *engine.Chunk // receives CachedTokens and UncomputedPromptTokens

	yield             func(engine.Chunk, error) bool
	isConsumerStopped bool // yield has returned false

	pendingTokens  []token.ID // not yet yielded
	confirmedCount int        // the number of pendingTokens that may be yielded
	receivedCount  int        // output tokens in the events
	generatedCount int        // output tokens, as reported by the engine
	hasEndToken    bool       // an end-of-turn token has been received
	finishReason   engine.FinishReason

	chain            *blockChain // set at the first token, if the engine reports cached tokens at the end
	isCachedReported bool
	hasCacheHit      bool // the engine has reported a positive count
	isProbed         bool // promptUsage has the cached count of a probe; this request's own count includes what the probe computed
}

// Read yields the confirmed tokens before it blocks, so that events that arrive together form one chunk.
func (d *streamDecoder) Read(buffer []byte) (int, error) {
	if !d.flushTokens() {
		return 0, context.Canceled
	}
	byteCount, err := d.body.Read(buffer)
	if byteCount > 0 && buffer[0] == ':' { // an SSE comment
		d.attempt.ExtendTimeout()
	}
	return byteCount, err
}

// decodeEvents reads the stream to its end, and yields the last chunk unless it returns an error.
func (d *streamDecoder) decodeEvents() error {
	for event, err := range api.ReadEvents(d) {
		if err != nil && (d.isConsumerStopped || d.finishReason == engine.FinishNone) {
			return err
		}
		if err != nil || string(event) == "[DONE]" {
			continue // reading to EOF lets the connection be reused
		}
		isLast, err := d.decodeEvent(event)
		if err != nil {
			return err
		}
		if isLast {
			break
		}
		d.confirmTokens()
	}
	if d.finishReason == engine.FinishNone {
		return llamada.ErrTruncated
	}
	d.yield(d.newLastChunk(), nil)
	return nil
}

// decodeEvent applies one event. isLast is true if the rest of the stream must be ignored.
func (d *streamDecoder) decodeEvent(event []byte) (isLast bool, err error) {
	if !gjson.ValidBytes(event) {
		return false, errInvalidJSON
	}
	paths := &d.Kind.paths
	if errorObject := getField(event, "error"); errorObject.Type != gjson.Null {
		return true, d.decodeError(errorObject.Raw)
	}
	reason := getField(event, paths.finishReason).Str
	if reason != "" && reason != d.Kind.endOfTurnReason && reason != d.Kind.lengthReason && !d.hasEndToken {
		return true, d.decodeError(getField(event, paths.abort).Raw)
	}
	for _, path := range paths.cachedCounts {
		if count := getField(event, path); count.Type == gjson.Number {
			d.setCachedTokens(int(count.Int()))
		}
	}
	if getField(event, paths.prefillEvent).Exists() {
		computedCount := max(int(getField(event, paths.computedCount).Int()), d.promptUsage.CachedTokens)
		d.promptUsage.UncomputedPromptTokens = max(0, min(d.promptUsage.UncomputedPromptTokens, len(d.request.Prompt)-computedCount))
		return false, nil // llama-server may fill the other fields from an earlier request
	}
	generatedCount := int(getField(event, paths.generatedCount).Int())
	ids, err := d.decodeTokens(event, generatedCount)
	if err != nil || d.hasEndToken && len(ids) > 0 {
		return true, err
	}
	if len(ids) > 0 || reason != "" {
		d.recordComputed(ids)
	}
	d.generatedCount = max(d.generatedCount, generatedCount)
	isPastLimit := d.appendTokens(ids)
	switch {
	case d.hasEndToken || isPastLimit:
	case reason == d.Kind.endOfTurnReason:
		d.finishReason = engine.FinishEndOfTurn
	case reason == d.Kind.lengthReason:
		d.finishReason = engine.FinishLength
	}
	return isPastLimit, nil
}

// getField first searches event for the last key of path, which is much faster when the key is absent, as most are.
func getField(event []byte, path string) gjson.Result {
	if path == "" || !bytes.Contains(event, []byte(path[strings.LastIndexByte(path, '.')+1:])) {
		return gjson.Result{}
	}
	return gjson.GetBytes(event, path)
}

// decodeError returns the error for an error object in the stream, or nil if the object marks the token limit.
func (d *streamDecoder) decodeError(errorObject string) error {
	var fields struct {
		Message    string `json:"message"`
		Code       any    `json:"code"` // an HTTP status, or a string
		StatusCode int    `json:"status_code"`
	}
	// An object of another shape has no status.
	_ = json.Unmarshal([]byte(errorObject), &fields, jsontext.AllowInvalidUTF8(true))
	if strings.HasPrefix(fields.Message, "Failed to parse input") {
		// Some builds of llama-server send this when the token limit falls inside a UTF-8 character.
		d.finishReason = cmp.Or(d.finishReason, engine.FinishLength)
		return nil
	}
	code, _ := fields.Code.(float64)
	return classifyError(cmp.Or(int(code), fields.StatusCode), []byte(errorObject))
}

// decodeTokens returns the tokens of event that no earlier event had.
func (d *streamDecoder) decodeTokens(event []byte, generatedCount int) ([]token.ID, error) {
	values := getField(event, d.Kind.paths.tokenIDs).Array()
	if d.Kind.isCumulative && len(values) == generatedCount {
		values = values[min(d.receivedCount, generatedCount):]
	}
	ids := make([]token.ID, len(values))
	for i, value := range values {
		if value.Type != gjson.Number || value.Num < 0 || value.Num >= float64(d.Tokenizer.VocabSize()) {
			return nil, errInvalidTokenID
		}
		ids[i] = token.ID(value.Num)
	}
	if d.Kind.paths.text == "" {
		return ids, nil
	}
	return recoverOmittedTokens(d.Tokenizer, ids, getField(event, d.Kind.paths.text).Str), nil
}

// setCachedTokens applies a reported count, which replaces an estimate.
func (d *streamDecoder) setCachedTokens(count int) {
	d.hasCacheHit = d.hasCacheHit || count > 0
	if d.isProbed {
		return
	}
	if !d.isCachedReported {
		d.isCachedReported, d.promptUsage.CachedTokens = true, 0
	}
	d.promptUsage.CachedTokens = max(d.promptUsage.CachedTokens, count)
}

// recordComputed records that the engine has computed the whole prompt, and has generated ids.
func (d *streamDecoder) recordComputed(ids []token.ID) {
	d.promptUsage.UncomputedPromptTokens = 0
	if !d.Kind.reportsCachedAtEnd {
		return
	}
	if d.chain == nil {
		var estimate int
		d.chain, estimate = d.getCacheEstimator(d.attempt.URL()).recordPrompt(d.request.CacheScope, d.request.Prompt)
		if !d.isCachedReported && !d.isProbed {
			d.promptUsage.CachedTokens = estimate
		}
	}
	d.chain.appendTokens(ids)
}

// appendTokens adds ids to the pending tokens, up to an end-of-turn token or MaxTokens.
func (d *streamDecoder) appendTokens(ids []token.ID) (isPastLimit bool) {
	if remainingCount := d.request.MaxTokens - d.receivedCount; len(ids) > remainingCount {
		ids, d.finishReason, isPastLimit = ids[:remainingCount], engine.FinishLength, true
	}
	d.receivedCount += len(ids)
	if index := slices.IndexFunc(ids, func(id token.ID) bool { return slices.Contains(d.EndTokens, id) }); index >= 0 {
		ids, d.hasEndToken, d.finishReason = ids[:index], true, engine.FinishEndOfTurn
	}
	d.pendingTokens = append(d.pendingTokens, ids...)
	return isPastLimit
}

// confirmTokens marks the pending tokens that may be yielded. The last tokens of the output wait for the usage
// that follows them. A control token waits for the next event, which shows whether it ended the turn.
func (d *streamDecoder) confirmTokens() {
	if d.finishReason != engine.FinishNone {
		return
	}
	d.confirmedCount = len(d.pendingTokens)
	if d.isLastTokenControl() {
		d.confirmedCount--
	}
}

// flushTokens yields the confirmed tokens, and reports whether the consumer is still reading.
func (d *streamDecoder) flushTokens() bool {
	if d.confirmedCount > 0 && !d.isConsumerStopped {
		chunk := engine.Chunk{Tokens: slices.Clip(d.pendingTokens[:d.confirmedCount]), CachedTokens: d.promptUsage.CachedTokens}
		d.pendingTokens, d.confirmedCount = d.pendingTokens[d.confirmedCount:], 0
		d.isConsumerStopped = !d.yield(chunk, nil)
	}
	return !d.isConsumerStopped
}

func (d *streamDecoder) newLastChunk() engine.Chunk {
	d.recordComputed(nil)
	if d.Kind.reportsCachedAtEnd {
		if d.hasCacheHit || d.isProbed && d.generatedCount > 0 {
			d.chain.isProbeDisabled.Store(!d.hasCacheHit)
		}
		if d.isCachedReported || d.hasCacheHit {
			d.chain.hasReported.Store(true)
		} else if d.generatedCount > 0 && d.chain.hasReported.Load() { // the usage event came without a count
			d.setCachedTokens(0)
		}
	}
	if d.finishReason == engine.FinishEndOfTurn && !d.hasEndToken {
		// The engine ended the turn at a token that the family does not list as end-of-turn, or that it did not send.
		if d.isLastTokenControl() {
			d.pendingTokens = d.pendingTokens[:len(d.pendingTokens)-1]
		} else {
			d.receivedCount++
		}
	}
	chunk := engine.Chunk{Tokens: d.pendingTokens, CachedTokens: d.promptUsage.CachedTokens, FinishReason: d.finishReason}
	if d.generatedCount > 0 && d.generatedCount <= d.request.MaxTokens { // this count is billed
		chunk.UnreportedOutputTokens = d.generatedCount - d.receivedCount
	}
	return chunk
}

func (d *streamDecoder) isLastTokenControl() bool {
	return len(d.pendingTokens) > 0 && d.Tokenizer.Piece(d.pendingTokens[len(d.pendingTokens)-1]).IsControl
}
