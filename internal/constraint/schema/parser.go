package schema

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

const (
	maxNodes        = 50_000
	maxPatternsSize = 64 << 20
)

// A parser converts a document to nodes. It parses only the subschemas that are reachable from the root.
type parser struct {
	document      *Value
	isLegacyDraft bool   // draft 7 or earlier, where $ref overrides its sibling keywords
	idKey         string // id or $id
	nodes         []*Node
	nodeByValue   map[*Value]*Node
	patterns      map[string]*Pattern
	memberIndexes map[*Value]map[string]*Value // member index of each large object that a pointer traverses
	locationByURI map[string]location          // by absolute URI; built on first use
	err           *Error

	patternsSize int
}

func newParser(document *Value) *parser {
	ps := &parser{document: document, idKey: "$id", nodeByValue: map[*Value]*Node{}}
	if draft := document.Get("$schema"); draft != nil {
		ps.isLegacyDraft = strings.Contains(draft.Text, "/draft-0")
		if strings.Contains(draft.Text, "/draft-03") || strings.Contains(draft.Text, "/draft-04") {
			ps.idKey = "id"
		}
	}
	return ps
}

func (ps *parser) parseAll() error {
	ps.getNode(ps.document, Node{scope: ps.enterScope(nil, ps.document)})
	for i := 0; i < len(ps.nodes) && ps.err == nil; i++ {
		ps.parseNode(ps.nodes[i])
	}
	if ps.err != nil {
		return ps.err
	}
	return nil
}

func (ps *parser) recordError(n *Node, keyword, format string, args ...any) {
	if ps.err == nil {
		ps.err = &Error{Path: strings.TrimSuffix(n.Path()+"/"+keyword, "/"), Reason: fmt.Sprintf(format, args...)}
	}
}

// getNode returns the node for v. A new node is a copy of template, and is queued for parsing.
func (ps *parser) getNode(v *Value, template Node) *Node {
	if n := ps.nodeByValue[v]; n != nil {
		return n
	}
	n := new(template)
	n.Index, n.Source, n.Types = len(ps.nodes), v, AnyType
	ps.nodeByValue[v] = n
	ps.nodes = append(ps.nodes, n)
	if len(ps.nodes) > maxNodes {
		ps.recordError(n, "", "the schema has more than %d subschemas", maxNodes)
	}
	return n
}

func (ps *parser) getChildNode(n *Node, keyword, name string, v *Value) *Node {
	child := ps.getNode(v, Node{parent: n, keyword: keyword, name: name, scope: ps.enterScope(n.scope, v)})
	switch keyword {
	case "properties", "patternProperties", "additionalProperties", "unevaluatedProperties",
		"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains":
		child.appliesToMember = true
	}
	return child
}

func (ps *parser) parseSubschema(n *Node, v *Value) *Node { return ps.getChildNode(n, v.Key, "", v) }

func (ps *parser) parseSubschemas(n *Node, v *Value) []*Node {
	if v.Kind != Array {
		ps.recordError(n, v.Key, "must be a list of schemas")
	}
	nodes := make([]*Node, len(v.Items))
	for i := range v.Items {
		nodes[i] = ps.getChildNode(n, v.Key, strconv.Itoa(i), &v.Items[i])
	}
	return nodes
}

// isEmptyList reports whether v is [], which is how PHP and Lua encode an empty object.
func isEmptyList(v *Value) bool { return v.Kind == Array && len(v.Items) == 0 }

func (ps *parser) parseEntries(n *Node, v *Value) []Value {
	if v.Kind != Object && !isEmptyList(v) {
		ps.recordError(n, v.Key, "must be an object")
		return nil
	}
	return v.Items
}

func (ps *parser) parseNode(n *Node) {
	v := n.Source
	switch {
	case v.Kind == Bool && !v.IsTrue():
		n.Types = 0
	case v.Kind != Bool && v.Kind != Object && !isEmptyList(v):
		ps.recordError(n, "", "a schema must be an object, true or false")
	}
	ignoresSiblings := ps.refOverridesSiblings(v)
	for i := range v.Items {
		keyword := &v.Items[i]
		// Many serializers write null for an unset field.
		isUnset := keyword.Kind == Null && keyword.Key != "const"
		if !isUnset && (!ignoresSiblings || keyword.Key == "$ref" || keyword.Key == "nullable") {
			ps.parseKeyword(n, keyword)
		}
	}
}

func (ps *parser) refOverridesSiblings(v *Value) bool {
	return ps.isLegacyDraft && v.Get("$ref") != nil
}

// parseNumber also accepts a quoted number, which is how protobuf's JSON encodes 64-bit fields.
func (ps *parser) parseNumber(n *Node, v *Value) *big.Rat {
	if v.Kind == String {
		if parsed, err := ParseValue([]byte(v.Text)); err == nil && parsed.Kind == Number {
			return parsed.Rat()
		}
	}
	if v.Kind != Number {
		ps.recordError(n, v.Key, "must be a number")
		return new(big.Rat)
	}
	return v.Rat()
}

func (ps *parser) parseCount(n *Node, v *Value) int {
	x := ps.parseNumber(n, v)
	if !x.IsInt() || x.Sign() < 0 {
		ps.recordError(n, v.Key, "must be a non-negative integer, not %.40s", v.Text)
	}
	if !x.Num().IsInt64() {
		return Unbounded
	}
	return int(min(x.Num().Int64(), Unbounded))
}

func (ps *parser) parsePattern(n *Node, keyword, source string) *Pattern {
	if p := ps.patterns[source]; p != nil || ps.err != nil {
		return p
	}
	p, err := ParsePattern(source)
	if err != nil {
		ps.recordError(n, keyword, "%v", err)
		return nil
	}
	ps.patternsSize += p.estimateSize()
	if ps.patternsSize > maxPatternsSize {
		ps.recordError(n, keyword, "the schema's regular expressions take more than %d MB once compiled", maxPatternsSize>>20)
	}
	if ps.patterns == nil {
		ps.patterns = map[string]*Pattern{}
	}
	ps.patterns[source] = p
	return p
}

func (ps *parser) parseNames(n *Node, keyword string, v *Value) []string {
	names := make([]string, 0, len(v.Items))
	for _, item := range v.Items {
		if item.Kind == String {
			names = append(names, item.Text)
		}
	}
	// Lua encodes an empty array as {}.
	if isList := v.Kind == Array || v.Kind == Object && len(v.Items) == 0; !isList || len(names) < len(v.Items) {
		ps.recordError(n, keyword, "must be a list of property names")
	}
	return names
}
