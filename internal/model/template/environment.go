package template

import (
	"errors"
	"html"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	minijinja "github.com/mitsuhiko/minijinja/minijinja-go/v2"
	"github.com/mitsuhiko/minijinja/minijinja-go/v2/filters"
	"github.com/mitsuhiko/minijinja/minijinja-go/v2/syntax"
	"github.com/mitsuhiko/minijinja/minijinja-go/v2/value"
	"github.com/ncruces/go-strftime"

	"github.com/llamada/llamada/internal/base/ttlcache"
)

// A renderState is the state that one Render call shares with the template's functions.
type renderState struct {
	now           time.Time
	variablesKey  ttlcache.Key // a digest of Input.Vars
	raisedError   *RaisedError
	appendBuffers map[string]*appendBuffer // keyed by variable name
}

type renderStateKey struct{}

// maxSteps limits the instructions of one Render call, since a template's running time on a long conversation is unbounded.
const maxSteps = 20_000_000

// newEnvironment configures Jinja as transformers does. It sets no loader, so a template cannot read files.
func newEnvironment() *minijinja.Environment {
	env := minijinja.NewEnvironment()
	env.SetDebug(false) // debug errors would include variable values
	env.SetFuel(new(uint64(maxSteps)))
	env.SetWhitespace(syntax.WhitespaceConfig{TrimBlocks: true, LstripBlocks: true})
	env.SetAutoEscapeFunc(func(string) minijinja.AutoEscape { return minijinja.AutoEscapeNone })
	env.SetFormatter(func(_ *minijinja.State, v value.Value, _ func(string) string) string { return formatStr(v) })

	for name, function := range globalFunctions {
		env.AddFunction(name, func(s *minijinja.State, args []value.Value, named map[string]value.Value) (value.Value, error) {
			state, _ := s.Context().Value(renderStateKey{}).(*renderState)
			return function(state, arguments{args, named})
		})
	}
	env.AddFunction("_declare", renderDeclaration)
	for name, filter := range pythonFilters {
		env.AddFilter(name, func(_ filters.State, v value.Value, args []value.Value, named map[string]value.Value) (value.Value, error) {
			return filter(v, arguments{args, named})
		})
	}
	for name, test := range pythonTests {
		env.AddTest(name, func(_ filters.State, v value.Value, _ []value.Value) (bool, error) { return test(v), nil })
	}
	return env
}

// globalFunctions holds the functions that transformers adds, and the helpers that rewriteSource inserts calls to.
var globalFunctions = map[string]func(*renderState, arguments) (value.Value, error){
	"raise_exception": func(state *renderState, a arguments) (value.Value, error) {
		state.raisedError = &RaisedError{Message: removeSentinels(formatStr(a.get(0, "message")))}
		return value.Undefined(), state.raisedError
	},
	"strftime_now": func(state *renderState, a arguments) (value.Value, error) {
		return value.FromString(strftime.Format(formatStr(a.get(0, "format")), state.now)), nil
	},
	"_method": func(_ *renderState, a arguments) (value.Value, error) {
		return callMethod(a.positional[0], a.positional[1].String(), arguments{a.positional[2:], a.named})
	},
	"_iterable":    func(_ *renderState, a arguments) (value.Value, error) { return toIterable(a.positional[0]), nil },
	"_string":      func(_ *renderState, a arguments) (value.Value, error) { return toString(a.positional[0], a) },
	"_dict":        makeDict,
	"_concatenate": concatenate,
	"_lazy_range":  makeLazyRange,
}

// makeDict builds a dict from alternating keys and values. After the key none, the value is a dict or a list of pairs to copy.
func makeDict(_ *renderState, a arguments) (value.Value, error) {
	d := &dict{}
	for entry := range slices.Chunk(a.positional, 2) {
		if !entry[0].IsNone() {
			d.set(formatStr(entry[0]), entry[1])
			continue
		}
		pairs := entry[1].Iter()
		if entry[1].Kind() == value.KindMap {
			pairs = listItems(entry[1])
		}
		for _, pair := range pairs {
			d.set(formatStr(pair.Iter()[0]), pair.Iter()[1])
		}
	}
	return value.FromObject(d), nil
}

type filter func(value.Value, arguments) (value.Value, error)

// pythonFilters replace the minijinja filters whose behavior differs from Jinja's.
var pythonFilters = map[string]filter{
	"tojson":     toJSON,
	"string":     toString,
	"safe":       toString,
	"trim":       newMethodFilter("strip"),
	"upper":      newMethodFilter("upper"),
	"lower":      newMethodFilter("lower"),
	"capitalize": newMethodFilter("capitalize"),
	"replace":    newMethodFilter("replace"),
	"escape":     escapeHTML,
	"e":          escapeHTML,
	"length":     computeLength,
	"count":      computeLength,
	"dictsort":   sortDict,
	"items": func(v value.Value, a arguments) (value.Value, error) {
		if v.IsUndefined() {
			return value.FromSlice(listItems(v)), nil
		}
		return callMethod(v, "items", a)
	},
	"join": func(v value.Value, a arguments) (value.Value, error) {
		list := slices.Clone(v.Iter())
		if attribute := a.get(1, "attribute"); !attribute.IsNone() {
			for i, item := range list {
				list[i] = item.GetItem(attribute)
			}
		}
		separator, _ := a.get(0, "d").AsString()
		return value.FromString(joinItems(list, separator)), nil
	},
}

var pythonTests = map[string]func(value.Value) bool{
	"iterable": isCollection,
	"sequence": isCollection,
	"number": func(v value.Value) bool {
		_, isLiteral := v.Raw().(numberLiteral)
		return isLiteral || v.Kind() == value.KindNumber || v.Kind() == value.KindBool
	},
	"integer": func(v value.Value) bool {
		l, isLiteral := v.Raw().(numberLiteral)
		return v.IsActualInt() || isLiteral && !strings.ContainsAny(string(l), ".eE")
	},
	"float": func(v value.Value) bool {
		l, _ := v.Raw().(numberLiteral)
		return v.IsActualFloat() || strings.ContainsAny(string(l), ".eE")
	},
}

func isCollection(v value.Value) bool {
	kind := v.Kind()
	return kind == value.KindString || kind == value.KindSeq || kind == value.KindMap ||
		kind == value.KindIterable || kind == value.KindUndefined
}

func toString(v value.Value, _ arguments) (value.Value, error) {
	return value.FromString(formatStr(v)), nil
}

func escapeHTML(v value.Value, _ arguments) (value.Value, error) {
	return value.FromString(html.EscapeString(formatStr(v))), nil
}

func newMethodFilter(method string) filter {
	return func(v value.Value, a arguments) (value.Value, error) {
		return callMethod(value.FromString(formatStr(v)), method, a)
	}
}

func computeLength(v value.Value, _ arguments) (value.Value, error) {
	if text, ok := v.AsString(); ok {
		return value.FromInt(int64(utf8.RuneCountInString(text))), nil
	}
	if n, ok := v.Len(); ok || v.IsUndefined() {
		return value.FromInt(int64(n)), nil
	}
	return v, errors.New("a value of type " + v.Kind().String() + " has no length")
}

func sortDict(v value.Value, a arguments) (value.Value, error) {
	if v.Kind() != value.KindMap {
		return v, errors.New("dictsort needs a dict, but got a value of type " + v.Kind().String())
	}
	sortField := value.FromInt(0)
	if formatStr(a.get(1, "by")) == "value" {
		sortField = value.FromInt(1)
	}
	getSortKey := func(pair value.Value) value.Value {
		text, ok := pair.GetItem(sortField).AsString()
		if !ok {
			return pair.GetItem(sortField)
		}
		if !a.get(0, "case_sensitive").IsTrue() {
			text = strings.ToLower(text)
		}
		return value.FromString(removeSentinels(text))
	}
	pairs := listItems(v)
	slices.SortStableFunc(pairs, func(x, y value.Value) int {
		order, _ := getSortKey(x).Compare(getSortKey(y))
		if a.get(2, "reverse").IsTrue() {
			return -order
		}
		return order
	})
	return value.FromSlice(pairs), nil
}

// toJSON implements json.dumps, with the arguments that transformers forwards to it.
func toJSON(v value.Value, a arguments) (value.Value, error) {
	s := defaultJSONOptions
	s.ensureASCII, s.sortKeys = a.get(0, "ensure_ascii").IsTrue(), a.get(3, "sort_keys").IsTrue()
	if indent := a.get(1, "indent"); !indent.IsNone() {
		s.isIndented, s.indent, s.itemSeparator = true, indent.String(), ","
		if width, ok := indent.AsInt(); ok {
			s.indent = strings.Repeat(" ", int(min(max(width, 0), 64)))
		}
	}
	if separators := a.get(2, "separators").Iter(); len(separators) == 2 {
		s.itemSeparator, s.keySeparator = formatStr(separators[0]), formatStr(separators[1])
	}
	return renderCached(v, s, func() (string, error) {
		p := printer{printOptions: s}
		return p.format(v), p.err
	})
}
