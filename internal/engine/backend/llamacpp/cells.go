package llamacpp

// A cellTable mirrors how libllama's sequences share the cells of the KV cache, since libllama does not report how many are free.
// Its cell indexes are independent of libllama's.
type cellTable struct {
	refCounts []int32 // sequences that hold each cell
	pinCounts []int32 // those of them that are open
	freeCells []int32

	pinnedCount   int // cells with a pin count above 0
	reservedCount int // free cells that open sequences have reserved
}

func newCellTable(capacity int) *cellTable {
	t := &cellTable{refCounts: make([]int32, capacity), pinCounts: make([]int32, capacity), freeCells: make([]int32, capacity)}
	for i := range t.freeCells {
		t.freeCells[i] = int32(i)
	}
	return t
}

// countAvailable returns the number of cells that could be reserved after evicting all idle sequences.
func (t *cellTable) countAvailable() int { return len(t.refCounts) - t.pinnedCount - t.reservedCount }

func (t *cellTable) countPinned(cells []int32) (count int) {
	for _, cell := range cells {
		if t.pinCounts[cell] > 0 {
			count++
		}
	}
	return count
}

// allocate turns count reserved cells into retained and pinned ones. The result is valid until the table next changes.
func (t *cellTable) allocate(count int) []int32 {
	cells := t.freeCells[len(t.freeCells)-count:]
	t.freeCells = t.freeCells[:len(t.freeCells)-count]
	t.reservedCount -= count
	t.retain(cells)
	t.pin(cells, 1)
	return cells
}

func (t *cellTable) retain(cells []int32) {
	for _, cell := range cells {
		t.refCounts[cell]++
	}
}

func (t *cellTable) release(cells []int32) {
	for _, cell := range cells {
		t.refCounts[cell]--
		if t.refCounts[cell] == 0 {
			t.freeCells = append(t.freeCells, cell)
		}
	}
}

// pin adds delta, which is 1 or -1, to the pin count of each cell.
func (t *cellTable) pin(cells []int32, delta int32) {
	t.pinnedCount -= t.countPinned(cells)
	for _, cell := range cells {
		t.pinCounts[cell] += delta
	}
	t.pinnedCount += t.countPinned(cells)
}
