//go:build e2e && (linux || darwin)

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"golang.org/x/text/unicode/norm"

	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/ggufmodel"
)

// unmergedWord is a token of the generated vocabularies that no merge produces.
const unmergedWord = "zygote"

// tokenizerFragments are concatenated at random to make the texts.
var tokenizerFragments = strings.Split(
	" ¦ ¦ ¦ ¦  ¦    ¦         ¦\n¦\n¦\n\n¦\r\n¦\t¦\v¦\u00a0¦\u3000¦\u2028¦\u0085¦"+
		"a¦the¦The¦HTTP¦getID¦x¦'s¦'T¦'re¦'LL¦'d¦'¦’s¦"+unmergedWord+"¦aaaaa¦"+
		"7¦42¦365¦2027¦1234567¦½¦\u0663\u0664\u0665\u0666¦Ⅷ¦"+
		".¦,¦!?¦/¦//¦(¦)¦|¦_¦-¦=====¦`¦$¦~^¦\"¦{\"¦\":¦[¦]¦<¦>¦\\¦+=¦;¦…¦。¦，¦“¦—¦！¦\u0964¦\u060c¦€¦©¦"+
		"café¦É¦e\u0301¦ß¦Мир¦мир¦λόγος¦ǅ¦ʰ¦漢字¦々¦かな¦カー¦한글¦ㄅ¦ｶ¦Ｚ¦नमस्ते¦สวัสดี¦ລາວ¦مرحبا¦שלום¦ქარ¦\u200c¦\u200d¦\ue000¦"+
		"🌊¦👩\u200d🚀¦𐐀¦\x01¦\x1c¦\x7f¦<sentinel:1>¦IMGIMGABZ¦<|plamo:x|>", "¦")

// A vendorDifference is a case in which llama.cpp approximates the vendor's tokenizer, and llamada follows the vendor.
type vendorDifference struct {
	names      string // of pre-tokenizers, separated by spaces
	isAffected func(text string) bool
}

var vendorDifferences = map[string]vendorDifference{
	"llama.cpp does not normalize to NFC": {
		"qwen2 deepseek-r1-qwen qwen35", func(text string) bool { return !norm.NFC.IsNormalString(text) }},
	"llama.cpp merges a word that is a token": {
		"gpt-4o llama4 kimi-k2", regexp.MustCompile(unmergedWord).MatchString},
	"llama.cpp knows the case of ASCII letters only": {
		"gpt-4o llama4 kanana2 talkie inkling2 minimax-m2 granite-embed-multi-97m tekken pixtral tekken-num3",
		regexp.MustCompile(`[^\P{Ll}a-z][\pL\pM]*[\p{Lu}\p{Lt}]|` +
			`[\pL\pM]([^\P{Lu}A-Z]|\p{Lt})|([^\P{Lu}A-Z]|\p{Lt})[\pL\pM]*[A-Z]`).MatchString},
	"llama.cpp ignores the case of letters": {
		"flint youtu tiny_aya cohere2moe kimi-k2", regexp.MustCompile(`[\p{Ll}\p{Lm}\p{Lo}\pM][\p{Lu}\p{Lt}]`).MatchString},
	"llama.cpp has no marks in words, and fewer Han characters": {
		"kimi-k2", regexp.MustCompile(`[\pM々]`).MatchString},
	"llama.cpp groups all numerals, also inside a word": {
		"tiny_aya cohere2moe", regexp.MustCompile(`\pN[\pL\pM\p{Pc}]|[\p{No}\p{Nl}]`).MatchString},
	"llama.cpp does not split before a run of digits": {
		"afmoe tiny_aya cohere2moe", regexp.MustCompile(`[\pZ\pC]\pN`).MatchString},
	"llama.cpp drops a byte that has no token after merging, and not before": {
		"falcon", regexp.MustCompile(`\n\v\n`).MatchString},
	"llama.cpp groups ASCII digits only": {
		"superbpe", regexp.MustCompile(`[^\P{Nd}0-9]`).MatchString},
	"llama.cpp matches no Unicode space with a character range": {
		"deepseek-llm deepseek-coder", regexp.MustCompile("[\u2028\u3000]").MatchString},
}

// rejectedTokenizers are the values of tokenizer.ggml.model and tokenizer.ggml.pre that no text generation model has.
var rejectedTokenizers = strings.Fields("no_vocab none test bert t5 hybriddna whitespace mmbert nemotron-3.5-embed soprano")

// Our token IDs equal llama_tokenize's, for every tokenizer and pre-tokenizer that llama.cpp's source names.
func TestLibllamaTokenizers(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds llama.cpp")
	}
	build := exec.Command("../bench/build-llama-cpp", "llama")
	build.Stderr = os.Stderr
	libraryDir := strings.TrimSpace(string(testutil.Must(build.Output())))
	sourceDir := filepath.Join(libraryDir, "../../llama.cpp")
	c := tokenizerComparison{library: openTokenizerLibrary(libraryDir), texts: generateTokenizerTexts()}

	source := string(testutil.Must(os.ReadFile(filepath.Join(sourceDir, "src/llama-vocab.cpp"))))
	byteLevel, metaspace := generateByteLevelVocabulary(c.texts), generateMetaspaceVocabulary(c.texts)
	for _, name := range findComparedNames(t, source, "tokenizer_pre", 100) {
		keys := byteLevel
		if slices.Contains([]string{"gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small"}, name) {
			keys = metaspace
		}
		t.Run("pre/"+name, func(t *testing.T) { c.compareGenerated(t, keys, "gpt2", name) })
	}
	for _, model := range findComparedNames(t, source, "tokenizer_model", 10) {
		keys := byteLevel
		switch model {
		case "gemma4", "llama":
			keys = metaspace
		case "rwkv":
			keys = generateRWKVVocabulary(c.texts)
		case "plamo2", "plamo3":
			keys = generatePLaMoVocabulary(c.texts)
		}
		t.Run("model/"+model, func(t *testing.T) { c.compareGenerated(t, keys, model, "default") })
	}
	t.Run("prepend_scheme", func(t *testing.T) {
		keys := maps.Clone(metaspace)
		keys["tokenizer.ggml.metaspace.prepend_scheme"] = "first"
		c.compareGenerated(t, keys, "gpt2", "domyn-small")
	})

	paths := testutil.Must(filepath.Glob(filepath.Join(sourceDir, "models/ggml-vocab-*.gguf")))
	if len(paths) == 0 {
		t.Errorf("got no vocabularies in %s, expected some", sourceDir)
	}
	for _, path := range paths {
		t.Run("file/"+filepath.Base(path), func(t *testing.T) { c.compareFile(t, path) })
	}
}

// findComparedNames returns the string literals that source compares variable with.
func findComparedNames(t *testing.T, source, variable string, minCount int) (names []string) {
	for _, match := range regexp.MustCompile(variable+` *== *"([^"]+)"`).FindAllStringSubmatch(source, -1) {
		names = append(names, match[1])
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) < minCount {
		t.Fatalf("got %d values of %s, expected at least %d", len(names), variable, minCount)
	}
	return names
}

func generateTokenizerTexts() []string {
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{gguf.SampleText, "a" + strings.Repeat(" ", 1100) + "b", strings.Repeat("1234567", 20), strings.Repeat("\n", 70)}
	for range 3000 {
		var text strings.Builder
		for range 1 + random.IntN(7) {
			text.WriteString(tokenizerFragments[random.IntN(len(tokenizerFragments))])
		}
		texts = append(texts, text.String())
	}
	return texts
}

type tokenizerComparison struct {
	library *tokenizerLibrary
	texts   []string
}

func (c tokenizerComparison) compareGenerated(t *testing.T, keys map[string]any, model, preTokenizer string) {
	keys = maps.Clone(keys)
	keys["general.architecture"], keys["tokenizer.ggml.model"], keys["tokenizer.ggml.pre"] = "llama", model, preTokenizer
	path := filepath.Join(t.TempDir(), "vocabulary.gguf")
	if err := os.WriteFile(path, ggufmodel.EncodeMetadata(keys), 0o600); err != nil {
		t.Fatal(err)
	}
	c.compareFile(t, path)
}

func (c tokenizerComparison) compareFile(t *testing.T, path string) {
	metadata := testutil.Must(gguf.Open(path))
	model, _ := metadata["tokenizer.ggml.model"].(string)
	name, _ := metadata["tokenizer.ggml.pre"].(string)
	tokenizer, err := token.Load(metadata.ReadFile)
	if slices.Contains(rejectedTokenizers, model) || slices.Contains(rejectedTokenizers, name) || model == "gpt2" && name == "" {
		if err == nil {
			t.Error("got no error, expected the vocabulary to be rejected")
		}
		t.Logf("rejected: %v", err)
		return
	} else if err != nil {
		t.Fatal(err)
	}
	encode := c.library.loadVocabulary(t, path)

	texts := slices.Clone(c.texts)
	for _, difference := range vendorDifferences {
		if slices.Contains(strings.Fields(difference.names), name) {
			texts = slices.DeleteFunc(texts, difference.isAffected)
		}
	}
	if len(texts) < len(c.texts)/2 {
		t.Errorf("got %d texts to compare, expected at least half of %d", len(texts), len(c.texts))
	}
	markers := tokenizer.ControlTokens()
	for _, marker := range markers[:min(len(markers), 20)] {
		texts = append(texts, marker+"\n a b"+marker+"c "+marker)
	}
	var mismatches []string
	for _, text := range texts {
		if actual, expected := tokenizer.Encode(tokenizer.Split(text)...), encode(text); !slices.Equal(actual, expected) {
			mismatches = append(mismatches, fmt.Sprintf("%+q: got %v, expected %v", text, actual, expected))
		}
	}
	if len(mismatches) > 0 {
		slices.SortFunc(mismatches, func(a, b string) int { return len(a) - len(b) })
		examples := strings.Join(mismatches[:min(len(mismatches), 4)], "\n")
		t.Errorf("%d of %d texts differ, such as\n%s", len(mismatches), len(texts), examples)
	}
	for _, marker := range markers {
		ids := append(tokenizer.Encode(token.Piece{Text: marker}), tokenizer.EncodeContinuation(marker)...)
		if slices.ContainsFunc(ids, func(id token.ID) bool { return tokenizer.Piece(id).IsControl }) {
			t.Errorf("the text %q: got %v, expected no control token", marker, ids)
		}
	}
}

// A generatedVocabulary starts with control tokens, at the IDs that llama.cpp assumes for them.
type generatedVocabulary struct {
	tokens, merges []string
	types, scores  []int32
	isToken        map[string]bool
	random         *rand.Rand
}

// GGUF's token types.
const (
	ggufNormalToken  = 1
	ggufControlToken = 3
	ggufByteToken    = 6
)

func newGeneratedVocabulary() *generatedVocabulary {
	v := &generatedVocabulary{isToken: map[string]bool{}, random: rand.New(rand.NewPCG(3, 4))}
	for i := range 12 {
		v.addToken(fmt.Sprintf("<|c%d|>", i), ggufControlToken)
	}
	return v
}

// addToken ignores a duplicate. It draws the score from a small range, so that ties are common.
func (v *generatedVocabulary) addToken(text string, tokenType int32) {
	if !v.isToken[text] {
		v.isToken[text] = true
		v.tokens, v.types, v.scores = append(v.tokens, text), append(v.types, tokenType), append(v.scores, -1-v.random.Int32N(6))
	}
}

func (v *generatedVocabulary) addByteTokens() {
	for b := range 256 {
		v.addToken(fmt.Sprintf("<0x%02X>", b), ggufByteToken)
	}
}

// addMerges adds every pair of adjacent tokens in lines, and some sequences of up to maxLength characters. Each position is then
// inside a merge rule, so a misplaced word boundary changes the IDs.
func (v *generatedVocabulary) addMerges(lines []string, maxLength int) {
	for length := 2; length <= maxLength; length++ {
		var pairs [][2]string
		for _, line := range lines {
			symbols := []rune(line)
			for start := 0; start+length <= len(symbols); start++ {
				middle := start + 1 + v.random.IntN(length-1)
				left, right := string(symbols[start:middle]), string(symbols[middle:start+length])
				if v.isToken[left] && v.isToken[right] && !v.isToken[left+right] && (length == 2 || v.random.IntN(8) == 0) {
					v.addToken(left+right, ggufNormalToken)
					pairs = append(pairs, [2]string{left, right})
				}
			}
		}
		v.random.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
		for _, pair := range pairs {
			v.merges = append(v.merges, pair[0]+" "+pair[1])
		}
	}
}

func (v *generatedVocabulary) getKeys() map[string]any {
	return map[string]any{"tokenizer.ggml.tokens": v.tokens, "tokenizer.ggml.token_type": v.types, "tokenizer.ggml.scores": v.scores}
}

func generateByteLevelVocabulary(texts []string) map[string]any {
	v := newGeneratedVocabulary()
	for b := range 256 {
		v.addToken(token.EncodeByteLevel(string([]byte{byte(b)})), ggufNormalToken)
	}
	var lines []string
	for _, text := range texts {
		lines = append(lines, token.EncodeByteLevel(text))
	}
	v.addMerges(lines, 2) // so that every token but unmergedWord results from merging its bytes
	v.addToken(unmergedWord, ggufNormalToken)
	keys := v.getKeys()
	keys["tokenizer.ggml.merges"] = v.merges
	return keys
}

// addCharacters adds the characters of texts, but for some that are left to byte fallback.
func (v *generatedVocabulary) addCharacters(texts []string) {
	for _, r := range strings.Join(texts, "") {
		if r < 0x100 || r%5 != 0 {
			v.addToken(string(r), ggufNormalToken)
		}
	}
}

// generateMetaspaceVocabulary has no token that joins a line feed with other text, like a vocabulary that SentencePiece trained.
func generateMetaspaceVocabulary(texts []string) map[string]any {
	v := newGeneratedVocabulary()
	v.addByteTokens()
	lines := strings.Split(strings.ReplaceAll(strings.Join(texts, "\n"), " ", "▁"), "\n")
	v.addCharacters(append(lines, "\n"))
	v.addMerges(lines, 4)
	keys := v.getKeys()
	keys["tokenizer.ggml.merges"] = v.merges
	return keys
}

func generatePLaMoVocabulary(texts []string) map[string]any {
	v := newGeneratedVocabulary()
	v.addByteTokens()
	v.addCharacters(texts)
	v.addMerges(texts, 4)
	return v.getKeys()
}

func generateRWKVVocabulary(texts []string) map[string]any {
	v := newGeneratedVocabulary()
	addBytes := func(bytes string) {
		var literal strings.Builder
		for _, b := range []byte(bytes) {
			if i := strings.IndexByte("\t\n\r\\'", b); i >= 0 {
				literal.WriteString(`\` + `tnr\'`[i:i+1])
			} else if b < ' ' || b > '~' {
				fmt.Fprintf(&literal, `\x%02x`, b)
			} else {
				literal.WriteByte(b)
			}
		}
		v.addToken(literal.String(), ggufNormalToken)
	}
	for b := range 256 {
		addBytes(string([]byte{byte(b)}))
	}
	for _, text := range texts {
		start := v.random.IntN(len(text))
		addBytes(text[start:min(len(text), start+2+v.random.IntN(6))])
	}
	return v.getKeys()
}

// vocabularyParams mirrors llama_model_params, with spare bytes at its end.
type vocabularyParams struct {
	Fields [9]uint64
	Flags  [8]uint8 // the first is vocab_only
	Spare  [8]uint64
}

type tokenizerLibrary struct {
	newParams func() vocabularyParams
	loadModel func(path string, params vocabularyParams) uintptr
	freeModel func(model uintptr)
	getVocab  func(model uintptr) uintptr
	tokenize  func(vocab uintptr, text string, length int32, ids []token.ID, maxCount int32, addSpecial, parseSpecial bool) int32
}

func openTokenizerLibrary(dir string) *tokenizerLibrary {
	name := map[string]string{"linux": "libllama.so", "darwin": "libllama.dylib"}[runtime.GOOS]
	handle := testutil.Must(purego.Dlopen(filepath.Join(dir, name), purego.RTLD_NOW))
	lib := new(tokenizerLibrary)
	var setLogger func(callback, userData uintptr)
	for symbol, function := range map[string]any{
		"llama_model_default_params": &lib.newParams, "llama_model_load_from_file": &lib.loadModel, "llama_model_free": &lib.freeModel,
		"llama_model_get_vocab": &lib.getVocab, "llama_tokenize": &lib.tokenize, "llama_log_set": &setLogger,
	} {
		purego.RegisterLibFunc(function, handle, symbol)
	}
	setLogger(purego.NewCallback(func(_, _, _ uintptr) {}), 0)
	return lib
}

func (lib *tokenizerLibrary) loadVocabulary(t *testing.T, path string) (encode func(text string) []token.ID) {
	params := lib.newParams()
	params.Flags[0] = 1
	model := lib.loadModel(path, params)
	if model == 0 {
		t.Fatalf("libllama cannot load %s", path)
	}
	t.Cleanup(func() { lib.freeModel(model) })
	vocab := lib.getVocab(model)
	return func(text string) []token.ID {
		ids := make([]token.ID, 3*len(text)+3)
		return ids[:lib.tokenize(vocab, text, int32(len(text)), ids, int32(len(ids)), false, true)]
	}
}
