package gguf

import (
	"errors"
	"slices"
	"strings"
)

// A preTokenizer splits text into words for a BPE vocabulary. A GGUF file stores only its name.
//
// Where llama.cpp approximates the vendor's tokenizer, the entry describes the vendor's, since the model was trained with it.
// TestLibllamaTokenizers lists those differences.
type preTokenizer struct {
	names         string   // separated by spaces
	patterns      []string // each splits the words that the previous one produced
	isNFC         bool
	ignoreMerges  bool // a word that is a token is not merged from its bytes
	usesMetaspace bool // token strings are text, and not byte-level
}

// Subpatterns that several pre-tokenizers share.
const (
	contractionPattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordPrefixPattern   = `[^\r\n\p{L}\p{N}]?`
	wordPattern         = wordPrefixPattern + `\p{L}+`
	upperCaseClass      = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerCaseClass      = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	digitPattern        = `\p{N}`
	digitRunPattern     = `\p{N}+`
	threeDigitsPattern  = `\p{N}{1,3}`
	digitGroupsPattern  = `\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))` // groups of three, counted from the end
	symbolsPattern      = ` ?[^\s\p{L}\p{N}]+`
	punctuationPattern  = ` ?[\p{P}\p{S}]+`
	lineEndPattern      = `[\r\n]*`
	lineEndSlashPattern = `[\r\n/]*`
	spacesPattern       = `\s+(?!\S)|\s+`
	whitespacePattern   = `\s*[\r\n]+|` + spacesPattern
	hanAndKana          = "[\u4e00-\u9fa5\u3040-\u30ff]+"

	deepSeekWord    = `[!-/:-@\[-\x60{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+`
	deepSeekScripts = "[\u0800-\u9fa5\uac00-\ud7ff]+"

	// deepSeekLetters holds most of the letters that have case.
	deepSeekLetters = "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373" +
		"\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556" +
		"\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15" +
		"\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe" +
		"\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115" +
		"\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b" +
		"\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf" +
		"\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb" +
		"\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"

	// Go's syntax has no intersection, so these exclude Han and the complements of upperCaseClass and lowerCaseClass.
	nonHanUpperCase = `[^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}]`
	nonHanLowerCase = `[^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}]`
)

var (
	casedWord = formatCasedWord(upperCaseClass, lowerCaseClass, contractionPattern+`?`)

	gpt2Pattern   = joinAlternatives(`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+`, symbolsPattern, spacesPattern)
	llama3Pattern = joinAlternatives(contractionPattern, wordPattern, threeDigitsPattern, symbolsPattern+lineEndPattern,
		whitespacePattern)
	qwen2Pattern    = joinAlternatives(contractionPattern, wordPattern, digitPattern, symbolsPattern+lineEndPattern, whitespacePattern)
	gpt4oPattern    = joinAlternatives(casedWord, threeDigitsPattern, symbolsPattern+lineEndSlashPattern, whitespacePattern)
	deepSeekPattern = joinAlternatives(deepSeekWord, punctuationPattern+lineEndPattern, whitespacePattern)
	bloomPattern    = ` ?[^\s()|.,!?…。，、` + "\u0964\u06d4\u060c]+"
)

func joinAlternatives(alternatives ...string) string { return strings.Join(alternatives, "|") }

// formatCasedWord returns the pattern of a word that ends where a lower-case letter is followed by an upper-case one.
func formatCasedWord(upper, lower, suffix string) string {
	return joinAlternatives(wordPrefixPattern+upper+`*`+lower+`+`+suffix, wordPrefixPattern+upper+`+`+lower+`*`+suffix)
}

func formatTekkenPattern(number string) string {
	return joinAlternatives(formatCasedWord(upperCaseClass, lowerCaseClass, ""), number, symbolsPattern+lineEndSlashPattern,
		whitespacePattern)
}

// preTokenizers starts with the most common entries, since RebuildMetadata selects the first that fits.
var preTokenizers = []preTokenizer{
	{names: "llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 glm4 glm5 midm-2.0 jina-v5-nano",
		ignoreMerges: true, patterns: []string{llama3Pattern}},
	{names: "dbrx smaug-bpe chatglm-bpe", patterns: []string{llama3Pattern}},
	{names: "qwen2 deepseek-r1-qwen", isNFC: true, patterns: []string{qwen2Pattern}},
	{names: "kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe",
		patterns: []string{qwen2Pattern}},
	{names: "qwen35", isNFC: true, patterns: []string{
		joinAlternatives(contractionPattern, wordPrefixPattern+`[\p{L}\p{M}]+`, digitPattern, ` ?[^\s\p{L}\p{M}\p{N}]+`+lineEndPattern,
			whitespacePattern)}},
	{names: "deepseek-v3 joyai-llm hunyuan-dense hy_v4", patterns: []string{threeDigitsPattern, hanAndKana, deepSeekPattern}},
	{names: "gpt-4o llama4 inkling2 granite-embed-multi-97m", ignoreMerges: true, patterns: []string{gpt4oPattern}},
	{names: "minimax-m2 kanana2 talkie", patterns: []string{gpt4oPattern}},
	{names: "tekken pixtral", ignoreMerges: true, patterns: []string{formatTekkenPattern(digitPattern)}},
	{names: "smollm starcoder refact command-r exaone codeshell minerva-7b mellum2", patterns: []string{digitPattern, gpt2Pattern}},
	{names: "gpt-2 phi-2 olmo mpt exaone4 jais trillion granite-docling gigachat a.x-4.0 mellum modern-bert roberta-bpe " +
		"jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code", patterns: []string{gpt2Pattern}},
	{names: "gemma4 sarvam-moe domyn-small granite-embed-multi-311m", usesMetaspace: true},

	{names: "tekken-num3", ignoreMerges: true, patterns: []string{formatTekkenPattern(digitRunPattern), digitGroupsPattern}},
	{names: "kimi-k2", ignoreMerges: true, patterns: []string{joinAlternatives(
		`\p{Han}+`, formatCasedWord(nonHanUpperCase, nonHanLowerCase,
			contractionPattern+`?`), threeDigitsPattern, symbolsPattern+lineEndPattern, whitespacePattern)}},
	{names: "minicpm5", ignoreMerges: true, patterns: []string{threeDigitsPattern, llama3Pattern}},
	{names: "tiny_aya cohere2moe", patterns: []string{`\d{1,3}(?=(?:\d{3})*\b)`, gpt4oPattern}},
	{names: "laguna", patterns: []string{`\n+`, qwen2Pattern}},
	{names: "seed-coder",
		patterns: []string{joinAlternatives(contractionPattern, wordPattern, digitPattern, symbolsPattern, whitespacePattern)}},
	{names: "ufakzeka", patterns: []string{joinAlternatives(wordPattern, digitPattern, symbolsPattern+lineEndPattern, whitespacePattern)}},
	{names: "k2-horizon", patterns: []string{
		joinAlternatives(contractionPattern, wordPrefixPattern+`[\p{L}\p{M}`+"\u200c\u200d]+", threeDigitsPattern,
			symbolsPattern+lineEndPattern, whitespacePattern)}},
	{names: "exaone-moe", patterns: []string{
		joinAlternatives(contractionPattern, wordPrefixPattern+`\p{L}\p{M}*(?: ?\p{L}\p{M}*)*`, digitPattern, symbolsPattern+`[\r\n/]?`,
			whitespacePattern)}},
	{names: "jais-2", patterns: []string{joinAlternatives(contractionPattern, wordPattern, threeDigitsPattern,
		symbolsPattern+lineEndPattern, `\s*[\r\n]+`,
		`(?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s`)}},
	{names: "flint", patterns: []string{threeDigitsPattern, hanAndKana,
		joinAlternatives(casedWord, punctuationPattern+lineEndPattern, whitespacePattern)}},
	{names: "spark2_5", patterns: []string{threeDigitsPattern, hanAndKana,
		joinAlternatives(deepSeekWord, punctuationPattern, `[\r\n]`, spacesPattern), digitPattern}},
	{names: "youtu", ignoreMerges: true, patterns: []string{
		joinAlternatives("[\uac00-\ud7a3\u3131-\u318e]+", "[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+", "[\u3105-\u312f]+", hanAndKana),
		joinAlternatives(casedWord, digitPattern, symbolsPattern+lineEndSlashPattern, whitespacePattern)}},
	{names: "afmoe", patterns: []string{digitGroupsPattern,
		"[\u0e40-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u2f00-\u2fdf\u3040-\u30ff\u3400-\u4dbf\u4e00-\ufaff\uff65-\uff9f]+",
		deepSeekPattern}},
	{names: "deepseek-coder", patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, deepSeekScripts, digitPattern}},
	{names: "deepseek-llm", patterns: []string{`[\r\n]`, `\s?[` + deepSeekLetters + `]+`,
		`\s?[!-/:-~` + "\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", `\s+$`, deepSeekScripts, digitRunPattern}},
	{names: "falcon", patterns: []string{`[\p{P}$+<=>^~|\x60]+`, gpt2Pattern, `[0-9]{3}`}},
	{names: "default", patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Pattern, digitRunPattern, `[0-9]{3}`}},
	{names: "bloom poro-chat gpt3-finnish", patterns: []string{bloomPattern}},
	{names: "viking", patterns: []string{bloomPattern, digitPattern}},
	{names: "superbpe", patterns: []string{digitRunPattern, `(?=(\d{3})+(?!\d))`}},
	{names: "chameleon", patterns: []string{
		`<sentinel:[0-9]+>`, `IMGIMG[A-I]{1,4}Z`, `[\t\n]| {4}| {2}`, digitPattern, `[\p{P}!-/:-@\[-\x60{-~]`, gpt2Pattern}},
	{names: "zonos3", patterns: []string{joinAlternatives(threeDigitsPattern, ` ?[^\s\p{L}\p{N}]{2,}`+lineEndSlashPattern, ` +(?!\S)`)}},
}

// nonTextPreTokenizers gives the kind of model for each name that llama.cpp knows and that no text generation model has.
var nonTextPreTokenizers = map[string]string{
	"mmbert": "embedding", "nemotron-3.5-embed": "embedding", "whitespace": "embedding", "soprano": "speech",
}

func findPreTokenizer(name string) (preTokenizer, error) {
	for _, p := range preTokenizers {
		if slices.Contains(strings.Fields(p.names), name) {
			return p, nil
		}
	}
	if name == "" {
		return preTokenizer{}, errors.New("the GGUF file has no tokenizer.ggml.pre, so its pre-tokenizer is unknown; " +
			"convert the model again with a current llama.cpp, or " + upstreamHint)
	}
	return preTokenizer{}, newUnsupportedError("pre-tokenizer", name, nonTextPreTokenizers[name])
}
