package check

import (
	"strings"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// checkStructure warns about mistakes that leave a schema valid but change its meaning.
func (l linter) checkStructure(root *schema.Node) {
	if root.Source.Get("properties") == nil {
		var misplacedKeys []string
		for _, member := range root.Source.Items {
			if kind := member.Get("type"); kind != nil && kind.Kind == schema.String && root.Object == nil && root.Logic == nil {
				misplacedKeys = append(misplacedKeys, member.Key)
			}
		}
		if len(misplacedKeys) > 0 {
			l.addFinding(Warning, "stray-property", "", `%s will be ignored; parameters belong under "properties"`,
				formatNames(misplacedKeys))
		}
		return
	}
	if root.Object == nil || root.Logic != nil || root.Ref != nil || root.Object.Patterns != nil {
		return
	}
	for _, name := range root.Object.Required {
		if root.Object.Property(name) == nil {
			l.addFinding(Warning, "stray-property", "/required", "%q is required but is not among the properties", name)
		}
	}
}

// checkDescriptions warns about a node's missing descriptions, and about options that only a description lists.
func (l linter) checkDescriptions(n *schema.Node) {
	if options := findListedOptions(getDescription(n)); options != nil && isFreeText(n, maxTraversalDepth) {
		l.addFinding(Warning, "enum", n.Path(), "the description lists the options %s, but any text is allowed; make them an enum",
			formatNames(options))
	}
	var undescribed []string
	for _, property := range getMembers(n.Source.Get("properties")) {
		if n.Object == nil || isCondition(n) {
			break
		}
		if p := n.Object.Property(property.Key); p != nil && p.Types != 0 && p.Const == nil && !isDescribed(p, maxTraversalDepth) {
			undescribed = append(undescribed, property.Key)
		}
	}
	if len(undescribed) > 0 {
		l.addFinding(Warning, "description", n.Path()+"/properties", "no description for %s", formatNames(undescribed))
	}
}

// maxTraversalDepth bounds a traversal of references, unions and arrays, which may be cyclic.
const maxTraversalDepth = 3

func getDescription(n *schema.Node) string {
	if v := n.Source.Get("description"); v != nil && v.Kind == schema.String {
		return strings.TrimSpace(v.Text)
	}
	return ""
}

// isCondition reports whether a node only tests properties that are declared
// elsewhere.
func isCondition(n *schema.Node) bool {
	key := n.Source.Key
	return (key == "if" || key == "then" || key == "else" || key == "not") && !strings.HasSuffix(n.Path(), "/properties/"+key)
}

// isDescribed reports whether a node has a description. It also looks where schema generators
// put one: behind a reference, or in a branch of a union.
func isDescribed(n *schema.Node, remainingDepth int) bool {
	hasDescription := getDescription(n) != ""
	for _, subschema := range n.InPlaceSubschemas() {
		hasDescription = hasDescription || remainingDepth > 0 && isDescribed(subschema, remainingDepth-1)
	}
	return hasDescription
}

// isFreeText reports whether a node accepts any string, or an array of such strings.
func isFreeText(n *schema.Node, remainingDepth int) bool {
	if n == nil || remainingDepth < 0 || n.Enum != nil || n.Const != nil || n.String != nil &&
		(n.String.Pattern != nil || n.String.Format != "") {
		return false
	}
	inPlace := n.InPlaceSubschemas()
	for _, subschema := range inPlace {
		if isFreeText(subschema, remainingDepth-1) {
			return true
		}
	}
	if n.Types == schema.AnyType || len(inPlace) > 0 {
		return false
	}
	return n.Types.Has(schema.String) || n.Array != nil && isFreeText(n.Array.Items, remainingDepth-1)
}
