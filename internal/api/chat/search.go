package chat

import (
	"net/http"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// searchToolName is the name of the search tool that is added to a request with deferred tools.
const searchToolName = "tool_search"

// omitToolSearches removes tool searches and their results from a reply, since Chat cannot represent them.
func omitToolSearches(encode api.Encoder) api.Encoder {
	return func(w http.ResponseWriter, stream llamada.Stream) error {
		return encode(w, func(yield func(llamada.Event, error) bool) {
			for event, err := range stream {
				if event.Part.Tool != searchToolName && !yield(event, err) {
					return
				}
			}
		})
	}
}
