package search

import (
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/kljensen/snowball/english"
)

// The standard BM25 parameters, and the weight of a term in a tool's name.
const (
	bm25K1     = 1.2
	bm25B      = 0.75
	nameWeight = 2
)

// A posting is one term's contribution to the score of one entry.
type posting struct {
	entry int32
	score float32
}

func (x *Index) buildPostings() map[string][]posting {
	postings, stems, counts := map[string][]posting{}, stemmer{}, map[string]float32{}
	lengths, totalLength := make([]float64, len(x.entries)), 0.0
	for i, entry := range x.entries {
		clear(counts)
		stems.visitTerms(entry.name, func(term string) { counts[term] += nameWeight })
		stems.visitTerms(entry.description, func(term string) { counts[term]++ })
		for term, count := range counts {
			postings[term] = append(postings[term], posting{int32(i), count})
			lengths[i] += float64(count)
		}
		totalLength += lengths[i]
	}
	entryCount := float64(len(x.entries))
	for _, list := range postings {
		inverseFrequency := math.Log(1 + (entryCount-float64(len(list))+0.5)/(float64(len(list))+0.5))
		for i, p := range list {
			count := float64(p.score)
			lengthNorm := 1 - bm25B + bm25B*lengths[p.entry]*entryCount/totalLength
			list[i].score = float32(inverseFrequency * count * (bm25K1 + 1) / (count + bm25K1*lengthNorm))
		}
	}
	return postings
}

// Rank returns the names of the tools with the highest BM25 scores for query. An exact match of a tool's name ranks
// first.
func (x *Index) Rank(query string) []string {
	scores, postings, seen := make([]float32, len(x.entries)), x.getPostings(), map[string]bool{}
	stemmer{}.visitTerms(query, func(term string) {
		if !seen[term] {
			seen[term] = true
			for _, p := range postings[term] {
				scores[p.entry] += p.score
			}
		}
	})
	var best []int
	for i, entry := range x.entries {
		if entry.name == query {
			scores[i] = math.MaxFloat32
		}
		index := len(best)
		for index > 0 && scores[best[index-1]] < scores[i] {
			index--
		}
		if scores[i] > 0 && index < maxResults {
			best = slices.Insert(best[:min(len(best), maxResults-1)], index, i)
		}
	}
	return x.getNames(best)
}

func (x *Index) getNames(entries []int) []string {
	names := make([]string, len(entries))
	for i, index := range entries {
		names[i] = x.entries[index].name
	}
	return names
}

// A stemmer caches the stem of each word, since stemming is slow.
type stemmer map[string]string

// visitTerms splits text into words, also inside snake_case and camelCase names.
// Scripts that are written without spaces give a term for each character.
func (s stemmer) visitTerms(text string, visit func(string)) {
	start, previous := 0, ' '
	for i, r := range text + " " {
		isInWord := unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
		if !isInWord || unicode.IsUpper(r) && unicode.IsLower(previous) || isUnspacedScript(r) || isUnspacedScript(previous) {
			if term := s.stemWord(text[min(start, i):i]); term != "" {
				visit(term)
			}
			start = i
		}
		previous = r
		if !isInWord {
			start = i + len(string(r))
		}
	}
}

func isUnspacedScript(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

func (s stemmer) stemWord(word string) string {
	term, isKnown := s[word]
	if !isKnown {
		if lower := strings.ToLower(word); !english.IsStopWord(lower) {
			term = english.Stem(lower, false)
		}
		s[word] = term
	}
	return term
}
