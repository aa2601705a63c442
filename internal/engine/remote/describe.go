package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/llamada/llamada/internal/engine/remote/replica"
)

// Info describes a model that a server runs. A field that the server does not report is zero.
type Info struct {
	Kind          *Kind // nil for a server that has only the Chat API
	Name          string
	Source        string // a repository, or a path on the server's machine
	ContextLength int

	vocabularySize int
}

const metadataTimeout = 30 * time.Second

// A lenientInt decodes a JSON number or a numeric string, and any other value as 0. Chat hosts share no schema.
type lenientInt int

func (n *lenientInt) UnmarshalJSON(data []byte) error {
	value, _ := strconv.ParseFloat(string(bytes.Trim(data, `"`)), 64)
	*n = lenientInt(value)
	return nil
}

// DetectModels returns the models of the server whose Chat API is at baseURL, and the kind of its engine.
func (k APIKey) DetectModels(ctx context.Context, baseURL string) ([]Info, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	var list struct {
		Models []struct {
			ID             string         `json:"id"`
			Owner          any            `json:"owned_by"`
			Status         jsontext.Value `json:"status"`
			ContextLength  lenientInt     `json:"context_length"`
			MaxModelLength lenientInt     `json:"max_model_len"`
		} `json:"data"`
	}
	if err := k.fetchJSON(ctx, baseURL+"/models", nil, &list); err != nil {
		return nil, err
	}
	if len(list.Models) == 0 {
		return nil, errors.New("the server lists no models")
	}
	owner, _ := list.Models[0].Owner.(string)
	kindIndex := slices.IndexFunc(Kinds, func(kind *Kind) bool { return slices.Contains(kind.ownerNames, owner) })
	// A llama-server in router mode gives each model a status, and has no single vocabulary.
	if kindIndex >= 0 && list.Models[0].Status == nil {
		info, err := k.FetchInfo(ctx, Kinds[kindIndex], TrimVersionSuffix(baseURL))
		return []Info{info}, err
	}
	infos := make([]Info, len(list.Models))
	for i, model := range list.Models {
		infos[i] = Info{Name: model.ID, ContextLength: int(cmp.Or(model.ContextLength, model.MaxModelLength))}
	}
	return infos, nil
}

// FetchInfo returns the model of the engine at rootURL.
func (k APIKey) FetchInfo(ctx context.Context, kind *Kind, rootURL string) (Info, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	var firstErr error
	getJSON := func(route string, target any) {
		err := k.fetchJSON(ctx, rootURL+route, nil, target)
		// A reverse proxy may forward only some routes, and answer the others itself.
		if !errors.Is(err, replica.StatusError(http.StatusNotFound)) && !errors.Is(err, errInvalidJSON) {
			firstErr = cmp.Or(firstErr, err)
		}
	}
	var list struct {
		Models []struct {
			ID             string `json:"id"`
			Source         string `json:"root"`
			MaxModelLength int    `json:"max_model_len"`
			Metadata       struct {
				VocabularySize int `json:"n_vocab"`
			} `json:"meta"`
		} `json:"data"`
	}
	getJSON("/v1/models", &list)
	info := Info{Kind: kind}
	if len(list.Models) > 0 {
		model := list.Models[0]
		info.Name, info.Source = model.ID, model.Source
		info.ContextLength, info.vocabularySize = model.MaxModelLength, model.Metadata.VocabularySize
	}
	if kind.completeInfo != nil {
		kind.completeInfo(getJSON, &info)
	}
	return info, firstErr
}
