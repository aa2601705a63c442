// Package admission validates and normalizes a request before a model runs it, and limits the CPU time and the memory that
// one account's requests use until then. The engine path and the hosted path both use it.
package admission

import (
	"cmp"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// Limits on stop strings, set well above what agents send.
const (
	maxStopCount = 64
	maxStopBytes = 1024
)

// Capabilities describes the requests that a model accepts.
type Capabilities struct {
	Name            string
	NoTools, NoJSON bool
	VocabularySize  int // bounds the token IDs of logit_bias
}

// Admit returns the request as the model should receive it, or an error that names the invalid field.
func Admit(request llamada.Request, model Capabilities) (*llamada.Request, error) {
	var err error
	request.Messages, err = pairResults(request.Messages)
	err = cmp.Or(err,
		toolset.CheckTools(request.Tools, request.Choice), checkStops(request.Stop), checkSampling(request.Sampling, model.VocabularySize))
	if err != nil {
		return nil, err
	}
	if request.Prefill != "" {
		if request.JSON != nil || request.Choice.Mode == llamada.ChoiceRequired {
			return nil, llamada.Invalid("messages", "a last assistant message cannot be continued when JSON output or a call is required")
		}
		request.Effort = llamada.EffortNone // reasoning would have to precede the prefill
	}
	if model.NoJSON && request.JSON != nil {
		return nil, llamada.Invalid("response_format", "the model %q does not support JSON output", model.Name)
	}
	if model.NoTools {
		if request.Choice.Mode == llamada.ChoiceRequired {
			return nil, llamada.Invalid("tool_choice", "a call is required, but the model %q does not support tools", model.Name)
		}
		request.Tools = nil
	}
	return &request, nil
}

func checkStops(stops []string) error {
	if len(stops) > maxStopCount {
		return llamada.Invalid("stop", "%d strings are more than the limit of %d", len(stops), maxStopCount)
	}
	if i := slices.IndexFunc(stops, func(stop string) bool { return stop == "" || len(stop) > maxStopBytes }); i >= 0 {
		return llamada.Invalid("stop", "each string must have 1 to %d bytes, not %d", maxStopBytes, len(stops[i]))
	}
	return nil
}

func checkSampling(sampling llamada.Sampling, vocabularySize int) error {
	for id, bias := range sampling.LogitBias {
		if id < 0 || id >= vocabularySize {
			return llamada.Invalid("logit_bias", "%d is not a token of this model, whose IDs are 0 to %d", id, vocabularySize-1)
		}
		if err := checkRange("logit_bias", &bias, -100, 100); err != nil {
			return err
		}
	}
	if sampling.TopK != nil && *sampling.TopK < -1 {
		return llamada.Invalid("top_k", "must be a positive number of tokens, or 0 or -1 to disable it, not %d", *sampling.TopK)
	}
	return cmp.Or(
		checkRange("temperature", sampling.Temperature, 0, 2),
		checkRange("top_p", sampling.TopP, 0, 1),
		checkRange("min_p", sampling.MinP, 0, 1),
		checkRange("repetition_penalty", sampling.RepetitionPenalty, 0, 2),
		checkRange("presence_penalty", &sampling.PresencePenalty, -2, 2),
		checkRange("frequency_penalty", &sampling.FrequencyPenalty, -2, 2),
	)
}

func checkRange(field string, value *float64, minValue, maxValue float64) error {
	if value == nil || minValue <= *value && *value <= maxValue {
		return nil
	}
	return llamada.Invalid(field, "must be between %g and %g, not %g", minValue, maxValue, *value)
}
