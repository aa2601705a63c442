package llamacpp

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/backendtest"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

// A fakeContext follows libllama's rules for cells and recurrent states. The end-to-end tests run the suite on the real one.
type fakeContext struct {
	*testing.T
	limits    backend.Limits
	sequences map[int]*fakeSequence
}

type fakeSequence struct {
	cells     []*uint64 // each holds the hash of the tokens up to it
	state     fakeState
	snapshots []fakeState // those that truncateSequence can return to
}

type fakeState struct {
	length int
	hash   uint64
}

func (c *fakeContext) getSequence(id int) *fakeSequence {
	if c.sequences[id] == nil {
		c.sequences[id] = new(fakeSequence)
	}
	return c.sequences[id]
}

// decode fails at a negative token, after it has computed the tokens before it.
func (c *fakeContext) decode(batch []batchEntry) (rows [][]float32, err error) {
	for _, entry := range batch {
		s := c.getSequence(entry.id)
		if entry.position != len(s.cells) || entry.position != s.state.length {
			c.Fatalf("got position %d, expected %d for the cells and %d for the state", entry.position, len(s.cells), s.state.length)
		}
		s.snapshots = nil
		for i, id := range entry.tokens {
			if id < 0 {
				return nil, errors.New("the token is outside the vocabulary")
			}
			if i > 0 && len(entry.tokens) <= c.limits.MaxRollbackTokens+1 {
				s.snapshots = append(s.snapshots, s.state)
			}
			s.state = fakeState{s.state.length + 1, backendtest.ExtendHash(s.state.hash, id)}
			s.cells = append(s.cells, new(s.state.hash))
			if slices.Contains(entry.logitIndexes, i) {
				rows = append(rows, s.computeLogits())
			}
		}
	}
	usedCells := map[*uint64]bool{}
	for _, s := range c.sequences {
		for i := range s.snapshots {
			if len(batch) > 1 {
				s.snapshots[i].hash = 0 // libllama may move the state without them
			}
		}
		for _, cell := range s.cells {
			usedCells[cell] = true
		}
	}
	if len(usedCells) > c.limits.CacheTokens {
		c.Fatalf("%d cells are in use, expected at most %d", len(usedCells), c.limits.CacheTokens)
	}
	return rows, nil
}

func (s *fakeSequence) computeLogits() []float32 {
	hash := s.state.hash
	for _, cell := range s.cells {
		hash = hash*31 + *cell
	}
	return backendtest.GenerateRandomLogits(hash, 8)
}

func (c *fakeContext) truncateSequence(id, length int) bool {
	s := c.getSequence(id)
	snapshotIndex := slices.IndexFunc(s.snapshots, func(state fakeState) bool { return state.length == length })
	switch {
	case length >= s.state.length:
	case length == 0:
		s.state = fakeState{}
	case !c.limits.NeedsCheckpoints:
		s.state = fakeState{length, *s.cells[length-1]}
	case snapshotIndex < 0:
		return false
	default:
		s.state, s.snapshots = s.snapshots[snapshotIndex], nil
	}
	s.cells = s.cells[:min(length, len(s.cells))]
	return true
}

func (c *fakeContext) copySequence(sourceID, targetID int) {
	if target := c.getSequence(targetID); len(target.cells) > 0 {
		c.Fatalf("the target of a copy has %d cells, expected 0", len(target.cells))
	}
	source := c.getSequence(sourceID)
	c.sequences[targetID] = &fakeSequence{cells: slices.Clone(source.cells), state: source.state}
}

func (c *fakeContext) saveCheckpoint(id int) []byte {
	state := c.getSequence(id).state
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(state.length)), state.hash)
}

func (c *fakeContext) restoreCheckpoint(id int, state []byte) bool {
	s := c.getSequence(id)
	s.state, s.snapshots = fakeState{int(binary.BigEndian.Uint64(state)), binary.BigEndian.Uint64(state[8:])}, nil
	return true
}

func (c *fakeContext) eraseCache() { clear(c.sequences) }
func (c *fakeContext) close()      {}

func newFakeBackend(t *testing.T, limits backend.Limits) *Backend {
	limits.CacheTokens = backendtest.CacheTokens
	context := &fakeContext{T: t, limits: limits, sequences: map[int]*fakeSequence{}}
	return newBackend(context, limits, limits.MaxSequences, backendtest.CacheTTL)
}

func TestContract(t *testing.T) {
	for name, limits := range map[string]backend.Limits{
		"FullAttention":   {MaxSequences: 64, MaxRollbackTokens: math.MaxInt32},
		"BoundedRollback": {MaxSequences: 8, MaxRollbackTokens: 4, NeedsCheckpoints: true},
		"CheckpointsOnly": {MaxSequences: 6, NeedsCheckpoints: true},
	} {
		t.Run(name, backendtest.Suite{Open: func(t *testing.T) backend.Backend { return newFakeBackend(t, limits) }}.Run)
	}
}

// computeTokens runs tokens one at a time, of which the first promptLength are the prompt, and returns the cached length.
func computeTokens(b *Backend, tokens []token.ID, promptLength int) (cachedLength int) {
	s := testutil.Must(b.OpenSequence(backend.Prompt{Tokens: tokens[:promptLength], Boundaries: []int{promptLength - 5}}))
	defer s.Release()
	cachedLength = s.Length()
	for length := cachedLength + 1; length <= len(tokens); length++ {
		s.Reserve(length)
		testutil.Must(b.Forward([]backend.Input{{Sequence: s, Tokens: tokens[length-1 : length]}}))
		testutil.Must(0, s.Commit(tokens[:length]))
	}
	return cachedLength
}

func TestNextStepDoesNotEvictAnotherConversation(t *testing.T) {
	const conversationCount, stepTokens = 3, 80
	b := newFakeBackend(t, backend.Limits{MaxSequences: conversationCount, NeedsCheckpoints: true})
	for step := range 3 {
		for conversation := range token.ID(conversationCount) {
			promptLength := stepTokens * (step + 1)
			tokens := append(slices.Repeat([]token.ID{conversation}, promptLength-3), 9, 9, 9, 8, 8)
			if actual, expected := computeTokens(b, tokens, promptLength), max(0, promptLength-stepTokens-5); actual != expected {
				t.Errorf("step %d of conversation %d resumes at %d, expected %d", step, conversation, actual, expected)
			}
		}
	}
}

func TestRecurrentModelResumesInsideLongOutputAndAtADivergence(t *testing.T) {
	b := newFakeBackend(t, backend.Limits{MaxSequences: 8, NeedsCheckpoints: true})
	tokens := slices.Repeat([]token.ID{1, 2, 3}, 250)
	computeTokens(b, tokens, 100)
	if actual, expected := computeTokens(b, tokens[:700], 700), 100+outputCheckpointInterval; actual != expected {
		t.Errorf("a closed reasoning budget resumes at %d, expected %d", actual, expected)
	}
	for i, expected := range []int{0, 60} { // no boundary marks the end of the 60 shared tokens
		prompt := slices.Concat(tokens[:60], slices.Repeat([]token.ID{token.ID(10 + i)}, 40))
		if actual := computeTokens(b, prompt, len(prompt)); actual != expected {
			t.Errorf("question %d resumes at %d, expected %d", i, actual, expected)
		}
	}
}
