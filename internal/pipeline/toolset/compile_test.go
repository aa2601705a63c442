package toolset

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func newTarget(buildGrammar func(*schema.Schema) (*grammar.Tree, error)) Target {
	return Target{BuildArgumentGrammar: func(s *schema.Schema, _ string) (*grammar.Tree, error) { return buildGrammar(s) }}
}

func TestChangingOneToolCostsOneCompilation(t *testing.T) {
	var compiler Compiler
	compilationCount := 0
	target := newTarget(func(s *schema.Schema) (*grammar.Tree, error) {
		compilationCount++
		return grammar.JSON(s)
	})
	for offset := range 2 {
		for i := range 100 {
			testutil.Must(compiler.getSchema(cacheKey{source: fmt.Sprintf(`{"title": "%d"}`, offset+i)}, target))
		}
	}
	if compilationCount != 101 {
		t.Errorf("got %d compilations, expected 101", compilationCount)
	}
}

func TestCacheIsBoundedByCompiledSize(t *testing.T) {
	var compiler Compiler
	text := strings.Repeat("x", MaxCompiledBytes/8)
	target := newTarget(func(*schema.Schema) (*grammar.Tree, error) { return grammar.Literal(text), nil })
	newKey := func(i int) cacheKey { return cacheKey{source: fmt.Sprintf(`{"const": %d}`, i)} }
	for i := range 9 {
		testutil.Must(compiler.getSchema(newKey(i), target))
	}
	for i := range 9 {
		if _, isCached := compiler.cache.Get(newKey(i)); isCached != (i >= 2) {
			t.Errorf("entry %d: isCached is %t, expected %t", i, isCached, i >= 2)
		}
	}
}

// formatProperties returns count members p0, p1, ... of a JSON object. Each @ in value is replaced with the member's index.
func formatProperties(count int, value string) string {
	members := make([]string, count)
	for i := range members {
		members[i] = strings.ReplaceAll(`"p@": `+value, "@", fmt.Sprint(i))
	}
	return strings.Join(members, ",")
}

func measureHeapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // frees the victim caches of sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEstimatedSizeIsNearHeapUse(t *testing.T) {
	for _, format := range []*family.Format{family.Qwen3, family.Qwen35, family.Gemma4} {
		tokenizer := testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Family: format.Name})))
		for _, property := range []string{
			`{"type": "string", "description": "Some words on it."}`,
			`{"type": "string", "maxLength": 1@}`,
			`{"type": "string", "pattern": "^(a|b)*a[ab]{6}@$"}`,
			`{"type": "string", "pattern": "^[\\p{L} ]{1,30}@$"}`,
			`{"type": "string", "pattern": "^(\\w+)-@\\1$"}`,
			`{"type": "number", "minimum": -1.5e@, "maximum": 90}`,
			`{"type": "object", "properties": {` + formatProperties(5, `{"enum": ["a", "b", 1]}`) + `}, "additionalProperties": true}`,
		} {
			key := cacheKey{source: `{"properties": {` + formatProperties(100, property) + `}}`}
			baseBytes := measureHeapBytes()
			compiled := testutil.Must(compileSchema(key, newTarget(family.New(format, tokenizer, nil).BuildArgumentGrammar)))
			_ = compiled.parsed.Validate([]byte("{" + formatProperties(100, `"a"`) + "}")) // builds the validator and its patterns
			if heapBytes := measureHeapBytes() - baseBytes; compiled.SizeBytes < heapBytes*2/3 || compiled.SizeBytes > heapBytes*4 {
				t.Errorf("%s, %s: SizeBytes is %d, expected about %d", format.Name, property, compiled.SizeBytes, heapBytes)
			}
			runtime.KeepAlive(compiled)
		}
	}
}
