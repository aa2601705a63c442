package transformer

import (
	"fmt"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// PageTokens is the number of positions in a KV cache page.
const PageTokens = kernel.PageTokens

// pagesPerGroup is the number of consecutive pages that are stored contiguously for each head. Attention then reads memory
// sequentially, and a short sequence still touches little memory.
const pagesPerGroup = 16

// A kvCache holds keys and values. Each of its pages has one kernel.Page for every chunk of every KV head of every layer.
type kvCache struct {
	memory                mmap.MMap
	slots                 []kernel.Page // indexed by page group, chunk and page
	pageCount, chunkCount int
}

// cacheChunkIndex returns the index in the KV cache of a head's first chunk.
func (c *Config) cacheChunkIndex(layer, kvHead int) int {
	return (layer*c.kvHeadCount + kvHead) * countChunks(c.headDim)
}

func (c *Config) cacheChunkCount() int { return c.cacheChunkIndex(c.layerCount, 0) }

// PageBytes returns the size of one KV cache page.
func (c *Config) PageBytes() int { return c.cacheChunkCount() * int(unsafe.Sizeof(kernel.Page{})) }

// newKVCache maps memory outside the Go heap. Inside it, the cache would raise the GC's heap goal, and allow an equal amount of
// garbage to accumulate.
func newKVCache(c *Config, pageCount int) (*kvCache, error) {
	groupCount := (pageCount + pagesPerGroup - 1) / pagesPerGroup
	memory, err := mmap.MapRegion(nil, groupCount*pagesPerGroup*c.PageBytes(), mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping memory for a KV cache of %d tokens: %w", pageCount*PageTokens, err)
	}
	preferHugePages(memory)
	return &kvCache{memory: memory, slots: kernel.Cast[kernel.Page](memory), pageCount: pageCount, chunkCount: c.cacheChunkCount()}, nil
}

func (c *kvCache) locatePage(page, chunk int) *kernel.Page {
	return &c.slots[(page/pagesPerGroup*c.chunkCount+chunk)*pagesPerGroup+page%pagesPerGroup]
}

// CopyPage copies KV cache page src to page dst.
func (m *Model) CopyPage(dst, src int) {
	m.pool.run(m.cache.chunkCount, func(_, chunk int) { *m.cache.locatePage(dst, chunk) = *m.cache.locatePage(src, chunk) })
}

// ClearPage zeroes a KV cache page.
func (m *Model) ClearPage(page int) {
	for chunk := range m.cache.chunkCount {
		*m.cache.locatePage(page, chunk) = kernel.Page{}
	}
}

// loadTile points tile at the first of pages. If tile is longer, it repeats the last page.
func (c *kvCache) loadTile(tile *kernel.KVTile, pages []int, chunk int) {
	for i := range tile {
		tile[i] = c.locatePage(pages[min(i, len(pages)-1)], chunk)
	}
}
