// Package config reads the server's config file.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/llamada/llamada/internal/base/textfile"
	"github.com/llamada/llamada/internal/billing/topup"
	"github.com/llamada/llamada/internal/tools/builtin"
)

// A Config is a parsed config file. An omitted key has the zero value.
type Config struct {
	Listen  string  `toml:"listen"`
	Data    string  `toml:"data"`
	Threads int     `toml:"threads"`
	Models  []Model `toml:"model"`

	Serving

	Tools builtin.Config `toml:"tools"`

	// The API key of a server without billing.
	APIKey    string `toml:"api_key"`
	APIKeyEnv string `toml:"api_key_env"`

	Database string   `toml:"database"`
	Billing  *Billing `toml:"billing"`

	TopUp topup.Config `toml:"topup"`
	Site  Site         `toml:"site"`
}

// Load reads and validates a config file. Relative paths are resolved against its directory.
func Load(path string) (*Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(data)
	if err == nil {
		config.resolvePaths(filepath.Dir(path))
		err = config.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func parseConfig(data []byte) (*Config, error) {
	var config Config
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&config)
	if strictError, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := strictError.Errors[0].Position()
		return nil, fmt.Errorf("line %d: unknown key %q; docs/configuration.md lists the keys",
			line, strings.Join(strictError.Errors[0].Key(), "."))
	}
	if decodeError, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := decodeError.Position()
		// The library's error would name only the character's first byte.
		character := getRuneAt(text, line, column)
		if character >= utf8.RuneSelf && unicode.In(character, unicode.Space, unicode.Cf, unicode.Quotation_Mark) {
			return nil, fmt.Errorf("line %d: %U is a non-ASCII space, quote or invisible character, common in pasted text; retype the line",
				line, character)
		}
		return nil, fmt.Errorf("line %d: %w", line, err) // without the source excerpt, which may contain an API key
	}
	return &config, err
}

// getRuneAt returns the character at line and column, which are 1-based. The column counts bytes.
func getRuneAt(text []byte, line, column int) rune {
	lines := bytes.SplitN(text, []byte("\n"), line)
	lineText := lines[len(lines)-1]
	character, _ := utf8.DecodeRune(lineText[min(column-1, len(lineText)):])
	return character
}

func (c *Config) resolvePaths(directory string) {
	paths := []*string{&c.Data, &c.TLS.Cert, &c.TLS.Key}
	for _, node := range c.TopUp.Nodes() {
		paths = append(paths, &node.Cookie)
	}
	for _, path := range paths {
		*path = expandHome(*path)
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(directory, *path)
		}
	}
	for i := range c.Models {
		c.Models[i].applyDefaults(directory)
	}
}

// expandHome replaces a leading ~ with the home directory.
func expandHome(path string) string {
	rest, hasTilde := strings.CutPrefix(filepath.ToSlash(path)+"/", "~/")
	if home, err := os.UserHomeDir(); hasTilde && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}

func (c *Config) validate() error {
	if c.Threads < 0 {
		return fmt.Errorf("threads is %d, and must be at least 1", c.Threads)
	}
	isUsed := map[string]bool{}
	for i, model := range c.Models {
		if err := model.validate(); err != nil {
			return fmt.Errorf("model %s: %w", cmp.Or(model.Name, strconv.Itoa(i+1)), err)
		}
		for _, name := range append([]string{model.Name}, model.Aliases...) {
			if isUsed[name] {
				return fmt.Errorf("the model name %q is used twice", name)
			}
			isUsed[name] = true
		}
	}
	return cmp.Or(c.Serving.validate(), c.validateBilling(), c.validateTopUps(), c.Site.validate())
}
