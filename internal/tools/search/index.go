// Package search implements tool search over a large catalog, and loads the found tools into a conversation.
package search

import (
	"strings"
	"sync"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/ttlcache"
)

// maxResults is the maximum number of tools that one search returns.
const maxResults = 5

// An Index searches the deferred tools of a catalog. It is safe for concurrent use.
type Index struct {
	entries     []entry
	getPostings func() map[string][]posting
}

type entry struct {
	name        string
	description string // the tool's and its arguments' descriptions, names and enum values, one per line
	lowerText   string // name and description in lower case
}

// NewIndex indexes the tools that are deferred.
func NewIndex(tools []llamada.Tool) *Index {
	index := &Index{}
	for _, tool := range tools {
		if tool.Deferred {
			var description strings.Builder
			description.WriteString(tool.Description)
			schema, _ := jsonvalue.Parse(tool.Parameters) // nil if absent or invalid
			writeSchemaText(&description, schema, 0)
			text := description.String()
			index.entries = append(index.entries, entry{strings.Clone(tool.Name), text, strings.ToLower(tool.Name + "\n" + text)})
		}
	}
	index.getPostings = sync.OnceValue(index.buildPostings)
	return index
}

// maxDepth is the maximum JSON nesting depth of a schema that is indexed.
const maxDepth = 10

// writeSchemaText writes a schema's descriptions, property names and enum values, without JSON Schema's keywords.
func writeSchemaText(description *strings.Builder, schema jsonvalue.Value, depth int) {
	if depth > maxDepth {
		return
	}
	for key, value := range schema.All() {
		switch key {
		case "description", "enum":
			writeString(description, value)
			for _, element := range value.All() {
				writeString(description, element)
			}
		case "properties":
			for name, property := range value.All() {
				description.WriteString("\n" + name)
				writeSchemaText(description, property, depth+2)
			}
		default:
			writeSchemaText(description, value, depth+1)
		}
	}
}

// writeString writes value on a new line if it is a JSON string.
func writeString(description *strings.Builder, value jsonvalue.Value) {
	if strings.HasPrefix(value.Raw(), `"`) {
		description.WriteString("\n" + value.Text())
	}
}

// An index's memory is at most about indexSizeFactor times the byte size of its tools.
const (
	indexSizeFactor = 16
	maxIndexBytes   = 256 << 20
)

// A Cache stores recent indexes, since a client sends the same catalog with every request. The zero value is ready to
// use.
type Cache struct {
	indexes ttlcache.Cache[ttlcache.Key, *Index]
}

// GetIndex returns the cached index for the same tools and scope, or else creates one with [NewIndex].
func (c *Cache) GetIndex(scope string, tools []llamada.Tool) *Index {
	key, byteCount := ttlcache.Key{Scope: scope}, 0
	for _, tool := range tools {
		if tool.Deferred {
			key = key.With(tool.Name).With(tool.Description).WithBytes(tool.Parameters)
			byteCount += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
		}
	}
	index, ok := c.indexes.Get(key)
	if !ok {
		index = NewIndex(tools)
		c.indexes.Put(key, index, indexSizeFactor*(byteCount+100), maxIndexBytes)
	}
	return index
}
