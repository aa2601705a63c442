package mask

// An arena allocates the parts of new states. Lookahead creates many short-lived states,
// so they come from reusable blocks. The zero arena allocates on the heap.
type arena struct {
	reusesBlocks bool
	work         int
	threads      block[thread]
	states       block[jsonState]
	levels       block[nestingLevel]
	frames       block[frame]
	cursors      block[cursor]
	names        block[usedName]
	bitmaps      block[uint64]
	bytes        block[byte]
}

type block[T any] []T

const minBlockLength, maxBlockLength = 64, 1 << 14

// allocate returns an empty slice with capacity n.
func (b *block[T]) allocate(a *arena, n int) []T {
	if cap(*b)-len(*b) < n {
		if !a.reusesBlocks {
			return make([]T, 0, n)
		}
		*b = make([]T, 0, max(n, minBlockLength, min(2*cap(*b), maxBlockLength)))
	}
	usedLength := len(*b)
	*b = (*b)[:usedLength+n]
	return (*b)[usedLength : usedLength : usedLength+n]
}

func (b *block[T]) allocateCopy(a *arena, value T) *T { return &append(b.allocate(a, 1), value)[0] }

// reset clears the block, so that it retains no text or schema of a request.
func (b *block[T]) reset() {
	clear(*b)
	*b = (*b)[:0]
}

func (a *arena) reset() {
	a.work = 0
	a.threads.reset()
	a.states.reset()
	a.levels.reset()
	a.frames.reset()
	a.cursors.reset()
	a.names.reset()
	a.bitmaps.reset()
	a.bytes.reset()
}
