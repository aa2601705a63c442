package tinymodel

import (
	_ "embed" // for the corpus and the templates
	"regexp"
	"slices"
	"strings"
	"sync"
)

var (
	//go:embed corpus.txt
	corpus string
	//go:embed plain.jinja
	plainTemplate string
	//go:embed markers.jinja
	markersTemplate string
)

func selectChatTemplate(options Options) string {
	if options.Markers {
		return markersTemplate
	}
	return plainTemplate
}

// wordPattern isolates digits and groups consecutive punctuation, as the patterns of real vocabularies do.
const wordPattern = `[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+`

const mergeCount = 600

const (
	qwenMarkers     = "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>"
	deepSeekMarkers = "<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜> <｜User｜> <｜Assistant｜> <think> </think>"
)

var familyMarkers = map[string]string{
	"qwen3":   qwenMarkers,
	"qwen3.5": qwenMarkers,
	"glm": qwenMarkers + " [gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|> " +
		"<arg_key> </arg_key> <arg_value> </arg_value>",
	"mistral": "<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [ARGS] " +
		"[TOOL_RESULTS] [/TOOL_RESULTS] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]",
	"gemma4": `<bos> <eos> <|turn> <turn|> <|tool> <tool|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|> ` +
		"<|think|> <|channel> <channel|>",
	"harmony": "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|return|> <|call|>",
	"llama3":  "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|python_tag|>",
	"deepseek-r1": deepSeekMarkers + " <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜> " +
		"<｜tool▁outputs▁begin｜> <｜tool▁outputs▁end｜> <｜tool▁output▁begin｜> <｜tool▁output▁end｜>",
	"deepseek-v4":   deepSeekMarkers + " ｜DSML｜ <｜latest_reminder｜>",
	"deepseek-v4.1": deepSeekMarkers + " ｜DSML｜ <｜latest_reminder｜> <｜System｜>",
}

// TokenizerJSON returns the model's tokenizer.json. It is a byte-level BPE in which an ID below 256 is the byte of that value, and
// the control tokens have the highest IDs.
func TokenizerJSON(options Options) []byte {
	trained := trainVocabulary()
	vocab := object{}
	for id, tokenString := range trained.tokenStrings {
		vocab[tokenString] = id
	}
	markers := []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}
	if options.Markers {
		options.Family = "qwen3"
	}
	markers = append(markers, strings.Fields(familyMarkers[options.Family])...)
	var added []object
	for i, marker := range markers {
		added = append(added, object{
			"id": len(vocab) + i, "content": marker, "special": strings.HasPrefix(marker, "<|") || options.Family == "mistral",
			"normalized": false, "lstrip": false, "rstrip": false, "single_word": false,
		})
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	split := object{"type": "Split", "pattern": object{"Regex": wordPattern}, "behavior": "Isolated", "invert": false}
	return mustMarshal(object{
		"version": "1.0", "added_tokens": added, "decoder": byteLevel,
		"pre_tokenizer": object{"type": "Sequence", "pretokenizers": []object{split, byteLevel}},
		"model":         object{"type": "BPE", "vocab": vocab, "merges": trained.merges},
	})
}

type vocabulary struct {
	tokenStrings []string
	merges       [][2]string
}

// trainVocabulary runs BPE training on corpus.
var trainVocabulary = sync.OnceValue(func() vocabulary {
	v := vocabulary{tokenStrings: buildByteAlphabet()}
	var words [][]int
	for _, word := range regexp.MustCompile(wordPattern).FindAllString(corpus, -1) {
		var ids []int
		for _, b := range []byte(word) {
			ids = append(ids, int(b))
		}
		words = append(words, ids)
	}
	for len(v.merges) < mergeCount {
		left, right := findMostFrequentPair(words)
		merged := v.tokenStrings[left] + v.tokenStrings[right]
		v.merges = append(v.merges, [2]string{v.tokenStrings[left], v.tokenStrings[right]})
		if !slices.Contains(v.tokenStrings, merged) {
			v.tokenStrings = append(v.tokenStrings, merged)
		}
		id := slices.Index(v.tokenStrings, merged)
		for w, word := range words {
			for i := 0; i+1 < len(word); i++ {
				if word[i] == left && word[i+1] == right {
					word = slices.Replace(word, i, i+2, id)
				}
			}
			words[w] = word
		}
	}
	return v
})

// findMostFrequentPair breaks a tie in favor of the pair that reaches the count first.
func findMostFrequentPair(words [][]int) (left, right int) {
	counts, maxCount := map[int]int{}, 0
	for _, word := range words {
		for i := 0; i+1 < len(word); i++ {
			key := word[i]*embeddingRowCount + word[i+1]
			counts[key]++
			if counts[key] > maxCount {
				maxCount, left, right = counts[key], word[i], word[i+1]
			}
		}
	}
	return left, right
}

// buildByteAlphabet returns the printable character that represents each byte.
func buildByteAlphabet() []string {
	var alphabet []string
	next := rune(256)
	for r := range rune(256) {
		if r <= ' ' || r >= 0x7F && r <= 0xA0 || r == 0xAD {
			r = next
			next++
		}
		alphabet = append(alphabet, string(r))
	}
	return alphabet
}
