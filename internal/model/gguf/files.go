package gguf

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io/fs"
)

type object = map[string]any

// ReadFile returns the contents that the named file would have in a model directory, or fs.ErrNotExist.
func (m Metadata) ReadFile(name string) ([]byte, error) {
	var content object
	switch name {
	case "tokenizer.json":
		var err error
		content, err = m.buildTokenizerJSON()
		if err != nil {
			return nil, err
		}
	case "tokenizer_config.json":
		content = m.buildTokenizerConfig()
	case "generation_config.json":
		content = m.buildGenerationConfig()
	default:
		return nil, fmt.Errorf("a GGUF file has no %s: %w", name, fs.ErrNotExist)
	}
	return json.Marshal(content, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// getSpecialTokenID returns the ID of the token that has role, such as "bos".
func (m Metadata) getSpecialTokenID(role string) (int, bool) {
	id, ok := m["tokenizer.ggml."+role+"_token_id"].(float64)
	return int(id), ok && 0 <= id && id < float64(len(m.tokens()))
}

func (m Metadata) tokens() []string { return getValue[[]string](m, "tokenizer.ggml.tokens") }

func (m Metadata) buildTokenizerConfig() object {
	templates := []object{{"name": "default", "template": m["tokenizer.chat_template"]}}
	if toolUseTemplate, ok := m["tokenizer.chat_template.tool_use"]; ok {
		templates = append(templates, object{"name": "tool_use", "template": toolUseTemplate})
	}
	config := object{"chat_template": templates}
	for _, role := range []string{"bos", "eos"} {
		if id, ok := m.getSpecialTokenID(role); ok {
			config[role+"_token"] = m.tokens()[id]
		}
	}
	return config
}

func (m Metadata) buildGenerationConfig() object {
	config := object{}
	for name, key := range map[string]string{
		"temperature": "temp", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat",
	} {
		if value, ok := m["general.sampling."+key].(float64); ok {
			config[name] = float32(value) // the stored type, so that 0.6 is encoded as 0.6
		}
	}
	var endTokenIDs []int
	for _, role := range []string{"eos", "eot", "eom"} {
		if id, ok := m.getSpecialTokenID(role); ok {
			endTokenIDs = append(endTokenIDs, id)
		}
	}
	config["eos_token_id"] = endTokenIDs
	return config
}
