package evm

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

var tokenContract, watchedAddress = formatChecksumAddress(strings.Repeat("ab", 20)), formatChecksumAddress(strings.Repeat("cd", 20))

func getWatched() (map[string]int64, error) { return map[string]int64{watchedAddress: 1}, nil }

func encodeTopic(address string) string {
	return "0x" + strings.Repeat("0", 24) + strings.ToLower(address[2:])
}

// A fakeNode injects the limits of a hosted node. Its fields may be changed between calls.
type fakeNode struct {
	mu                sync.Mutex
	finalized, latest int64
	branch            string  // part of each block's hash
	paymentHeights    []int64 // the blocks with a transfer to watchedAddress
	maxBlockCount     int64   // of one eth_getLogs
	failureCount      int     // of the next eth_getLogs calls that fail with failureStatus
	failureStatus     int
	logCallCount      int
}

func (n *fakeNode) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var call struct {
		Method string           `json:"method"`
		Params []jsontext.Value `json:"params"`
	}
	_ = json.UnmarshalRead(r.Body, &call) // a malformed call panics below
	if call.Method == "eth_getBlockByNumber" {
		height, isTag := map[string]int64{`"finalized"`: n.finalized, `"latest"`: n.latest}[string(call.Params[0])]
		if !isTag {
			_ = json.Unmarshal(call.Params[0], (*quantity)(&height))
		}
		_, _ = fmt.Fprintf(w, `{"result": {"number": "%#x", "hash": "%s%d"}}`, height, n.branch, height)
		return
	}
	var filter struct {
		From quantity `json:"fromBlock"`
		To   quantity `json:"toBlock"`
	}
	_ = json.Unmarshal(call.Params[0], &filter)
	n.logCallCount++
	switch {
	case n.failureCount > 0:
		n.failureCount--
		w.WriteHeader(n.failureStatus)
		_, _ = fmt.Fprint(w, `{"error": {"code": -32005, "message": "too many requests"}}`)
	case int64(filter.To-filter.From) >= n.maxBlockCount:
		http.Error(w, "upstream timed out", http.StatusGatewayTimeout)
	default:
		var events []string
		for _, height := range n.paymentHeights {
			if height >= int64(filter.From) && height <= int64(filter.To) {
				events = append(events, fmt.Sprintf(
					`{"address": %q, "data": "0x05", "topics": [%q, %q, %q], "blockNumber": "%#x", "transactionHash": "%d"}`,
					tokenContract, transferTopic, encodeTopic(tokenContract), encodeTopic(watchedAddress), height, height))
			}
		}
		_, _ = fmt.Fprintf(w, `{"result": [%s]}`, strings.Join(events, ","))
	}
}

func connectChain(t *testing.T, node *fakeNode) *evm {
	server := httptest.NewServer(node)
	t.Cleanup(server.Close)
	return &evm{
		node: blockchain.Node{URL: server.URL}.NewBasicRPC(), blockRange: maxBlockRange,
		params: blockchain.Params{Coins: []blockchain.Coin{{Contract: tokenContract}}},
	}
}

func getHeights(payments []blockchain.Payment) (heights []int64) {
	for _, payment := range payments {
		heights = append(heights, payment.Height)
	}
	return heights
}

func TestRangeShrinksToNodeLimit(t *testing.T) {
	for _, maxBlockCount := range []int64{1, 10, 500} {
		expected := []int64{1, 10, 11, 499, 500, 501, 600}
		chain := connectChain(t, &fakeNode{maxBlockCount: maxBlockCount, paymentHeights: expected})
		payments, err := chain.ListMinedPayments(t.Context(), 1, 600, getWatched)
		if err != nil || !slices.Equal(getHeights(payments), expected) {
			t.Errorf("limit %d: got heights %v and error %v, expected %v", maxBlockCount, getHeights(payments), err, expected)
		}
	}
}

func TestRangeRecoversAfterFailures(t *testing.T) {
	for _, test := range []struct{ status, failureCount, maxCallCount int }{
		{http.StatusTooManyRequests, 3, 4},
		{http.StatusOK, 20, 70}, // indistinguishable from a range limit, so the range shrinks to one block
	} {
		node := &fakeNode{maxBlockCount: maxBlockRange, failureCount: test.failureCount, failureStatus: test.status}
		chain := connectChain(t, node)
		for node.failureCount > 0 {
			_, _ = chain.ListMinedPayments(t.Context(), 1, maxBlockRange, getWatched) // fails, unless the failures end during it
		}
		if node.logCallCount > test.maxCallCount {
			t.Errorf("status %d: got %d calls, expected at most %d", test.status, node.logCallCount, test.maxCallCount)
		}
		node.logCallCount = 0
		_, err := chain.ListMinedPayments(t.Context(), 1, maxBlockRange, getWatched)
		if err != nil || node.logCallCount > test.maxCallCount {
			t.Errorf("status %d: got %d calls and error %v, expected at most %d", test.status, node.logCallCount, err, test.maxCallCount)
		}
	}
}

func TestUnfinalizedBlocksAreReadFromCursor(t *testing.T) {
	node := &fakeNode{finalized: 100, latest: 1000, maxBlockCount: 10, paymentHeights: []int64{100, 101, 555, 999}}
	chain := connectChain(t, node)
	expectHeights := func(maxPollCount, maxCallsPerPoll int, expected ...int64) {
		t.Helper()
		for pollCount := 1; ; pollCount++ {
			node.logCallCount = 0
			payments, err := chain.ListUnminedPayments(t.Context(), getWatched)
			if node.logCallCount > maxCallsPerPoll {
				t.Fatalf("got %d eth_getLogs calls in a poll, expected at most %d", node.logCallCount, maxCallsPerPoll)
			}
			if err == nil || pollCount == maxPollCount {
				if err != nil || !slices.Equal(getHeights(payments), expected) {
					t.Fatalf("got heights %v and error %v, expected %v", getHeights(payments), err, expected)
				}
				return
			}
		}
	}
	expectHeights(10, 4*maxUnfinalizedRanges, 101, 555, 999)

	node.finalized, node.latest, node.paymentHeights = 105, 1005, append(node.paymentHeights, 1003)
	expectHeights(1, 4, 555, 999, 1003)

	node.paymentHeights = append(node.paymentHeights, 1005) // which a lagging node had omitted
	expectHeights(1, 4, 555, 999, 1003, 1005)

	node.latest = 1001 // a lagging node
	expectHeights(1, 0, 555, 999, 1003, 1005)

	node.latest, node.branch, node.paymentHeights = 1005, "reorganized", []int64{556}
	expectHeights(10, 4*maxUnfinalizedRanges, 556)
}
