package grammar

import "slices"

// WithEncoding returns a tree for the values of the JSON tree t in another notation. It keeps t.Value, from which
// the notation's parser gets the types. keywords lists what encoding does not enforce, in addition to those of t,
// and work is the cost of building encoding.
func (t *Tree) WithEncoding(encoding *Tree, keywords []string, work int) *Tree {
	unenforced := slices.Clone(t.unenforced)
	for _, keyword := range keywords {
		unenforced = append(unenforced, UnenforcedKeyword{Keyword: keyword})
	}
	return &Tree{Op: OpSeq, Parts: []*Tree{encoding}, Value: t.Value, Work: t.Work + work, unenforced: unenforced}
}
