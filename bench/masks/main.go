// Command masks replays on llamada's mask engine the instances that peer.py ran on a peer, and compares the results.
package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
	"github.com/llamada/llamada/internal/model/token"
)

type record struct {
	Name, Schema, Peer string
	Tests              []struct {
		Valid  bool
		Text   string
		Tokens []token.ID // the last is the end-of-turn token
	}
	Outcome outcome
}

// An outcome is one engine's result for one record.
type outcome struct {
	Compiled  bool
	CompileUS float64   `json:"compile_us"`
	MaskUS    []float64 `json:"mask_us"`
	Accepted  []bool    // by the mask

	validated []bool // by the mask and then the validator, if there is one
}

var verbose = flag.Bool("v", false, "list the instances that our mask misclassifies")

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: masks [-v] tokenizer.json peer-results.jsonl")
	}
	if err := runBenchmark(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func runBenchmark(vocabularyPath, resultsPath string) error {
	vocab, err := loadVocab(vocabularyPath)
	if err != nil {
		return err
	}
	results, err := os.Open(resultsPath)
	if err != nil {
		return err
	}
	defer func() { _ = results.Close() }()

	// The formats' automata are the same for every schema, so they are built before timing, like the vocabulary.
	shape.BuildFormats()
	runtime.GOMAXPROCS(1) // so that garbage collection time is included
	runtime.GC()

	var report report
	for decoder := jsontext.NewDecoder(results, jsontext.AllowInvalidUTF8(true)); ; {
		var r record
		if err := json.UnmarshalDecode(decoder, &r, json.MatchCaseInsensitiveNames(true)); errors.Is(err, io.EOF) {
			return report.print(os.Stdout)
		} else if err != nil {
			return err
		}
		r.Outcome.validated = r.Outcome.Accepted
		report.add(&r, measureRecord(vocab, &r))
	}
}

func loadVocab(path string) (*mask.Vocab, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tokenizer, err := token.Parse(data)
	if err != nil {
		return nil, err
	}
	endToken, found := tokenizer.LookupControl("<|eot_id|>")
	if !found {
		return nil, fmt.Errorf("%s is not Llama 3's vocabulary", path)
	}
	return mask.NewVocab(tokenizer, []token.ID{endToken}), nil
}

func microsecondsSince(start time.Time) float64 {
	return float64(time.Since(start)) / float64(time.Microsecond)
}

func compileSchema(vocab *mask.Vocab, source []byte, bits mask.Bits) (*schema.Schema, *grammar.Tree, error) {
	s, err := schema.Parse(source)
	if err != nil {
		return nil, nil, err
	}
	tree, err := grammar.JSON(s)
	if err != nil {
		return nil, nil, err
	}
	return s, tree, errors.Join(s.Check(), vocab.NewMatcher(tree).ComputeMask(bits))
}

func measureRecord(vocab *mask.Vocab, r *record) outcome {
	source, bits := []byte(r.Schema), vocab.NewBits()
	start := time.Now()
	s, tree, err := compileSchema(vocab, source, bits)
	o := outcome{Compiled: err == nil, CompileUS: microsecondsSince(start)}
	if err != nil {
		if *verbose {
			log.Printf("%s: %v", r.Name, err)
		}
		return outcome{}
	}
	for i, test := range r.Tests {
		m, accepted := vocab.NewMatcher(tree), true
		for _, id := range test.Tokens {
			start := time.Now()
			accepted = m.ComputeMask(bits) == nil && bits.Has(id) && m.Accept(id) == nil
			o.MaskUS = append(o.MaskUS, microsecondsSince(start))
			if !accepted {
				break
			}
		}
		o.Accepted = append(o.Accepted, accepted)
		o.validated = append(o.validated, accepted && s.Validate([]byte(test.Text)) == nil)
		if *verbose && (accepted != test.Valid || o.validated[i] != test.Valid) {
			log.Printf("%s: instance %d: valid %t, mask %t, with the validator %t", r.Name, i, test.Valid, accepted, o.validated[i])
		}
	}
	return o
}
