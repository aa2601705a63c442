package template

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/llamada/llamada/internal/model/token"
)

// A tokenizerConfig holds the members of tokenizer_config.json that affect rendering.
type tokenizerConfig struct {
	sources       map[string]string // template source by name
	specialTokens map[string]string // token string by variable name, such as bos_token
}

func loadTokenizerConfig(readFile func(name string) ([]byte, error), tokenizer *token.Tokenizer) (tokenizerConfig, error) {
	data, err := readFile("tokenizer_config.json")
	if errors.Is(err, fs.ErrNotExist) {
		return tokenizerConfig{specialTokens: inferSpecialTokens(tokenizer)}, nil
	} else if err != nil {
		return tokenizerConfig{}, err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(data, &members, lenientOptions); err != nil {
		return tokenizerConfig{}, fmt.Errorf("tokenizer_config.json is not a valid JSON object: %w", err)
	}
	config := tokenizerConfig{sources: parseSources(members["chat_template"]), specialTokens: map[string]string{}}
	for name, member := range members {
		if tokenString, ok := parseSpecialToken(member); ok && strings.HasSuffix(name, "_token") {
			config.specialTokens[name] = tokenString
		}
	}
	return config, nil
}

// lenientOptions accept duplicate names and unpaired surrogates, as Python's json module does.
var lenientOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// parseSources parses chat_template, which is a string or a list of named templates. Any other value yields no template.
func parseSources(member jsontext.Value) map[string]string {
	var source string
	if json.Unmarshal(member, &source, lenientOptions) == nil {
		return map[string]string{"default": source}
	}
	var templates []struct {
		Name   string `json:"name"`
		Source string `json:"template"`
	}
	sources := map[string]string{}
	if json.Unmarshal(member, &templates, lenientOptions) == nil {
		for _, named := range templates {
			sources[named.Name] = named.Source
		}
	}
	return sources
}

// parseSpecialToken parses a string, or an AddedToken object with the string in "content". It returns false for any other value,
// such as null or the boolean of add_bos_token.
func parseSpecialToken(member jsontext.Value) (string, bool) {
	var added struct {
		Content *string `json:"content"`
	}
	var target any = &added
	if member.Kind() == '"' {
		target = &added.Content
	}
	if json.Unmarshal(member, target, lenientOptions) != nil || added.Content == nil {
		return "", false
	}
	return *added.Content, true
}

// selectSources returns the template sources for requests without and with tools.
func (c tokenizerConfig) selectSources() (withoutTools, withTools string) {
	if source, ok := c.sources["tool_use"]; ok {
		return c.sources["default"], source
	}
	return c.sources["default"], c.sources["default"]
}

// inferSpecialTokens infers bos_token and eos_token from the vocabulary of a model without tokenizer_config.json. Templates would
// otherwise omit them.
func inferSpecialTokens(tokenizer *token.Tokenizer) map[string]string {
	specialTokens := map[string]string{}
	for _, pair := range [][2]string{
		{"<s>", "</s>"}, {"<bos>", "<eos>"}, {"<|begin_of_text|>", "<|eot_id|>"}, {"<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"},
	} {
		if _, ok := tokenizer.LookupControl(pair[0]); ok {
			specialTokens["bos_token"], specialTokens["eos_token"] = pair[0], pair[1]
		}
	}
	return specialTokens
}
