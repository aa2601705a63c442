package backendtest

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/model/token"
)

// A PagedModel is a fake transformer for the CPU backend. Like a real one, it reads the history from its pages,
// so a wrong page or position changes its logits.
type PagedModel struct {
	// ComputeLogits returns the logits that follow history. hash covers everything that the pages hold of it.
	ComputeLogits func(history []token.ID, hash uint64) []float32

	PassDuration func(tokenCount int) time.Duration // optional; slept in each pass
	BeforePass   func()                             // optional

	mu        sync.Mutex
	pages     map[int]*[transformer.PageTokens]cacheCell
	passSizes []int
}

type cacheCell struct {
	id   token.ID
	hash uint64 // of this token and all cells before it
}

// ExtendHash returns the hash of a history that is one token longer.
func ExtendHash(hash uint64, id token.ID) uint64 { return hash*0x9e3779b97f4a7c15 + uint64(id) + 1 }

// GenerateRandomLogits returns count logits in [0, 4) that depend only on hash.
func GenerateRandomLogits(hash uint64, logitCount int) []float32 {
	random, logits := rand.NewPCG(hash, 1), make([]float32, logitCount)
	for id := range logits {
		logits[id] = float32(random.Uint64()%4096) / 1024
	}
	return logits
}

func (m *PagedModel) getPage(id int) *[transformer.PageTokens]cacheCell {
	if m.pages == nil {
		m.pages = map[int]*[transformer.PageTokens]cacheCell{}
	}
	if m.pages[id] == nil {
		m.pages[id] = new([transformer.PageTokens]cacheCell)
	}
	return m.pages[id]
}

func (m *PagedModel) getCell(span transformer.Span, position int) *cacheCell {
	return &m.getPage(span.Pages[position/transformer.PageTokens])[position%transformer.PageTokens]
}

// Forward panics on a negative token.
func (m *PagedModel) Forward(spans []transformer.Span) (rows [][]float32) {
	if m.BeforePass != nil {
		m.BeforePass()
	}
	tokenCount := 0
	for _, span := range spans {
		tokenCount += len(span.Tokens)
	}
	if m.PassDuration != nil {
		time.Sleep(m.PassDuration(tokenCount))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.passSizes = append(m.passSizes, tokenCount)
	// All spans write before any reads, so two spans that share a writable page corrupt each other.
	for _, span := range spans {
		m.writeSpan(span)
	}
	for _, span := range spans {
		for _, index := range span.LogitIndexes {
			history, hash := make([]token.ID, span.Start+index+1), uint64(0)
			for position := range history {
				c := m.getCell(span, position)
				history[position], hash = c.id, hash*31+c.hash
			}
			rows = append(rows, m.ComputeLogits(history, hash))
		}
	}
	return rows
}

func (m *PagedModel) writeSpan(span transformer.Span) {
	for i, id := range span.Tokens {
		if id < 0 {
			panic("the token is outside the vocabulary")
		}
		var previousHash uint64
		if position := span.Start + i; position > 0 {
			previousHash = m.getCell(span, position-1).hash
		}
		*m.getCell(span, span.Start+i) = cacheCell{id, ExtendHash(previousHash, id)}
	}
}

// CopyPage implements cpu.Model.
func (m *PagedModel) CopyPage(dst, src int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*m.getPage(dst) = *m.getPage(src)
}

// ClearPage implements cpu.Model.
func (m *PagedModel) ClearPage(page int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.pages, page)
}

// Close implements cpu.Model.
func (m *PagedModel) Close() error { return nil }

// PassSizes returns the token count of each pass so far.
func (m *PagedModel) PassSizes() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.passSizes)
}

// CountWrittenPages returns the number of pages that have not been erased.
func (m *PagedModel) CountWrittenPages() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.pages)
}
