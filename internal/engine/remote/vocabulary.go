package remote

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/token"
)

// maxVocabularySize is far above that of any real model.
const maxVocabularySize = 1 << 20

// FetchMetadata returns the vocabulary and chat template of a llama-server's model. It reads the
// model's GGUF file if that is on this machine, and otherwise queries the server.
func (k APIKey) FetchMetadata(ctx context.Context, rootURL string, info Info) (gguf.Metadata, error) {
	if filepath.IsAbs(info.Source) {
		if metadata, err := gguf.Open(info.Source); err == nil && metadata.VocabularySize() == info.vocabularySize {
			return metadata, nil
		}
	}
	if info.vocabularySize < 1 || info.vocabularySize > maxVocabularySize {
		return nil, fmt.Errorf("the server reports a vocabulary size of %d, which must be from 1 to %d",
			info.vocabularySize, maxVocabularySize)
	}
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	pieces, err := k.fetchPieces(ctx, rootURL, info.vocabularySize)
	if err != nil {
		return nil, err
	}
	var sample struct {
		IDs []token.ID `json:"tokens"`
	}
	if err := k.fetchJSON(ctx, rootURL+"/tokenize", object{"content": gguf.SampleText}, &sample); err != nil {
		return nil, err
	}
	metadata, err := gguf.RebuildMetadata(pieces, sample.IDs)
	if err != nil {
		return nil, err
	}
	var properties llamaServerProperties
	err = k.fetchJSON(ctx, rootURL+"/props", nil, &properties)
	metadata.SetTemplate(properties.ChatTemplate, properties.BOSToken, properties.EOSToken)
	return metadata, err
}

// fetchPieces returns the bytes of each token of a llama-server's model.
func (k APIKey) fetchPieces(ctx context.Context, rootURL string, vocabularySize int) ([]string, error) {
	ids := make([]int, vocabularySize)
	for id := range ids {
		ids[id] = id
	}
	var response struct {
		Tokens []struct {
			Piece any `json:"piece"` // a string, or an array of bytes if those are not valid UTF-8
		} `json:"tokens"`
	}
	if err := k.fetchJSON(ctx, rootURL+"/tokenize", object{"content": ids, "with_pieces": true}, &response); err != nil {
		return nil, err
	}
	pieces := make([]string, len(response.Tokens))
	for id, entry := range response.Tokens {
		pieces[id], _ = entry.Piece.(string)
		byteValues, _ := entry.Piece.([]any)
		for _, value := range byteValues {
			number, _ := value.(float64)
			pieces[id] += string([]byte{byte(number)})
		}
	}
	return pieces, nil
}

// HasVocabularyMismatch reports whether the engine at rootURL decodes tokenizer's IDs to different text. Such an engine
// would generate wrong output with no error. It returns false if the engine cannot detokenize.
func (k APIKey) HasVocabularyMismatch(ctx context.Context, rootURL string, tokenizer *token.Tokenizer) bool {
	const sample = "It is in the water, 1 or 2." // frequent tokens have low IDs, which every vocabulary has
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	var response struct {
		LlamaServerText *string `json:"content"`
		VLLMText        *string `json:"prompt"`
		SGLangText      *string `json:"text"`
	}
	err := k.fetchJSON(ctx, rootURL+"/detokenize", object{"tokens": tokenizer.EncodeContinuation(sample)}, &response)
	text := cmp.Or(response.LlamaServerText, response.VLLMText, response.SGLangText)
	return err == nil && text != nil && strings.TrimSpace(*text) != sample
}
