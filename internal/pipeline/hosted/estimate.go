package hosted

import (
	"cmp"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
)

// A tokenRate converts the size of a prompt to a token count, without a tokenizer.
type tokenRate struct{ bytesPerToken, tokensPerMedia int }

var (
	typicalRate  = tokenRate{bytesPerToken: meter.BytesPerToken, tokensPerMedia: 1024}
	reservedRate = tokenRate{bytesPerToken: 1, tokensPerMedia: 32768} // for the hold, so that funds also cover dense text
	maxRate      = tokenRate{bytesPerToken: 1, tokensPerMedia: 1 << 21}
)

// A host's count is implausible past these bounds.
const (
	defaultMaxTokens    = 1 << 18 // for a request without a limit, and for reasoning, which some hosts exclude from the limit
	maxHostPromptTokens = 1 << 13 // the host's own system prompt and markup

	// Tokens that the stream does not show are markup or hidden reasoning, and take time to generate.
	baseHiddenOutputTokens    = 1 << 10
	baseHiddenReasoningTokens = 1 << 14
	maxHiddenTokensPerSecond  = 1000
)

// A host's output is aborted past maxBytesPerToken for each token of the limit, plus extraOutputBytes.
const (
	maxBytesPerToken = 16
	extraOutputBytes = 1 << 20
)

// A usageEstimator tracks the usage of one attempt. Only the host has the tokenizer, and it reports its counts at the end.
// Until then, and if they are missing or implausible, usage is an estimate.
type usageEstimator struct {
	usage           llamada.Usage
	forwardedTokens int // the estimated output tokens that the caller received

	promptSize        promptSize
	maxTokens         int
	startTime         time.Time
	isReasoningHidden bool // the request asks for reasoning, and the host has streamed none

	deltaCount, outputBytes int
}

func newUsageEstimator(request *llamada.Request, now time.Time) *usageEstimator {
	size := measurePrompt(request)
	return &usageEstimator{
		usage:             llamada.Usage{Input: size.countTokens(typicalRate)},
		promptSize:        size,
		maxTokens:         cmp.Or(request.MaxTokens, defaultMaxTokens),
		startTime:         now,
		isReasoningHidden: request.Effort != "" && request.Effort != llamada.EffortNone,
	}
}

// observeEvent returns the number of tokens by which the estimate of the output now exceeds usage.Output.
func (e *usageEstimator) observeEvent(event llamada.Event) int {
	if event.Kind != llamada.EventDelta {
		return 0
	}
	e.deltaCount++
	e.outputBytes += len(event.Part.Text)
	e.isReasoningHidden = e.isReasoningHidden && event.Part.Kind != llamada.PartReasoning
	return min(e.maxTokens, max(e.deltaCount, e.outputBytes/typicalRate.bytesPerToken)) - e.usage.Output
}

func (e *usageEstimator) isOutputTooLong() bool {
	return (e.outputBytes-extraOutputBytes)/maxBytesPerToken > e.maxTokens
}

// computeMaxError returns upper bounds on the tokens that the estimate cannot count.
func (e *usageEstimator) computeMaxError() (promptTokens, outputTokens int) {
	if e.isReasoningHidden {
		outputTokens = defaultMaxTokens
	}
	return e.promptSize.countTokens(maxRate) - e.promptSize.countTokens(typicalRate), outputTokens
}

// applyHostCounts replaces the estimates of the prompt and of the output with the host's counts, each if it is plausible.
// That prevents one wrong count from taking a caller's whole balance. The cost that the host reports applies only to the operator.
func (e *usageEstimator) applyHostCounts(counts llamada.Usage, now time.Time) (isPromptCounted bool) {
	promptTokens := counts.Input + counts.CachedInput
	isPromptCounted = promptTokens > 0 && promptTokens <= e.promptSize.countTokens(maxRate)+maxHostPromptTokens
	if isPromptCounted {
		e.usage.Input, e.usage.CachedInput = counts.Input, counts.CachedInput
	}
	explainedTokens := e.outputBytes + int(now.Sub(e.startTime).Seconds()*maxHiddenTokensPerSecond)
	maxOutputTokens := min(explainedTokens+baseHiddenOutputTokens, max(e.maxTokens, e.outputBytes))
	maxReasoningTokens := min(explainedTokens+baseHiddenReasoningTokens, defaultMaxTokens)
	if counts.Output+counts.Reasoning > 0 && counts.Output <= maxOutputTokens && counts.Reasoning <= maxReasoningTokens {
		e.usage.Output, e.usage.Reasoning = counts.Output, counts.Reasoning
	}
	return isPromptCounted
}

type promptSize struct{ messageCount, byteCount, mediaCount int }

func measurePrompt(request *llamada.Request) promptSize {
	size := promptSize{messageCount: len(request.Messages), byteCount: len(request.Prefill)}
	for _, tool := range request.Tools {
		size.byteCount += max(len(tool.Declaration), len(tool.Name)+len(tool.Description)+len(tool.Parameters)+len(tool.Lark))
	}
	if request.JSON != nil {
		size.byteCount += len(request.JSON.Schema) + len(request.JSON.Description)
	}
	for _, message := range request.Messages {
		for _, part := range message.Parts {
			size.byteCount += len(part.Text) + len(part.Tool) + len(part.CallID)
			size.mediaCount += len(part.Media)
		}
	}
	return size
}

func (s promptSize) countTokens(rate tokenRate) int {
	return max(1, s.messageCount+s.mediaCount*rate.tokensPerMedia+s.byteCount/rate.bytesPerToken)
}
