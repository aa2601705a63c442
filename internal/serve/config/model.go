package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/billing/pricing"
)

// The engines that run a model.
const (
	Embedded    = "embedded"
	Libllama    = "libllama"
	LlamaServer = "llama-server"
	VLLM        = "vllm"
	SGLang      = "sglang"
	OpenAI      = "openai"
)

var engines = []string{Embedded, Libllama, LlamaServer, VLLM, SGLang, OpenAI}

// A Model is one [[model]] table. Its name and engine are always set.
type Model struct {
	Name    string   `toml:"name"`
	Aliases []string `toml:"aliases"`
	Source  string   `toml:"source"`
	Family  string   `toml:"family"`
	Engine  string   `toml:"engine"`
	Context int      `toml:"context"`
	Cache   int      `toml:"cache"`
	Tools   *bool    `toml:"tools"`
	JSON    *bool    `toml:"json"`

	Price *pricing.Rule `toml:"price"`

	URLs         []string `toml:"urls"`
	APIKey       string   `toml:"api_key"`
	APIKeyEnv    string   `toml:"api_key_env"`
	StallSeconds int      `toml:"stall_seconds"`
	Backlog      int      `toml:"backlog"`

	// Args are extra command-line arguments for a llama-server child process.
	Args []string `toml:"args"`

	// IsEngineDefault is set if the table names no engine. Libllama then falls back to LlamaServer.
	IsEngineDefault bool `toml:"-"`
}

// NewModelFromSource returns a [[model]] table with source and the default values.
func NewModelFromSource(source string) Model {
	model := Model{Source: source}
	model.applyDefaults(".")
	return model
}

var quantizedSourcePattern = regexp.MustCompile(`^[\w.-]+/[\w.-]+:[\w.-]+$`)

// IsGGUF reports whether the source is a GGUF file, or names one as owner/name:QUANT.
func (m Model) IsGGUF() bool {
	return strings.EqualFold(filepath.Ext(m.Source), ".gguf") || quantizedSourcePattern.MatchString(m.Source)
}

// ResolveAPIKey returns the engine's API key, or "" if the config has none.
func (m Model) ResolveAPIKey(getenv func(string) string) (string, error) {
	return resolveKey(m.APIKey, m.APIKeyEnv, getenv)
}

func resolveKey(key, variable string, getenv func(string) string) (string, error) {
	if variable == "" {
		return strings.TrimSpace(key), nil
	}
	if key := strings.TrimSpace(getenv(variable)); key != "" {
		return key, nil
	}
	// The error omits variable, which may be the key itself by mistake.
	return "", errors.New("the environment variable that api_key_env names is not set")
}

func (m *Model) applyDefaults(directory string) {
	if m.Engine == OpenAI { // the source is the endpoint's name for the model
		m.Name, m.Source = cmp.Or(m.Name, m.Source), cmp.Or(m.Source, m.Name)
		return
	}
	m.Source = expandHome(m.Source)
	name := m.Source
	if path, ok := m.resolveSourcePath(directory); ok {
		m.Source, name = path, filepath.Base(path)
		if m.IsGGUF() {
			name = strings.TrimSuffix(name, filepath.Ext(name))
		}
	}
	m.Name = cmp.Or(m.Name, name)
	m.IsEngineDefault = m.Engine == ""
	switch {
	case !m.IsEngineDefault:
	case !m.IsGGUF():
		m.Engine = Embedded
	case len(m.URLs) > 0 || len(m.Args) > 0:
		m.Engine = LlamaServer
	default:
		m.Engine = Libllama
	}
}

// resolveSourcePath returns the source as an absolute path, unless it is a repository's name.
func (m *Model) resolveSourcePath(directory string) (string, bool) {
	if m.Source == "" || filepath.IsAbs(m.Source) {
		return m.Source, m.Source != ""
	}
	path, err := filepath.Abs(filepath.Join(directory, m.Source))
	if err != nil {
		return "", false
	}
	_, err = os.Stat(path)
	return path, err == nil || strings.HasPrefix(m.Source, ".") || strings.EqualFold(filepath.Ext(path), ".gguf")
}

func (m *Model) validate() error {
	isLocal := m.Engine == Embedded || m.Engine == Libllama
	isChildProcess := m.Engine == LlamaServer && len(m.URLs) == 0
	switch {
	case !slices.Contains(engines, m.Engine):
		return fmt.Errorf("unknown engine %q: use one of %s", m.Engine, strings.Join(engines, ", "))
	case isLocal && len(m.URLs) > 0:
		return fmt.Errorf("urls need the engine that runs there: one of %s", strings.Join(engines[2:], ", "))
	case m.Name == "", m.Source == "" && len(m.URLs) == 0:
		return errors.New(`it needs a source: a Hugging Face repository ("owner/name"), a directory or a GGUF file`)
	case m.Engine == Embedded && m.IsGGUF():
		return errors.New("the embedded engine cannot run a GGUF file; omit engine to have libllama or llama-server run it")
	case m.Engine == Libllama && !m.IsGGUF():
		return errors.New("the engine libllama needs a GGUF source: a file, or owner/name:QUANT")
	case !isLocal && len(m.URLs) == 0 && (!isChildProcess || !m.IsGGUF()):
		return fmt.Errorf(`the engine %s needs urls, as in urls = ["http://127.0.0.1:8081"]`, m.Engine)
	case len(m.Args) > 0 && !isChildProcess:
		return errors.New("args are only for a llama-server that llamada starts, which needs a GGUF source and no urls")
	case m.Engine == OpenAI && m.Family != "":
		return errors.New("family has no effect with the engine openai, which renders its own prompts")
	case m.APIKey != "" && m.APIKeyEnv != "":
		return errors.New("give api_key or api_key_env, not both")
	case m.Cache < 0 || m.Cache > maxCacheTokens:
		return fmt.Errorf("cache is %d, and must be from 1 to %d tokens", m.Cache, maxCacheTokens)
	case m.Context < 0:
		return fmt.Errorf("context is %d, and must be at least 1 token", m.Context)
	case m.Backlog < 0 || m.Backlog > maxBacklog:
		return fmt.Errorf("backlog is %d, and must be from 1 to %d requests", m.Backlog, maxBacklog)
	case m.StallSeconds < 0 || m.StallSeconds > maxStallSeconds:
		return fmt.Errorf("stall_seconds is %d, and must be from 1 to %d", m.StallSeconds, maxStallSeconds)
	}
	for i, address := range m.URLs {
		if err := ValidateURL(address); err != nil {
			return fmt.Errorf("urls[%d] %w", i, err)
		}
	}
	return nil
}

const (
	maxCacheTokens  = 1 << 30
	maxBacklog      = 1 << 20
	maxStallSeconds = 24 * 60 * 60
)

// ValidateURL validates an engine's URL. The error does not quote it, because it may contain a password.
func ValidateURL(address string) error {
	switch u, err := url.Parse(address); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("must be an address such as http://127.0.0.1:8081")
	case u.User != nil || u.RawQuery != "":
		return errors.New("must have no password and no query, since addresses are logged; a key goes in api_key_env")
	}
	return nil
}
