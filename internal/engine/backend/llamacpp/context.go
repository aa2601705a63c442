package llamacpp

import (
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/llamada/llamada/internal/engine/backend"
)

// A libraryContext implements modelContext with libllama.
type libraryContext struct {
	*library
	model, context, memory, batch uintptr
	vocabSize                     int

	// libllama overwrites a cell that has left the sliding window unless several sequences hold it, and the prefix is then lost.
	// For such a model each cell also gets the ID id + shadowIDOffset. For other models shadowIDOffset is 0.
	shadowIDOffset int
}

// newContext returns nil if libllama cannot allocate the context.
func (lib *library) newContext(model uintptr, params contextParams) *libraryContext {
	params.Flags[unifiedCacheFlag] = 1 // so that sequences share cells, and each may use the whole cache
	handle := lib.NewContext(model, params)
	if handle == 0 {
		return nil
	}
	return &libraryContext{
		library: lib, model: model, context: handle, memory: lib.GetMemory(handle), batch: lib.NewBatch(handle),
		vocabSize: int(lib.CountVocabTokens(lib.GetVocab(model))),
	}
}

func (c *libraryContext) decode(batch []batchEntry) ([][]float32, error) {
	c.ClearBatch(c.batch)
	var outputIndexes []int32
	var position [4]int32 // a model with M-RoPE may read four
	for _, entry := range batch {
		var index int32
		for i, id := range entry.tokens {
			index = c.AddToken(c.batch, int32(entry.id), int32(id))
			if index < 0 {
				return nil, fmt.Errorf("llama_batch_ext_add_token returned %d", index)
			}
			position[0] = int32(entry.position + i)
			c.SetPosition(c.batch, index, &position)
			if c.shadowIDOffset > 0 {
				c.AddSequence(c.batch, index, int32(entry.id+c.shadowIDOffset))
			}
		}
		for _, i := range entry.logitIndexes {
			outputIndex := index - int32(len(entry.tokens)-1-i)
			c.SetLogits(c.batch, outputIndex, true)
			outputIndexes = append(outputIndexes, outputIndex)
		}
	}
	switch status := c.ProcessBatch(c.context, processTypeDecode, c.batch); {
	case status < -1: // the device may be unusable
		return nil, fmt.Errorf("%w: llama_process returned %d", backend.ErrStateLost, status)
	case status != 0:
		return nil, fmt.Errorf("llama_process returned %d", status)
	}
	c.Synchronize(c.context)
	rows := make([][]float32, len(outputIndexes))
	for i, index := range outputIndexes {
		rows[i] = unsafe.Slice(c.GetLogits(c.context, index), c.vocabSize)
	}
	return rows, nil
}

func (c *libraryContext) truncateSequence(id, length int) bool {
	if c.shadowIDOffset > 0 {
		c.RemoveRange(c.memory, int32(id+c.shadowIDOffset), int32(length), -1)
	}
	return c.RemoveRange(c.memory, int32(id), int32(length), -1)
}

func (c *libraryContext) copySequence(sourceID, targetID int) {
	if c.shadowIDOffset > 0 {
		c.CopyRange(c.memory, int32(sourceID), int32(targetID+c.shadowIDOffset), -1, -1)
	}
	c.CopyRange(c.memory, int32(sourceID), int32(targetID), -1, -1)
}

func (c *libraryContext) saveCheckpoint(id int) []byte {
	state := make([]byte, c.GetStateSize(c.context, int32(id), stateFlagPartial))
	return state[:c.GetState(c.context, state, uint64(len(state)), int32(id), stateFlagPartial)]
}

func (c *libraryContext) restoreCheckpoint(id int, state []byte) bool {
	return len(state) > 0 && c.SetState(c.context, state, uint64(len(state)), int32(id), stateFlagPartial) > 0
}

func (c *libraryContext) eraseCache() {
	c.ClearMemory(c.memory, true)
	debug.FreeOSMemory() // for the checkpoints
}

func (c *libraryContext) freeContext() {
	c.FreeBatch(c.batch)
	c.FreeContext(c.context)
}

func (c *libraryContext) close() {
	c.freeContext()
	c.FreeModel(c.model)
}
