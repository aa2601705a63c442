package shape

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// Limits on the work of lowering one schema. Past a limit, only the validator enforces the remaining keywords.
const (
	maxWork                 = 1_000_000 // shapes and properties visited
	maxNegationWork         = 100_000   // the part of maxWork spent on not, oneOf and if
	maxTotalTransitions     = 2_000_000 // transitions of all automata
	maxAutomatonTransitions = 200_000   // transitions of one automaton
	maxUnionSize            = 1024      // shapes from the branches of one anyOf or oneOf
	maxCases                = 48        // shapes from case splits on conditions
	maxChainLength          = 256       // nested subschemas applied to the same value
	maxProbeDepth           = 4         // levels searched to decide whether two schemas overlap
)

// negationStepCost is the approximate cost of one negation step, in ordinary steps.
const negationStepCost = 8

// A term is a schema that the values of a set satisfy or, if negatedBy is set, violate.
type term struct {
	node      *schema.Node
	negatedBy keyword
}

func (t term) id() int {
	if t.negatedBy.node != nil {
		return 1<<30 | t.node.Index
	}
	return t.node.Index
}

type evaluationStatus uint8

const (
	statusPending evaluationStatus = iota
	statusInProgress
	statusDone
)

// A compiler evaluates conjunctions of subschemas lazily and at most once each,
// which allows recursive schemas to be intersected and negated.
type compiler struct {
	mode           Mode
	singleTermSets []*Set          // by node index, for the sets of one positive term
	sets           map[string]*Set // the other sets, by their encoded terms
	constSchemas   map[*schema.Value]*schema.Node
	lastIndex      int
	automata       map[any]*dfa.DFA // by a key that identifies the construction

	work, negationWork int
	transitionBudget   dfa.Budget
	probeDepth         int
	evaluation
}

// An evaluation is the compiler's state for the set that is being evaluated.
type evaluation struct {
	chain                    []*schema.Node // the nodes being applied
	negatedBy                keyword        // the keyword that caused the current negation
	allowsUnderapproximation bool
	isUnderapproximated      bool
	unsatisfiableKeyword     keyword
}

// A Result is a lowered schema.
type Result struct {
	Values             *Set
	UnenforcedKeywords []UnenforcedKeyword // the keywords that Values may violate
	Work               int                 // the steps spent
}

// A Mode selects how a schema is lowered.
type Mode uint8

// In every mode but ModeExact, an object that declares properties allows others only if the schema does so explicitly.
// Otherwise models generate keys that programs do not accept, or copy the schema from the prompt.
const (
	ModeExact     Mode = iota // every value that the schema allows
	ModeAnswer                // a model's structured output
	ModeArguments             // a tool call's arguments, which are an object
)

// Lower returns the values that a schema allows. Its error is a *schema.Error.
func Lower(s *schema.Schema, mode Mode) (Result, error) {
	cp := &compiler{
		mode: mode, singleTermSets: make([]*Set, s.Len()), sets: map[string]*Set{}, lastIndex: s.Len(),
		constSchemas: map[*schema.Value]*schema.Node{}, automata: map[any]*dfa.DFA{}, transitionBudget: maxTotalTransitions,
	}
	root := &Set{terms: []term{{node: s.Root()}}, Depth: unsatisfiableDepth}
	shapes := universalSet.Shapes
	if mode == ModeArguments {
		object := shapes[Object].clone()
		// At the root, empty properties mean a tool without arguments. In a subschema they mean any object.
		object.hasDeclaredProperties = s.Root().Source.Get("properties") != nil
		shapes = []*Shape{object}
	}
	cp.evaluate(root, shapes)
	unenforced, err := cp.finalize(root)
	return Result{root, unenforced, cp.work + negationStepCost*cp.negationWork + int(maxTotalTransitions-cp.transitionBudget)}, err
}

// intersectSchema returns the values of set that satisfy n. Evaluation is deferred until ensureEvaluated.
func (cp *compiler) intersectSchema(set *Set, n *schema.Node) *Set {
	n = resolveAlias(n)
	if n == nil || isTrivial(n) {
		return set
	}
	return cp.addTerm(set, term{node: n})
}

// subtractSchema returns the values of set that violate n.
func (cp *compiler) subtractSchema(set *Set, n *schema.Node) *Set {
	n = resolveAlias(n)
	if n == nil || isTrivial(n) {
		return emptySet
	}
	return cp.addTerm(set, term{n, cp.negatedBy})
}

func hasNoAssertions(n *schema.Node) bool {
	return n.Types == schema.AnyType && n.Enum == nil && n.Const == nil && n.UnresolvedRefKeyword == "" &&
		n.Logic == nil && n.Number == nil && n.String == nil && n.Array == nil && n.Object == nil
}

func isTrivial(n *schema.Node) bool { return hasNoAssertions(n) && n.Ref == nil }

// resolveAlias follows nodes that have only a $ref, so that all uses of a definition share one set.
func resolveAlias(n *schema.Node) *schema.Node {
	for hopCount := 0; n != nil && n.Ref != nil && hasNoAssertions(n) && !n.Nullable && hopCount < maxChainLength; hopCount++ {
		n = n.Ref
	}
	return n
}

func (cp *compiler) addTerm(set *Set, t term) *Set {
	switch id := t.id(); {
	case set == emptySet, id == t.node.Index && t.node.Types == 0 && !t.node.Nullable:
		return emptySet
	case set == universalSet && id < len(cp.singleTermSets):
		if cp.singleTermSets[id] == nil {
			cp.singleTermSets[id] = &Set{terms: []term{t}, Depth: unsatisfiableDepth}
		}
		return cp.singleTermSets[id]
	}
	index, found := slices.BinarySearchFunc(set.terms, t, func(a, b term) int { return cmp.Compare(a.id(), b.id()) })
	if found {
		return set
	}
	terms := slices.Concat(set.terms[:index], []term{t}, set.terms[index:])
	key := make([]byte, 0, 32)
	for _, t := range terms {
		key = binary.AppendUvarint(key, uint64(t.id()))
	}
	cp.work += len(terms)
	if cp.sets[string(key)] == nil {
		cp.sets[string(key)] = &Set{terms: terms, Depth: unsatisfiableDepth}
	}
	return cp.sets[string(key)]
}

func (cp *compiler) ensureEvaluated(set *Set) {
	if set.status == statusPending {
		cp.evaluate(set, universalSet.Shapes)
	}
}

func (cp *compiler) evaluate(set *Set, shapes []*Shape) {
	outer := cp.evaluation
	cp.evaluation = evaluation{chain: outer.chain[len(outer.chain):], allowsUnderapproximation: cp.mode != ModeExact}
	set.status = statusInProgress
	for _, t := range set.terms {
		if t.negatedBy.node == nil {
			shapes = cp.restrict(shapes, t.node)
		} else {
			shapes = cp.excludeWithLimit(shapes, t.node, t.negatedBy)
		}
	}
	set.Shapes, set.status, set.isUnderapproximated, set.unsatisfiableKeyword = shapes, statusDone, cp.isUnderapproximated,
		cp.unsatisfiableKeyword
	cp.evaluation = outer
}

// isEmpty reports whether a search of maxProbeDepth levels proves that no value satisfies the terms of set.
func (cp *compiler) isEmpty(set *Set) bool {
	if cp.probeDepth == maxProbeDepth {
		return set == emptySet
	}
	cp.probeDepth++
	defer func() { cp.probeDepth-- }()
	cp.ensureEvaluated(set)
	cp.negationWork++
	return set.status == statusDone && !set.isUnderapproximated && !slices.ContainsFunc(set.Shapes, func(s *Shape) bool {
		return cp.negationWork > maxNegationWork || !slices.ContainsFunc(s.Properties, func(p Property) bool {
			return p.IsRequired && cp.isEmpty(p.Value)
		})
	})
}

// getAutomaton returns the cached automaton for key, or builds it. It returns nil if that exceeds the budget.
func (cp *compiler) getAutomaton(key any, build func(*dfa.Budget) *dfa.DFA) *dfa.DFA {
	d, found := cp.automata[key]
	if !found && cp.transitionBudget > 0 {
		initialBudget := min(cp.transitionBudget, maxAutomatonTransitions)
		remainingBudget := initialBudget
		d = build(&remainingBudget)
		cp.transitionBudget -= initialBudget - remainingBudget
		cp.automata[key] = d
	}
	return d
}
