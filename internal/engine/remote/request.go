package remote

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strconv"
	"weak"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/token"
)

const maxGrammarCacheBytes = 64 << 20

// The engines sample in float32, where smaller values round to 0 or make the logits infinite.
const (
	minTemperature       = 1e-5 // below it, sampling is greedy
	minTopP              = 1e-6 // selects only the most probable token
	minRepetitionPenalty = 0.01
)

// encodeRequest returns the JSON body of a completion request.
func (e *Engine) encodeRequest(request engine.Request) ([]byte, error) {
	if err := e.validateSampling(request.Sampling); err != nil {
		return nil, err
	}
	request.Sampling = normalizeSampling(request.Sampling, e.Tokenizer.VocabSize())
	fields := e.Kind.newRequest(request, e.EndTokens)
	var exportedGrammar jsontext.Value
	if !request.IsGrammarOptional { // a grammar disables the engines' fastest sampling paths
		var err error
		exportedGrammar, err = e.exportGrammar(request.Grammar)
		if err != nil {
			return nil, llamada.Invalid("tools", "this model's engine does not support the grammar: %v", err)
		}
		e.Kind.setGrammar(fields, exportedGrammar)
	}
	const bytesPerID, otherFieldBytes = 7, 512
	buffer := bytes.NewBuffer(make([]byte, 0, len(exportedGrammar)+bytesPerID*len(request.Prompt)+otherFieldBytes))
	if err := json.MarshalWrite(buffer, fields); err != nil {
		return nil, err
	}
	// The prompt is most of the body, and strconv encodes it several times faster than the JSON encoder.
	buffer.Truncate(buffer.Len() - len("}"))
	buffer.WriteString(`,"` + e.Kind.promptKey + `":[`)
	body := buffer.Bytes()
	for _, id := range request.Prompt {
		body = append(strconv.AppendInt(body, int64(id), 10), ',')
	}
	return append(bytes.TrimSuffix(body, []byte(",")), "]}"...), nil
}

// validateSampling rejects values that an engine's API accepts but its sampler cannot compute.
// The pipeline has already checked the ranges that all engines share.
func (e *Engine) validateSampling(s engine.Sampling) error {
	if limit := e.Kind.maxLogitBiasEntries; limit > 0 && len(s.LogitBias) > limit {
		return llamada.Invalid("logit_bias", "has %d entries, and this model's engine accepts at most %d", len(s.LogitBias), limit)
	}
	if s.RepetitionPenalty > 0 && s.RepetitionPenalty < minRepetitionPenalty {
		return llamada.Invalid("repetition_penalty", "is %g, and must be at least %g", s.RepetitionPenalty, minRepetitionPenalty)
	}
	return nil
}

// normalizeSampling replaces values outside an engine's int32 and float32 ranges with equivalent ones.
func normalizeSampling(s engine.Sampling, vocabularySize int) engine.Sampling {
	if s.Temperature < minTemperature {
		s.Temperature = 0
	}
	if s.TopK >= vocabularySize {
		s.TopK = 0
	}
	s.TopP = max(cmp.Or(s.TopP, 1), minTopP)
	s.RepetitionPenalty = cmp.Or(s.RepetitionPenalty, 1)
	return s
}

// newSamplingFields sets every parameter but the seed, so that no engine's default applies.
func newSamplingFields(s engine.Sampling) object {
	fields := object{
		"temperature": s.Temperature, "top_k": s.TopK, "top_p": s.TopP, "min_p": s.MinP,
		"repetition_penalty": s.RepetitionPenalty, "presence_penalty": s.PresencePenalty, "frequency_penalty": s.FrequencyPenalty,
	}
	if len(s.LogitBias) > 0 {
		fields["logit_bias"] = s.LogitBias
	}
	return fields
}

func setCacheSalt(fields object, cacheScope string) {
	if cacheScope != "" {
		digest := sha256.Sum256([]byte(cacheScope))
		fields["cache_salt"] = hex.EncodeToString(digest[:])
	}
}

// exportGrammar returns tree as a JSON string. A tree belongs to one cache scope, so its cache entry does too.
func (e *Engine) exportGrammar(tree *grammar.Tree) (jsontext.Value, error) {
	key := weak.Make(tree)
	if quoted, ok := e.exportedGrammars.Get(key); ok {
		return quoted, nil
	}
	text, err := e.Kind.grammarTarget.Export(AllowEndTokens(tree, e.EndTokens))
	if err != nil {
		return nil, err
	}
	quoted, _ := jsontext.AppendQuote(nil, text) // the error reports invalid UTF-8, which is replaced
	e.exportedGrammars.Put(key, quoted, cap(quoted), maxGrammarCacheBytes)
	return quoted, nil
}

// AllowEndTokens allows one of endTokens after tree. An engine may have fewer end-of-turn
// tokens than the model's family, and would then force a finished model into another call.
func AllowEndTokens(tree *grammar.Tree, endTokens []token.ID) *grammar.Tree {
	alternatives := make([]*grammar.Tree, len(endTokens))
	for i, id := range endTokens {
		alternatives[i] = grammar.Token(id)
	}
	return grammar.Seq(tree, grammar.Repeat(grammar.Alt(alternatives...), 0, 1))
}
