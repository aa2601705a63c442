package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/llamada/llamada"
)

// ClaimIn returns a hook for [Agent.Claim] that creates an empty file for each key
// in directory. Its claims apply to all processes that share the directory.
func ClaimIn(directory string) func(context.Context, string) (bool, error) {
	return func(_ context.Context, key string) (bool, error) {
		if err := os.MkdirAll(directory, 0o700); err != nil {
			return false, err
		}
		file, err := os.OpenFile(filepath.Join(directory, key), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		return true, errors.Join(file.Sync(), file.Close())
	}
}

// processClaims holds the claims of all agents that have no Claim hook.
var processClaims = claimSet{generationSize: 250_000}

// A claimID identifies a call in processClaims.
type claimID [16]byte

// A claimSet remembers at least the latest generationSize claims, and at most twice as many.
type claimSet struct {
	generationSize int

	mu                sync.Mutex
	current, previous map[claimID]bool
}

// add inserts id, and reports whether it was absent.
func (s *claimSet) add(id claimID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current[id] || s.previous[id] {
		return false
	}
	if s.current == nil || len(s.current) == s.generationSize {
		s.current, s.previous = map[claimID]bool{}, s.current
	}
	s.current[id] = true
	return true
}

// claim reports whether this is the call's first execution. By default it records only approved calls and calls
// that an agent saved, so that a program's ordinary calls do not evict those from processClaims.
func (e *callExecution) claim(ctx context.Context) (bool, error) {
	switch {
	case e.Claim != nil:
		return e.Claim(ctx, e.call.Key)
	case e.record.Decision == decisionApproved, e.isResuming && e.part.Nonce != "":
		return processClaims.add(e.claimID), nil
	}
	return true, nil
}

// computeClaimIDs returns the ID of each pending call. A nonce makes a call's key unique. A call that no agent
// generated has none, and hosts reuse call IDs, so its conversation and its position among equal calls identify it too.
func (r *run) computeClaimIDs(calls []llamada.Part) []claimID {
	hashConversation := sync.OnceValue(r.hashConversation)
	ids, equalCallCounts := make([]claimID, len(calls)), map[string]int{}
	for i, call := range slices.Backward(calls) { // results remove equal calls from the front, so the count from the end is stable
		identity := newCall(call).Key
		equalCallCounts[identity]++
		if call.Nonce == "" {
			identity = fmt.Sprintf("%s %d %x", identity, equalCallCounts[identity], hashConversation())
		}
		digest := sha256.Sum256([]byte(identity))
		ids[i] = claimID(digest[:])
	}
	return ids
}

// hashConversation returns a digest of the cache scope and of the caller's messages up to the turn with the pending calls.
// A JSON round trip of the messages does not change it.
func (r *run) hashConversation() []byte {
	messages := r.request.Messages
	if r.Instructions != "" {
		messages = messages[1:]
	}
	for messages[len(messages)-1].Role == llamada.RoleTool {
		messages = messages[:len(messages)-1]
	}
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q", r.request.CacheScope)
	for _, message := range messages {
		for _, part := range message.Parts {
			text := string([]rune(part.Text)) // replaces invalid UTF-8, as JSON encoding does
			_, _ = fmt.Fprintf(hash, "%q%q%q%q%q%v", message.Role, part.Kind, part.CallID, part.Tool, text, part.Media)
		}
	}
	return hash.Sum(nil)
}
