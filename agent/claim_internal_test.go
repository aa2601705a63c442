package agent

import "testing"

func TestClaimSetKeepsTheLatestClaimsInBoundedMemory(t *testing.T) {
	claims := claimSet{generationSize: 10}
	for i := range byte(100) {
		if !claims.add(claimID{i}) {
			t.Fatalf("the first add of claim %d returned false, expected true", i)
		}
		for age := range min(i+1, 10) {
			if claims.add(claimID{i - age}) {
				t.Fatalf("after claim %d, the second add of claim %d returned true, expected false", i, i-age)
			}
		}
		if size := len(claims.current) + len(claims.previous); size > 20 {
			t.Fatalf("the set holds %d claims, expected at most 20", size)
		}
	}
}
