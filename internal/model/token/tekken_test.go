package token_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
)

func loadTekken(file string) (*token.Tokenizer, error) {
	return token.Load(func(name string) ([]byte, error) {
		if name != "tekken.json" {
			return nil, fs.ErrNotExist
		}
		return []byte(file), nil
	})
}

func buildTekkenJSON() string {
	var vocab []string
	for rank := range 260 {
		text := []byte{byte(rank)}
		if rank > 255 {
			text = []byte([]string{"bc", "ab", "bcd", "past"}[rank-256])
		}
		vocab = append(vocab, fmt.Sprintf(`{"rank": %d, "token_bytes": %q}`, rank, base64.StdEncoding.EncodeToString(text)))
	}
	return `{"config": {"pattern": " ?\\w+", "default_vocab_size": 262, "default_num_special_tokens": 3},
		"special_tokens": [{"rank": 1, "token_str": "[INST]"}], "vocab": [` + strings.Join(vocab, ",") + `]}`
}

func TestLoadTekken(t *testing.T) {
	tokenizer, err := loadTekken(buildTekkenJSON())
	if err != nil {
		t.Fatal(err)
	}
	const expected = "{[INST]}·a·bcd· ·ab·{[INST]}·p·a·s·t"
	if actual := formatTokens(tokenizer, tokenizer.Encode(tokenizer.Split("[INST]abcd ab[INST]past")...)); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
	for _, replacement := range [][2]string{
		{"262", "300"}, {"262", "1e12"}, {"262", "1000000000000"}, {`"rank": 1,`, `"rank": 7,`},
		{`special_tokens": [`, `other": [`}, {"AA==", "?"}, {"]}", "]"},
	} {
		_, err := loadTekken(strings.Replace(buildTekkenJSON(), replacement[0], replacement[1], 1))
		if err == nil || !strings.HasPrefix(err.Error(), "tekken.json: ") {
			t.Errorf("%s replaced by %s: got %v, expected a tekken.json error", replacement[0], replacement[1], err)
		}
	}
}
