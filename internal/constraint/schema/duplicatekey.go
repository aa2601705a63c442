package schema

import (
	"fmt"
	"slices"
	"strconv"
)

// UniqueKeys names the constraint that no object has a key twice, wherever a keyword is reported. It applies with every
// schema: JSON parsers disagree on which duplicate counts, so a tool could otherwise read a value that was not validated.
const UniqueKeys = "uniqueKeys"

// findDuplicateKey returns the mismatch for the first duplicate key in v, or nil. path holds the steps from the root to v.
func findDuplicateKey(v *Value, path []string) *Mismatch {
	seenKeys := map[string]bool{}
	for i := range v.Items {
		item := &v.Items[i]
		if v.Kind == Object {
			if seenKeys[item.Key] {
				return &Mismatch{Keyword: UniqueKeys,
					Detail: fmt.Sprintf("at '%s': the key %.100q appears twice", formatPointer(path), item.Key)}
			}
			seenKeys[item.Key] = true
		}
		if len(item.Items) == 0 {
			continue
		}
		step := item.Key
		if v.Kind == Array {
			step = strconv.Itoa(i)
		}
		path = slices.Grow(path, 1) // siblings share one buffer
		if mismatch := findDuplicateKey(item, append(path, step)); mismatch != nil {
			return mismatch
		}
	}
	return nil
}

func formatPointer(path []string) (pointer string) {
	for _, step := range path {
		pointer += "/" + escapePointer.Replace(step)
	}
	return pointer
}
