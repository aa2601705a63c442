package schema

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A scope is a schema resource: a schema with an $id, which is the base URI of the references inside it.
type scope struct {
	parent  *scope
	id      string
	root    *Value
	baseURI *url.URL // computed on first use
}

// A location is a value with its JSON pointer and its scope.
type location struct {
	value *Value
	path  string
	scope *scope
}

// documentURI is the base URI of a schema without an $id. It is never fetched.
const documentURI = "llamada://schema/root"

func (s *scope) resolveBaseURI() *url.URL {
	if s == nil {
		u, _ := url.Parse(documentURI)
		return u
	}
	if s.baseURI == nil {
		s.baseURI = s.parent.resolveBaseURI()
		if u, err := s.baseURI.Parse(s.id); err == nil {
			s.baseURI = u
		}
	}
	return s.baseURI
}

// splitIdentifier splits the $id of v at the #.
func (ps *parser) splitIdentifier(v *Value) (uri, anchor string) {
	id := v.Get(ps.idKey)
	if id == nil && v == ps.document {
		id = v.Get("id")
	}
	if id == nil || id.Kind != String || ps.refOverridesSiblings(v) && v != ps.document {
		return "", ""
	}
	uri, anchor, _ = strings.Cut(id.Text, "#")
	return uri, anchor
}

// enterScope returns the scope of v, a direct child of a value in the scope outer.
func (ps *parser) enterScope(outer *scope, v *Value) *scope {
	id, _ := ps.splitIdentifier(v)
	if id == "" && outer != nil {
		return outer
	}
	return &scope{parent: outer, id: id, root: v}
}

// metaschemaURI matches the URIs of the metaschemas that the validation library embeds.
var metaschemaURI = regexp.MustCompile(`^https?://json-schema\.org/(draft-0[467]|draft/20(19-09|20-12))/`)

func (ps *parser) parseReference(n *Node, v *Value) {
	if v.Kind != String {
		ps.recordError(n, v.Key, "must be a string")
		return
	}
	switch target, found := ps.resolveReference(n.scope, v.Text); {
	case found:
		n.Ref = ps.getNode(target.value, Node{keyword: target.path, scope: target.scope})
		n.Ref.isReferenced = true
	case metaschemaURI.MatchString(v.Text):
		n.UnresolvedRefKeyword = v.Key
	case strings.HasPrefix(v.Text, "#"):
		ps.recordError(n, v.Key, "%q does not resolve to a definition in this schema", v.Text)
	default:
		ps.recordError(n, v.Key, "%q is outside this schema, and external references are not fetched: put its definition under $defs",
			v.Text)
	}
}

func (ps *parser) resolveReference(base *scope, ref string) (location, bool) {
	uri, fragment, _ := strings.Cut(ref, "#")
	if decoded, err := url.PathUnescape(fragment); err == nil {
		fragment = decoded
	}
	isPointer := fragment == "" || fragment[0] == '/'
	if uri == "" && isPointer && base.parent == nil {
		return ps.resolvePointer(location{value: base.root, scope: base}, fragment)
	}
	if u, err := base.resolveBaseURI().Parse(uri); err == nil {
		if !isPointer {
			target, found := ps.getURIIndex()[u.String()+"#"+fragment]
			return target, found
		}
		start, found := ps.getURIIndex()[u.String()]
		if uri == "" && start.value != base.root {
			start = location{base.root, start.path, base} // several resources have this $id
		}
		if found {
			if target, found := ps.resolvePointer(start, fragment); found {
				return target, true
			}
		}
	}
	if uri == "" {
		// Some schema generators add an $id to every subschema but write references relative to the document root.
		return ps.resolveReference(base.parent, ref)
	}
	return location{}, false
}

// resolvePointer evaluates a JSON pointer from the location current.
func (ps *parser) resolvePointer(current location, pointer string) (location, bool) {
	current.path += pointer
	if pointer == "" {
		return current, true
	}
	for step := range strings.SplitSeq(pointer[1:], "/") {
		if strings.Contains(step, "~") {
			step = unescapePointer.Replace(step)
		}
		current.value = ps.findMember(current.value, step)
		if current.value == nil {
			return current, false
		}
		if subschemaLayouts[step] != layoutByName {
			current.scope = ps.enterScope(current.scope, current.value)
		}
	}
	return current, true
}

func (ps *parser) findMember(v *Value, step string) *Value {
	if v.Kind == Array {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(v.Items) {
			return &v.Items[i]
		}
		return nil
	}
	if len(v.Items) < 64 {
		return v.Get(step)
	}
	if ps.memberIndexes == nil {
		ps.memberIndexes = map[*Value]map[string]*Value{}
	}
	if ps.memberIndexes[v] == nil {
		byKey := make(map[string]*Value, len(v.Items))
		for i := range v.Items {
			byKey[v.Items[i].Key] = &v.Items[i]
		}
		ps.memberIndexes[v] = byKey
	}
	return ps.memberIndexes[v][step]
}

// The layouts of a keyword's subschemas.
const (
	layoutDirect = iota + 1 // one subschema, or an array of them
	layoutByName
)

var subschemaLayouts = map[string]int{
	"allOf": layoutDirect, "anyOf": layoutDirect, "oneOf": layoutDirect, "not": layoutDirect, "if": layoutDirect, "then": layoutDirect,
	"else": layoutDirect, "items": layoutDirect, "prefixItems": layoutDirect, "additionalItems": layoutDirect, "contains": layoutDirect,
	"unevaluatedItems": layoutDirect, "additionalProperties": layoutDirect, "propertyNames": layoutDirect,
	"unevaluatedProperties": layoutDirect, "properties": layoutByName, "patternProperties": layoutByName, "dependencies": layoutByName,
	"dependentSchemas": layoutByName, "definitions": layoutByName, "$defs": layoutByName,
}

// getURIIndex returns the subschemas that have an $id or an anchor, by absolute URI.
func (ps *parser) getURIIndex() map[string]location {
	if ps.locationByURI == nil {
		ps.locationByURI = map[string]location{}
		ps.indexURIs(location{value: ps.document, scope: ps.nodes[0].scope})
	}
	return ps.locationByURI
}

func (ps *parser) indexURIs(current location) {
	addURI := func(fragment string) {
		if name := current.scope.resolveBaseURI().String() + fragment; ps.locationByURI[name].value == nil {
			ps.locationByURI[name] = current
		}
	}
	if current.scope.root == current.value {
		addURI("")
	}
	if _, anchor := ps.splitIdentifier(current.value); anchor != "" {
		addURI("#" + anchor)
	}
	indexChild := func(v *Value, path string) {
		if v.Kind == Object {
			ps.indexURIs(location{v, path, ps.enterScope(current.scope, v)})
		}
	}
	for i := range current.value.Items {
		switch v := &current.value.Items[i]; {
		case v.Key == "$anchor" || v.Key == "$dynamicAnchor":
			addURI("#" + v.Text)
		case subschemaLayouts[v.Key] == layoutByName:
			for j := range v.Items {
				indexChild(&v.Items[j], current.path+"/"+v.Key+"/"+escapePointer.Replace(v.Items[j].Key))
			}
		case subschemaLayouts[v.Key] == layoutDirect && v.Kind == Array:
			for j := range v.Items {
				indexChild(&v.Items[j], current.path+"/"+v.Key+"/"+strconv.Itoa(j))
			}
		case subschemaLayouts[v.Key] == layoutDirect:
			indexChild(v, current.path+"/"+v.Key)
		}
	}
}
