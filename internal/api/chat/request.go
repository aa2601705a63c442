// Package chat implements OpenAI's Chat Completions API, as a server and as a client.
package chat

import (
	"cmp"
	"strconv"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// Dialect implements [api.Dialect].
type Dialect struct{}

type decoder struct {
	api.Builder
	body             *api.Field
	isLegacy         bool // the request uses functions, so the reply uses function_call
	hasDeferredTools bool
}

// Decode implements [api.Dialect].
func (Dialect) Decode(data []byte) (*llamada.Request, api.Encoder, error) {
	body, err := api.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	d := &decoder{body: body}
	d.Model = body.Get("model").Text()
	rejectUnsupportedFields(body)
	for message := range body.Get("messages").Items() {
		d.readMessage(message)
	}
	d.readTools()
	d.readFormat(body.Get("response_format"))
	d.readReasoning()
	d.readSampling()
	d.AddNotice(body.Get("verbosity"), api.DescribeVerbosity(body.Get("verbosity")))

	encode := completionEncoder{isLegacy: d.isLegacy}.encode
	if body.Get("stream").Bool() {
		includeUsage := body.Get("stream_options").Get("include_usage").Bool()
		encode = api.NewSSEEncoder(api.WithDeltaTemplate(&streamer{isLegacy: d.isLegacy, includeUsage: includeUsage}), &d.Request)
	}
	if d.hasDeferredTools {
		encode = omitToolSearches(encode)
	}
	var fieldNames api.FieldNameMap
	if d.isLegacy {
		fieldNames = api.FieldNameMap{"tools": "functions", "tool_choice": "function_call"}
	}
	return d.Build(body, fieldNames, encode)
}

func (d *decoder) readFormat(format *api.Field) {
	if !format.IsPresent() {
		return
	}
	jsonSchema := format.Get("json_schema")
	topLevelSchema := format.Get("schema") // llama-server's location for the schema
	switch kind := format.Get("type").Require().ReadEnum("text", "json_object", "json_schema"); {
	case kind == "text":
	case kind == "json_object" && !topLevelSchema.IsPresent():
		d.JSON = &llamada.JSONOutput{}
	case jsonSchema.Get("schema").IsPresent():
		d.JSON = &llamada.JSONOutput{Schema: jsonSchema.Get("schema").Raw(), Description: jsonSchema.Get("description").Text()}
	case topLevelSchema.IsPresent():
		d.JSON = &llamada.JSONOutput{Schema: topLevelSchema.Raw()}
	default:
		jsonSchema.Get("schema").Fail(`is required; for any JSON object, use the type "json_object"`)
	}
}

func (d *decoder) readReasoning() {
	reasoning := d.body.Get("reasoning") // OpenRouter's field
	d.Effort = cmp.Or(api.ReadEffort(d.body.Get("reasoning_effort")), api.ReadEffort(reasoning.Get("effort")))
	d.ReasoningTokens = api.ReadLimit(reasoning.Get("max_tokens"))
	if reasoning.Get("enabled").Bool() || d.ReasoningTokens > 0 {
		d.Effort = cmp.Or(d.Effort, llamada.EffortMedium)
	}
	variables := d.body.Get("chat_template_kwargs")
	variables.Get("enable_thinking").Bool() // a type check, since a template treats the string "false" as true
	d.TemplateVars = variables.Raw()
}

func (d *decoder) readSampling() {
	maxTokens, maxCompletionTokens := api.ReadLimit(d.body.Get("max_tokens")), api.ReadLimit(d.body.Get("max_completion_tokens"))
	d.MaxTokens = min(cmp.Or(maxTokens, maxCompletionTokens), cmp.Or(maxCompletionTokens, maxTokens))
	d.Stop = api.ReadStopSequences(d.body.Get("stop"))
	d.Sampling = api.ReadSampling(d.body)
	d.Sampling.LogitBias = map[int]float64{}
	biases := d.body.Get("logit_bias")
	for key, bias := range biases.Members() {
		id, err := strconv.Atoi(key)
		if err != nil {
			biases.Fail("its keys must be token ids, not %.100q", key)
		}
		d.Sampling.LogitBias[id] = bias.Float()
	}
}
