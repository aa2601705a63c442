package bnf

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// maxTrackedMembers bounds the members for which a grammar tracks whether each has been
// written. Tracking takes rules for every subset of them.
const maxTrackedMembers = 6

// A memberList holds the expressions for the members of an object.
type memberList struct {
	required, optional []string
	additional         string // may occur any number of times
	count              schema.Count
}

// listMembers lists the members of the object s. encodeMember matches one of names followed by a value.
func (w *writer) listMembers(s *shape.Shape, encodeMember func(names *shape.Shape, value *shape.Set) string) memberList {
	list := memberList{count: s.Count}
	order := make([]int, len(s.Properties))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return s.Properties[a].Order - s.Properties[b].Order })
	for _, i := range order {
		switch text := encodeMember(&shape.Shape{Kind: shape.String, EnumValues: s.EnumValues[i : i+1]}, s.Properties[i].Value); {
		case s.Properties[i].IsRequired:
			list.required = append(list.required, text)
		case text != emptyLanguage:
			list.optional = append(list.optional, text)
		}
	}
	// Excluding the declared names takes an expensive rule for each of their characters, so
	// additional properties that the schema allows only implicitly are omitted.
	declaredCount := len(list.required) + len(list.optional)
	var additionalMembers []string
	for _, additional := range s.AdditionalProperties {
		if declaredCount == 0 || additional.IsExplicit() || declaredCount < s.Min {
			if names := w.excludeNames(additional.Names, s.EnumValues); names != nil {
				additionalMembers = append(additionalMembers, encodeMember(names, additional.Value))
			}
		}
	}
	list.additional = w.encodeChoice(additionalMembers...)
	return list
}

// excludeNames returns the strings of names that are not in the sorted list declaredNames, or nil if there are none.
func (w *writer) excludeNames(names *shape.Shape, declaredNames []string) *shape.Shape {
	if len(declaredNames) == 0 {
		return names
	}
	remainingNames := *names
	if names.EnumValues != nil {
		remainingNames.EnumValues = slices.DeleteFunc(slices.Clone(names.EnumValues), func(value string) bool {
			_, found := slices.BinarySearch(declaredNames, value)
			return found
		})
		if len(remainingNames.EnumValues) == 0 {
			return nil
		}
		return &remainingNames
	}
	budget := new(dfa.Budget(100 * maxStates))
	if remainingNames.Automaton == nil {
		remainingNames.Automaton = dfa.AnyString.WithMinLength(budget, names.Min)
	}
	if values := dfa.NewStringSet(budget, declaredNames); values != nil && remainingNames.Automaton != nil {
		remainingNames.Automaton = remainingNames.Automaton.Subtract(budget, values)
		if remainingNames.Automaton != nil && remainingNames.Automaton.Distance(remainingNames.Automaton.Start) > names.Max {
			return nil
		}
		if remainingNames.Automaton != nil {
			return &remainingNames
		}
	}
	w.unenforced["additionalProperties"] = true
	return names
}

// encodeMembers matches one or more members in any order, including every required one.
//
// Past maxTrackedMembers the optional members may repeat, and past that many required
// members their order is fixed. In both cases every member can still be generated.
func (w *writer) encodeMembers(list memberList, separator string) string {
	tracked, maxUntrackedCount := slices.Concat(list.required, list.optional), -1
	untracked := list.additional
	if len(tracked) > maxTrackedMembers {
		if untracked == emptyLanguage {
			maxUntrackedCount = min(len(list.optional), maxRepeatCount)
		}
		tracked, untracked = list.required, w.encodeChoice(append(list.optional, untracked)...)
	}
	if untracked != emptyLanguage {
		w.unenforced[schema.UniqueKeys] = true
	}
	count := list.count
	if untracked != emptyLanguage || len(tracked) > maxTrackedMembers {
		if count.Min > max(1, len(list.required)) {
			w.unenforced["minProperties"] = true
		}
		if count.Max < len(list.required)+len(list.optional) || count.Max != schema.Unbounded && list.additional != emptyLanguage {
			w.unenforced["maxProperties"] = true
		}
		count = schema.AnyCount
	}
	untrackedRun := w.encodeRepeat(joinSequence(separator, untracked), 0, maxUntrackedCount)
	steps := make([]string, len(tracked))
	for i, member := range tracked {
		steps[i] = w.nameExpression(joinSequence(member, untrackedRun))
	}
	var first, afterUntracked string
	if len(steps) > maxTrackedMembers {
		first = w.nameExpression(strings.Join(steps, " "+separator+" "))
		afterUntracked = joinSequence(separator, first)
	} else {
		first, afterUntracked = w.encodeSubsets(steps, len(list.required), count, separator)
	}
	return w.encodeChoice(first, joinSequence(untracked, untrackedRun, afterUntracked))
}

// encodeSubsets matches steps in any order, each at most once. The first requiredCount steps
// are required. It returns the expression without a leading separator, and with one.
func (w *writer) encodeSubsets(steps []string, requiredCount int, count schema.Count, separator string) (next, rest string) {
	suffixes := make([]string, 1<<len(steps)) // indexed by the bitmask of the steps already written
	for writtenSet := len(suffixes) - 1; writtenSet >= 0; writtenSet-- {
		var options []string
		writtenCount := bits.OnesCount(uint(writtenSet))
		for i, step := range steps {
			if writtenSet&(1<<i) == 0 && writtenCount < count.Max {
				options = append(options, joinSequence(step, suffixes[writtenSet|1<<i]))
			}
		}
		next = w.encodeChoice(options...)
		rest = joinSequence(separator, next)
		if bits.TrailingZeros(^uint(writtenSet)) >= requiredCount && writtenCount >= count.Min {
			rest = w.encodeChoice(rest, emptyString)
		}
		suffixes[writtenSet] = rest
	}
	return next, rest
}
