package registry

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"

	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// defaultTemperature applies when generation_config.json sets none. A low temperature gives the most accurate calls.
const defaultTemperature = 0.2

// A Definition is a model without its weights and its engine.
type Definition struct {
	modelConfig config.Model
	tokenizer   *token.Tokenizer
	family      *family.Family
	sampling    engine.Sampling
	endTokens   []token.ID
	ggufPath    string // empty unless the source is a GGUF file
	ggufWeights gguf.Weights
}

type fileReader = func(name string) ([]byte, error)

func parseDefinition(modelConfig config.Model, readFile fileReader) (*Definition, error) {
	definition := &Definition{modelConfig: modelConfig}
	if err := definition.readFiles(readFile); err != nil {
		return nil, fmt.Errorf("%s: %w", modelConfig.Source, err)
	}
	return definition, nil
}

func (d *Definition) readFiles(readFile fileReader) (err error) {
	d.tokenizer, err = token.Load(readFile)
	if err != nil {
		return err
	}
	d.family, err = family.Load(d.modelConfig.Family, readFile, d.tokenizer)
	if err != nil {
		return err
	}
	generation, err := readGenerationConfig(readFile)
	if err != nil {
		return fmt.Errorf("generation_config.json: %w", err)
	}
	d.endTokens = append(d.family.EndTokens(), generation.EndTokens...)
	d.sampling = engine.Sampling{
		Temperature: defaultTemperature, TopK: generation.TopK, TopP: generation.TopP, MinP: generation.MinP,
		RepetitionPenalty: generation.RepetitionPenalty,
	}
	if generation.Temperature != nil {
		d.sampling.Temperature = *generation.Temperature
	}
	return nil
}

// A generationConfig holds the model vendor's sampling defaults and end tokens.
type generationConfig struct {
	Temperature       *float64    `json:"temperature"`
	TopK              int         `json:"top_k"`
	TopP              float64     `json:"top_p"`
	MinP              float64     `json:"min_p"`
	RepetitionPenalty float64     `json:"repetition_penalty"`
	EndTokens         tokenIDList `json:"eos_token_id"`
}

// readGenerationConfig returns the zero value for a model that has no generation_config.json.
func readGenerationConfig(readFile fileReader) (generation generationConfig, err error) {
	data, err := readFile("generation_config.json")
	if errors.Is(err, fs.ErrNotExist) {
		return generation, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &generation, jsontext.AllowDuplicateNames(true))
	}
	return generation, err
}

// A tokenIDList is written in JSON as an array of ids, or as one id.
type tokenIDList []token.ID

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (l *tokenIDList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '0' {
		return json.UnmarshalDecode(decoder, (*[]token.ID)(l))
	}
	*l = make(tokenIDList, 1)
	return json.UnmarshalDecode(decoder, &(*l)[0])
}

// NewPipeline returns a pipeline that can prepare prompts. It has no engine.
func (d *Definition) NewPipeline() *pipeline.Pipeline {
	return &pipeline.Pipeline{
		Name: d.modelConfig.Name, Tokenizer: d.tokenizer, Family: d.family, Sampling: d.sampling,
		NoTools: isFalse(d.modelConfig.Tools), NoJSON: isFalse(d.modelConfig.JSON),
	}
}

func isFalse(setting *bool) bool { return setting != nil && !*setting }

// newModel connects the definition to an engine.
func (d *Definition) newModel(modelEngine engine.Engine, loadReporter engine.LoadReporter, contextTokens int) *Model {
	p := d.NewPipeline()
	p.Engine, p.ContextTokens = modelEngine, contextTokens
	model := &Model{
		Model: gateway.Model{Model: p, Context: contextTokens, Tools: !p.NoTools, JSON: !p.NoJSON,
			Reasoning: d.family.SupportsReasoning},
		FamilyDescription: d.family.Name,
		loadReporter:      loadReporter,
		invalidCount:      &p.InvalidCount,
	}
	if d.modelConfig.Family == "" && d.family.Format == family.Generic {
		model.FamilyDescription += " (no known call syntax in its template, so tools go through the prompt)"
	}
	return model
}
