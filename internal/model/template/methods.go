package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// arguments holds the arguments of a method, filter or function call.
type arguments struct {
	positional []value.Value
	named      map[string]value.Value
}

// get returns the argument at position or with name, or None.
func (a arguments) get(position int, name string) value.Value {
	if position < len(a.positional) {
		return a.positional[position]
	}
	if v, ok := a.named[name]; ok {
		return v
	}
	return value.None()
}

// getLimit returns an integer argument, or -1 for no limit if it is absent.
func (a arguments) getLimit(position int, name string) int {
	if n, ok := a.get(position, name).AsInt(); ok {
		return int(n)
	}
	return -1
}

// stringMethods holds the methods of Python's str that chat templates use.
var stringMethods = map[string]func(string, arguments) any{
	"strip":      func(s string, a arguments) any { return strings.TrimFunc(s, newStripPredicate(a)) },
	"lstrip":     func(s string, a arguments) any { return strings.TrimLeftFunc(s, newStripPredicate(a)) },
	"rstrip":     func(s string, a arguments) any { return strings.TrimRightFunc(s, newStripPredicate(a)) },
	"startswith": func(s string, a arguments) any { return hasAffix(s, a, strings.HasPrefix) },
	"endswith":   func(s string, a arguments) any { return hasAffix(s, a, strings.HasSuffix) },
	"upper":      func(s string, _ arguments) any { return cases.Upper(language.Und).String(s) },
	"lower":      func(s string, _ arguments) any { return cases.Lower(language.Und).String(s) },
	"title":      func(s string, _ arguments) any { return cases.Title(language.Und).String(s) },
	"count":      func(s string, a arguments) any { return strings.Count(s, formatStr(a.get(0, "sub"))) },
	"find":       func(s string, a arguments) any { return toRuneIndex(s, strings.Index(s, formatStr(a.get(0, "sub")))) },
	"rfind": func(s string, a arguments) any {
		return toRuneIndex(s, strings.LastIndex(s, formatStr(a.get(0, "sub"))))
	},
	"join":  func(s string, a arguments) any { return joinItems(a.get(0, "iterable").Iter(), s) },
	"split": splitString,

	"removeprefix": func(s string, a arguments) any { return strings.TrimPrefix(s, formatStr(a.get(0, "prefix"))) },
	"removesuffix": func(s string, a arguments) any { return strings.TrimSuffix(s, formatStr(a.get(0, "suffix"))) },
	"capitalize": func(s string, _ arguments) any {
		_, size := utf8.DecodeRuneInString(s)
		return strings.ToTitle(s[:size]) + strings.ToLower(s[size:])
	},
	"replace": func(s string, a arguments) any {
		return strings.Replace(s, formatStr(a.get(0, "old")), formatStr(a.get(1, "new")), a.getLimit(2, "count"))
	},
}

var dictMethods = map[string]func(value.Value, arguments) value.Value{
	"items": func(d value.Value, _ arguments) value.Value { return value.FromSlice(listItems(d)) },
	"keys":  func(d value.Value, _ arguments) value.Value { return toIterable(d) },
	"values": func(d value.Value, _ arguments) value.Value {
		values := d.Iter()
		for i, key := range values {
			values[i] = d.GetItem(key)
		}
		return value.FromSlice(values)
	},
	"get": func(d value.Value, a arguments) value.Value {
		if v := d.GetItem(a.get(0, "key")); !v.IsUndefined() {
			return v
		}
		return a.get(1, "default")
	},
}

func isMethod(name string) bool { return stringMethods[name] != nil || dictMethods[name] != nil }

func callMethod(receiver value.Value, name string, a arguments) (value.Value, error) {
	switch kind := receiver.Kind(); {
	case kind == value.KindString && stringMethods[name] != nil:
		return value.FromAny(stringMethods[name](receiver.String(), a)), nil
	case kind == value.KindMap && dictMethods[name] != nil:
		return dictMethods[name](receiver, a), nil
	case kind == value.KindUndefined:
		return receiver, errors.New("the method " + name + " was called on an undefined value")
	default:
		return receiver, fmt.Errorf("a value of type %s has no method %s", kind, name)
	}
}

// isSpace implements Python's str.isspace, which includes the ASCII separator characters.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

func newStripPredicate(a arguments) func(rune) bool {
	if chars, ok := a.get(0, "chars").AsString(); ok {
		return func(r rune) bool { return strings.ContainsRune(chars, r) }
	}
	return isSpace
}

func hasAffix(text string, a arguments, matches func(text, affix string) bool) bool {
	affixes, ok := a.get(0, "").AsSlice()
	if !ok {
		return matches(text, formatStr(a.get(0, "")))
	}
	return slices.ContainsFunc(affixes, func(affix value.Value) bool { return matches(text, formatStr(affix)) })
}

func toRuneIndex(text string, offset int) int {
	if offset < 0 {
		return -1
	}
	return utf8.RuneCountInString(text[:offset])
}

func splitString(text string, a arguments) any {
	maxSplitCount := a.getLimit(1, "maxsplit")
	if separator, ok := a.get(0, "sep").AsString(); ok {
		if maxSplitCount < 0 {
			return strings.Split(text, separator)
		}
		return strings.SplitN(text, separator, maxSplitCount+1)
	}
	words := []string{}
	for text = strings.TrimLeftFunc(text, isSpace); text != ""; text = strings.TrimLeftFunc(text, isSpace) {
		end := strings.IndexFunc(text, isSpace)
		if end < 0 || len(words) == maxSplitCount {
			end = len(text)
		}
		words, text = append(words, text[:end]), text[end:]
	}
	return words
}

func joinItems(items []value.Value, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = formatStr(item)
	}
	return strings.Join(texts, separator)
}

// listItems returns the key-value pairs of the dict d.
func listItems(d value.Value) []value.Value {
	pairs := []value.Value{}
	for _, key := range d.Iter() {
		pairs = append(pairs, value.FromSlice([]value.Value{key, d.GetItem(key)}))
	}
	return pairs
}

// toIterable converts a collection to a value that minijinja can search and iterate. minijinja cannot search a dict of this
// package, or iterate an empty slice of a list.
func toIterable(v value.Value) value.Value {
	if list, _ := v.AsSlice(); len(list) > 0 {
		return v
	}
	if kind := v.Kind(); kind == value.KindSeq || kind == value.KindMap || kind == value.KindIterable {
		return value.FromSlice(append([]value.Value{}, v.Iter()...))
	}
	return v
}
