package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// UniversalSet returns the set of all values.
func UniversalSet() *Set { return universalSet }

// Property returns the set of values that an object allows for the property name.
func (s *Shape) Property(name string) *Set {
	p, _ := s.lookupProperty(name)
	return p.Value
}

// Has reports whether v is in the set. Numbers are compared by their literals.
func (set *Set) Has(v *schema.Value) bool { return membershipCache{}.setContains(set, v) }

// A membershipCache memoizes membership tests, so that nested unions take polynomial instead of exponential time.
type membershipCache map[membershipKey]bool

type membershipKey struct {
	set   *Set
	value *schema.Value
}

func (m membershipCache) setContains(set *Set, v *schema.Value) bool {
	isMember, found := m[membershipKey{set, v}]
	if !found {
		isMember = slices.ContainsFunc(set.Shapes, func(s *Shape) bool { return s.Kind == classifyValue(v) && m.shapeContains(s, v) })
		m[membershipKey{set, v}] = isMember
	}
	return isMember
}

func (m membershipCache) shapeContains(s *Shape, v *schema.Value) bool {
	if s.Kind < Array {
		return s.Kind < Number || s.containsString(v.Text)
	}
	requiredCount, usedNames := 0, map[string]bool{}
	for i := range v.Items {
		item, allowed, name := &v.Items[i], Property{}, v.Items[i].Text
		if s.Kind == Array {
			allowed.Value = s.Item(i)
		} else {
			name = item.Key
			allowed, _ = s.lookupProperty(name)
		}
		if usedNames[name] || !m.setContains(allowed.Value, item) {
			return false
		}
		usedNames[name] = s.Kind == Object || s.IsUnique
		if allowed.IsRequired {
			requiredCount++
		}
	}
	return requiredCount == s.RequiredCount && s.Min <= len(v.Items) && len(v.Items) <= s.Max
}
