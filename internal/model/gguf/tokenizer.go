package gguf

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/llamada/llamada/internal/model/token"
)

const metaspace = "▁"

// plamo3Patterns isolate text in the form of a marker, a private-use separator, and runs of one character.
var plamo3Patterns = []string{`<\|plamo:[^|\s\x1c-\x1f]{0,64}\|>|` + "\uee00", `([^\n])\1{3,}| {2,}`}

// nonTextTokenizers gives the kind of model for each tokenizer.ggml.model that no text generation model has.
var nonTextTokenizers = map[string]string{
	"bert": "embedding", "whitespace": "embedding", "t5": "encoder-decoder, embedding and speech", "hybriddna": "DNA",
}

// buildTokenizerJSON returns the content of a tokenizer.json.
func (m Metadata) buildTokenizerJSON() (object, error) {
	if tokenCount := len(m.tokens()); tokenCount == 0 || len(m.tokenTypes()) != tokenCount {
		return nil, errors.New("the GGUF file has no vocabulary; for a split model, specify its first file")
	}
	switch kind := getValue[string](m, "tokenizer.ggml.model"); kind {
	case "gpt2":
		p, err := findPreTokenizer(getValue[string](m, "tokenizer.ggml.pre"))
		if err != nil {
			return nil, err
		}
		return m.buildBPE(p, false), nil
	case "gemma4", "llama":
		return m.buildBPE(preTokenizer{usesMetaspace: true}, kind == "llama"), nil
	case "rwkv":
		return m.buildTrieModel("LongestMatch", unescapeRWKV, nil), nil
	case "plamo2":
		return m.buildTrieModel("Viterbi", keepTokenString, nil), nil
	case "plamo3":
		return m.buildTrieModel("Viterbi", keepTokenString, plamo3Patterns), nil
	default:
		return nil, newUnsupportedError("tokenizer", kind, nonTextTokenizers[kind])
	}
}

const upstreamHint = "start llama-server yourself, and give llamada its address with --upstream " +
	"and the model's own repository with --model"

// newUnsupportedError takes an empty modelKind for an unknown name.
func newUnsupportedError(component, name, modelKind string) error {
	if modelKind != "" {
		return fmt.Errorf("the GGUF file's %s %q is not supported: it is for %s models, not for chat", component, name, modelKind)
	}
	return fmt.Errorf("the GGUF file's %s %q is not supported; update llamada, or %s", component, name, upstreamHint)
}

// buildBPE takes isSentencePiece for a vocabulary that merges by score, and has a prefix space unless the file disables it.
func (m Metadata) buildBPE(p preTokenizer, isSentencePiece bool) object {
	vocab, addedTokens := m.buildVocabulary(keepTokenString)
	model := object{"type": "BPE", "vocab": vocab, "ignore_merges": p.ignoreMerges, "byte_fallback": p.usesMetaspace}
	mergesByScore := isSentencePiece && m.hasDistinctScores()
	if merges := getValue[[]string](m, "tokenizer.ggml.merges"); merges != nil && !mergesByScore {
		model["merges"] = filterMerges(merges, vocab)
	} else {
		model["merges"] = deriveMergesFromScores(m.tokens(), m.tokenTypes(), m.scores(), vocab)
		if mergesByScore {
			model["scores"] = m.scores()
		}
	}
	file := object{"model": model, "added_tokens": addedTokens}
	var normalizers []object
	if p.isNFC || m["tokenizer.ggml.normalizer.nfc"] == 1.0 {
		normalizers = append(normalizers, object{"type": "NFC"})
	}
	switch scheme := getValue[string](m, "tokenizer.ggml.metaspace.prepend_scheme"); {
	case !p.usesMetaspace:
		file["pre_tokenizer"] = buildByteLevelPreTokenizer(p.patterns)
	case scheme != "":
		file["pre_tokenizer"] = object{"type": "Metaspace", "replacement": metaspace, "prepend_scheme": scheme, "split": false}
	default:
		if addSpacePrefix, isSet := m["tokenizer.ggml.add_space_prefix"]; addSpacePrefix == 1.0 || !isSet && isSentencePiece {
			normalizers = append(normalizers, object{"type": "Prepend", "prepend": metaspace})
		}
		normalizers = append(normalizers, object{"type": "Replace", "pattern": object{"String": " "}, "content": metaspace})
	}
	file["normalizer"] = object{"type": "Sequence", "normalizers": normalizers}
	return file
}

// buildTrieModel describes a vocabulary without merges. decode returns the bytes of a token string.
func (m Metadata) buildTrieModel(modelType string, decodeToken func(string) string, patterns []string) object {
	vocab, addedTokens := m.buildVocabulary(func(text string) string { return token.EncodeByteLevel(decodeToken(text)) })
	return object{
		"model":         object{"type": modelType, "vocab": vocab, "scores": m.scores()},
		"added_tokens":  addedTokens,
		"pre_tokenizer": buildByteLevelPreTokenizer(patterns),
	}
}

func buildByteLevelPreTokenizer(patterns []string) object {
	var steps []object
	for _, pattern := range patterns {
		steps = append(steps, object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated"})
	}
	return object{"type": "Sequence", "pretokenizers": append(steps, object{"type": "ByteLevel", "use_regex": false})}
}

func keepTokenString(text string) string { return text }

var pythonEscapePattern = regexp.MustCompile(`\\(x[0-9a-f]{2}|[tnr\\'])`)

// unescapeRWKV decodes a token string, which is the inside of a Python bytes literal.
func unescapeRWKV(text string) string {
	return pythonEscapePattern.ReplaceAllStringFunc(text, func(escape string) string {
		value, _, _, _ := strconv.UnquoteChar(escape, '\'') // the pattern matches only valid escapes
		return string([]byte{byte(value)})
	})
}
