// Package gemini implements Google's Gemini API.
package gemini

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// Dialect implements [api.Dialect] and [api.Vendor]. Model and Method come from the URL.
type Dialect struct {
	Sealer       *api.Sealer
	EnabledTools api.EnabledTools
	Model        string
	Method       Method
}

// A Method selects the response format.
type Method int

// The methods of a model.
const (
	Generate    Method = iota
	Stream             // as server-sent events
	StreamArray        // as a JSON array with one complete response
	Count
)

type decoder struct {
	api.Builder
	sealer       *api.Sealer
	enabledTools api.EnabledTools

	serverTools    map[string]bool     // the built-in tools that are declared
	pendingCallIDs map[string][]string // the ids of the last turn's calls, by tool
	userLocation   *api.Field
	hasThought     bool // the previous part was an unencrypted thought
}

var fieldNames = api.FieldNameMap{
	"messages": "contents", "tool_choice": "toolConfig.functionCallingConfig", "stop": "generationConfig.stopSequences",
	"response_format": "generationConfig.responseMimeType", "response_format.json_schema.schema": "generationConfig.responseSchema",
	"temperature": "generationConfig.temperature", "top_p": "generationConfig.topP", "top_k": "generationConfig.topK",
	"presence_penalty": "generationConfig.presencePenalty", "frequency_penalty": "generationConfig.frequencyPenalty",
}

// getMember reads a member under its camelCase or its snake_case name, as Google's JSON mapping allows.
func getMember(f *api.Field, name string) *api.Field { return f.Get(name, toSnakeCase(name)) }

func toSnakeCase(name string) string {
	var snake strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(r))
	}
	return snake.String()
}

// visitItems calls visit for each element of an array. A single object is accepted as an array of one.
func visitItems(f *api.Field, visit func(*api.Field)) {
	if f.IsObject() {
		visit(f)
		return
	}
	for item := range f.Items() {
		visit(item)
	}
}

// Decode implements [api.Dialect].
func (dialect Dialect) Decode(data []byte) (*llamada.Request, api.Encoder, error) {
	body, err := api.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	if inner := getMember(body, "generateContentRequest"); dialect.Method == Count && inner.IsPresent() {
		body = inner
	}
	d := &decoder{sealer: dialect.Sealer, enabledTools: dialect.EnabledTools, serverTools: map[string]bool{}}
	d.Model = dialect.Model
	config, toolConfig := getMember(body, "generationConfig"), getMember(body, "toolConfig")
	rejectUnsupportedFields(body, config)
	d.userLocation = getMember(toolConfig, "retrievalConfig")
	d.readSystem(getMember(body, "systemInstruction"))
	visitItems(body.Get("contents"), d.readContent)
	visitItems(body.Get("tools"), d.readTools)
	d.readChoice(getMember(toolConfig, "functionCallingConfig"))
	d.readGeneration(config)
	d.readFormat(config)
	builder := newReplyBuilder(dialect.Sealer, d.serverTools, d.readThinking(getMember(config, "thinkingConfig")))

	return d.Build(body, fieldNames, map[Method]api.Encoder{
		Generate:    api.NewJSONEncoder(builder.buildReply),
		Stream:      api.NewSSEEncoder(&streamer{replyBuilder: builder}, &d.Request),
		StreamArray: api.NewJSONEncoder(func(reply *llamada.Reply) any { return []any{builder.buildReply(reply)} }),
		Count:       api.NewTokenCountEncoder(func(tokenCount int) object { return object{"totalTokens": tokenCount} }),
	}[dialect.Method])
}

func (d *decoder) readTools(group *api.Field) {
	for name, member := range group.Members() {
		if toSnakeCase(name) != "function_declarations" {
			d.readBuiltin(name, member)
		}
	}
	visitItems(getMember(group, "functionDeclarations"), func(declaration *api.Field) {
		tool := llamada.Tool{Name: declaration.Get("name").Require().Text(), Description: declaration.Get("description").Text()}
		api.RejectUnsupported(declaration.Get("behavior"), "every call blocks until its result", `"BLOCKING"`, `"UNSPECIFIED"`)
		tool.Description += api.DescribeResultSchema(readSchema(declaration.Get("response"), getMember(declaration, "responseJsonSchema")))
		tool.Parameters = readSchema(declaration.Get("parameters"), getMember(declaration, "parametersJsonSchema"))
		if string(tool.Parameters) == "{}" {
			tool.Parameters = nil
		}
		d.AddTool(declaration, tool)
	})
}

// readChoice treats VALIDATED as AUTO, since every call is validated against its schema.
func (d *decoder) readChoice(config *api.Field) {
	switch mode := config.Get("mode"); strings.ToUpper(mode.Text()) {
	case "", "MODE_UNSPECIFIED", "AUTO", "VALIDATED":
	case "ANY":
		d.Choice.Mode = llamada.ChoiceRequired
	case "NONE":
		d.Choice.Mode = llamada.ChoiceNone
	default:
		mode.ReadEnum("AUTO", "ANY", "NONE", "VALIDATED")
	}
	d.Choice.Allowed = getMember(config, "allowedFunctionNames").Texts()
}

func (d *decoder) readGeneration(config *api.Field) {
	d.MaxTokens, d.Stop = api.ReadLimit(getMember(config, "maxOutputTokens")), api.ReadStopSequences(getMember(config, "stopSequences"))
	d.Sampling = llamada.Sampling{
		Temperature:      api.ReadOptional(config.Get("temperature"), (*api.Field).Float),
		TopP:             api.ReadOptional(getMember(config, "topP"), (*api.Field).Float),
		TopK:             api.ReadOptional(getMember(config, "topK"), (*api.Field).Int),
		PresencePenalty:  getMember(config, "presencePenalty").Float(),
		FrequencyPenalty: getMember(config, "frequencyPenalty").Float(),
		Seed:             api.ReadOptional(config.Get("seed"), (*api.Field).Int64),
	}
}

func (d *decoder) readFormat(config *api.Field) {
	schema := readSchema(getMember(config, "responseSchema"), getMember(config, "responseJsonSchema"))
	if getMember(config, "responseMimeType").ReadEnum("text/plain", "application/json") == "application/json" || schema != nil {
		d.JSON = &llamada.JSONOutput{Schema: schema}
	}
}

// readThinking returns the value of includeThoughts.
func (d *decoder) readThinking(config *api.Field) bool {
	includeThoughts, budget := getMember(config, "includeThoughts").Bool(), getMember(config, "thinkingBudget")
	switch level := getMember(config, "thinkingLevel"); strings.ToLower(level.Text()) {
	case "", "thinking_level_unspecified":
	case "minimal", "low", "medium", "high":
		d.Effort = llamada.Effort(strings.ToLower(level.Text()))
	default:
		level.ReadEnum("MINIMAL", "LOW", "MEDIUM", "HIGH")
	}
	if budget.IsPresent() && budget.Int() == 0 {
		d.Effort = llamada.EffortNone
	} else if budget.IsPresent() || includeThoughts {
		d.Effort, d.ReasoningTokens = cmp.Or(d.Effort, llamada.EffortMedium), max(0, budget.Int())
	}
	return includeThoughts
}
