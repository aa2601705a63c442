package cpu

import (
	"container/list"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/model/token"
)

const pageTokens = transformer.PageTokens

// A pagedCache allocates the pages of the KV cache, and indexes their tokens in a prefix tree.
// Full pages are shared between sequences. A partial page has one writer, and other sequences copy it.
type pagedCache struct {
	model     Model
	ttl       time.Duration
	pages     []page
	root      page
	freePages []*page

	// idlePages lists the tree's unreferenced pages, least recently used first.
	// Sequences release their pages in reverse order, so the first is always a leaf.
	idlePages list.List
}

type page struct {
	id          int
	scope       string
	tokens      []token.ID
	parent      *page // nil outside the tree
	children    []*page
	refCount    int
	idleElement *list.Element // in pagedCache.idlePages
	lastUsed    time.Time     // zero while the page's memory is zeroed
}

// CountPages returns the number of pages that hold tokenCount tokens.
func CountPages(tokenCount int) int { return (tokenCount + pageTokens - 1) / pageTokens }

func newPagedCache(model Model, pageCount int, ttl time.Duration) *pagedCache {
	c := &pagedCache{model: model, ttl: ttl, pages: make([]page, pageCount)}
	for id := pageCount - 1; id >= 0; id-- {
		c.pages[id].id = id
		c.freePages = append(c.freePages, &c.pages[id])
	}
	return c
}

// matchPrefix finds the longest cached prefix of tokens. It returns the prefix's full pages, the page that begins with the
// remainder (or nil), and the prefix's length.
func (c *pagedCache) matchPrefix(scope string, tokens []token.ID) (fullPages []*page, partialPage *page, length int) {
	for parent := &c.root; ; {
		var bestPage *page
		bestLength := 0
		for _, child := range parent.children {
			if n := backend.CommonPrefixLength(child.tokens, tokens[length:]); n > bestLength && child.scope == scope {
				bestPage, bestLength = child, n
			}
		}
		length += bestLength
		if bestLength < pageTokens {
			return fullPages, bestPage, length
		}
		fullPages, parent = append(fullPages, bestPage), bestPage
	}
}

func (c *pagedCache) countAvailablePages() int { return len(c.freePages) + c.idlePages.Len() }

// allocatePage returns a retained page. If none is free, it evicts the least recently used one.
func (c *pagedCache) allocatePage() *page {
	if len(c.freePages) == 0 {
		c.freePage(c.idlePages.Front().Value.(*page))
	}
	p := c.freePages[len(c.freePages)-1]
	c.freePages = c.freePages[:len(c.freePages)-1]
	c.retainPage(p)
	return p
}

// deduplicatePage takes a retained page that will not be written again, and frees it or a sibling if the other holds all
// of its tokens. It returns the retained page that replaces p.
func (c *pagedCache) deduplicatePage(p *page) *page {
	for _, sibling := range slices.Clone(p.parent.children) {
		if sibling == p || sibling.scope != p.scope {
			continue
		}
		switch n := backend.CommonPrefixLength(p.tokens, sibling.tokens); {
		case n == len(p.tokens):
			c.retainPage(sibling)
			c.releasePage(p)
			c.freePage(p)
			return sibling
		case n == len(sibling.tokens) && sibling.refCount == 0:
			c.freePage(sibling)
		}
	}
	return p
}

// expirePages frees and zeroes the pages whose TTL has passed, and returns when the next one expires.
func (c *pagedCache) expirePages(now time.Time) (next time.Time) {
	cutoff := now.Add(c.ttl / 64) // pages that expire at nearly the same time go in one sweep
	for i := range c.pages {
		p := &c.pages[i]
		if p.refCount > 0 || p.lastUsed.IsZero() {
			continue
		}
		if expiry := p.lastUsed.Add(c.ttl); expiry.After(cutoff) {
			if next.IsZero() || expiry.Before(next) {
				next = expiry
			}
			continue
		}
		if p.parent != nil {
			c.freePage(p)
		}
		c.model.ClearPage(p.id)
		p.lastUsed = time.Time{}
	}
	return next
}

func (c *pagedCache) retainPage(p *page) {
	p.refCount++
	c.removeFromIdleList(p)
}

func (c *pagedCache) releasePage(p *page) {
	p.refCount--
	if p.refCount == 0 {
		p.idleElement, p.lastUsed = c.idlePages.PushBack(p), time.Now()
	}
}

func (c *pagedCache) removeFromIdleList(p *page) {
	if p.idleElement != nil {
		c.idlePages.Remove(p.idleElement)
		p.idleElement = nil
	}
}

// freePage moves an unreferenced page from the tree to the free list.
func (c *pagedCache) freePage(p *page) {
	c.removeFromIdleList(p)
	if p.parent != nil {
		p.parent.children = slices.DeleteFunc(p.parent.children, func(child *page) bool { return child == p })
	}
	clear(p.tokens)
	p.scope, p.tokens, p.parent, p.children = "", p.tokens[:0], nil, nil
	c.freePages = append(c.freePages, p)
}
