package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// loadText reads a config from a temporary directory that also contains the directory models/tiny.
func loadText(t *testing.T, text string) (*Config, string, error) {
	t.Helper()
	directory := t.TempDir()
	path := filepath.Join(directory, "llamada.toml")
	if err := os.MkdirAll(filepath.Join(directory, "models", "tiny"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := Load(path)
	return config, directory, err
}

func TestDefaultsAndPaths(t *testing.T) {
	const remote = "\nurls = ['http://127.0.0.1:1']"
	for table, expected := range map[string]struct{ name, source, engine string }{
		"source = 'Qwen/Qwen3-0.6B'":                    {"Qwen/Qwen3-0.6B", "Qwen/Qwen3-0.6B", Embedded},
		"source = 'models/tiny'":                        {"tiny", "HERE/models/tiny", Embedded},
		"source = './absent'\nname = 'a'":               {"a", "HERE/absent", Embedded},
		"source = 'models/big.Q8_0.GGUF'":               {"big.Q8_0", "HERE/models/big.Q8_0.GGUF", Libllama},
		"source = 'owner/big-GGUF:Q4_K_M'":              {"owner/big-GGUF:Q4_K_M", "owner/big-GGUF:Q4_K_M", Libllama},
		"source = 'o/n:Q4'\nargs = ['--mlock']":         {"o/n:Q4", "o/n:Q4", LlamaServer},
		"name = 'a'\nengine = 'vllm'" + remote:          {"a", "", VLLM},
		"name = 'qwen3:8b'\nengine = 'openai'" + remote: {"qwen3:8b", "qwen3:8b", OpenAI},
		"source = 'models'\nengine = 'openai'" + remote: {"models", "models", OpenAI},
	} {
		config, directory, err := loadText(t, "data = 'store'\n[[model]]\n"+table)
		if err != nil {
			t.Errorf("%s: %v", table, err)
			continue
		}
		actual := config.Models[0]
		if actual.Name != expected.name || actual.Source != strings.Replace(expected.source, "HERE", directory, 1) ||
			actual.Engine != expected.engine {
			t.Errorf("%s: got %+v, expected %+v", table, actual, expected)
		}
		if config.Data != filepath.Join(directory, "store") {
			t.Errorf("got the data directory %s, expected store in %s", config.Data, directory)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	const model = "[[model]]\nsource = 'a/b'\n"
	for text, expected := range map[string]string{
		"listen = ':1'\nport = 3":                                    `line 2: unknown key "port"`,
		model + "contxt = 3":                                         `line 3: unknown key "model.contxt"`,
		model + "context = 'many'":                                   "line 3",
		model + "api_key = SECRET":                                   "line 3",
		model + "context = -1":                                       "context is -1",
		model + "stall_seconds = -1":                                 "stall_seconds",
		"# é\nthreads\u00a0= 1":                                      "line 2: U+00A0 is a non-ASCII space",
		"listen = \u201c:1\u201d":                                    "line 1: U+201C is a non-ASCII",
		"listen = 'é'\u00a0":                                         "line 1: U+00A0 is a non-ASCII",
		"listen =":                                                   "line 1",
		model + "api_key = 0xSECRET":                                 "line 3",
		model + "api_key = 1SECRET":                                  "line 3",
		model + "api_key = \"SECRET":                                 "line 3",
		"threads = -1":                                               "threads",
		"[[model]]\nname = 'a'":                                      "model a: it needs a source",
		"[[model]]":                                                  "model 1: it needs a source",
		model + model:                                                `"a/b" is used twice`,
		model + "aliases = ['a/b']":                                  "used twice",
		model + "engine = 'ollama'":                                  "use one of embedded, libllama, llama-server, vllm",
		model + "engine = 'libllama'":                                "needs a GGUF source",
		model + "engine = 'vllm'":                                    "needs urls",
		model + "engine = 'llama-server'":                            "needs urls",
		model + "urls = ['http://a']":                                "urls need the engine",
		model + "args = ['-ngl']":                                    "args are only",
		model + "api_key = 'SECRET'\napi_key_env='K'":                "not both",
		model + "engine = 'vllm'\nurls = ['a:8000']":                 "urls[0] must be an address",
		model + "engine='vllm'\nurls=['http://a:SECRET@b']":          "no password",
		model + "engine='openai'\nurls=['http://a']\nfamily='qwen3'": "family has no effect",
		"[[model]]\nsource = 'a.gguf'\nengine = 'embedded'":          "cannot run a GGUF",
	} {
		_, _, err := loadText(t, text)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s\ngot %v, expected %s and no key", text, err, expected)
		}
	}
}

func TestEncodingsAndLineEndingsParseEqually(t *testing.T) {
	const text = "listen = '127.0.0.1:1'\n[[model]]\nsource = 'a/b'\naliases = ['ñ']\n"
	expected, _, err := loadText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, variant := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16Text} {
		if actual, _, err := loadText(t, variant); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q: got %+v, %v; expected %+v", variant, actual, err, expected)
		}
	}
}

func TestKeyIsReadFromEnvironment(t *testing.T) {
	getenv := func(name string) string { return map[string]string{"SET": "key\n"}[name] }
	if key, err := (Model{APIKeyEnv: "SET"}).ResolveAPIKey(getenv); key != "key" || err != nil {
		t.Errorf("got %q, %v; expected key", key, err)
	}
	if _, err := (Model{APIKeyEnv: "UNSET"}).ResolveAPIKey(getenv); err == nil {
		t.Error("got no error for an unset variable, expected one")
	}
}

func TestTildeExpandsToHomeDirectory(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	config, _, err := loadText(t, "data = '~'\n[[model]]\nsource = '~/models/big.gguf'")
	if err != nil || config.Data != home || config.Models[0].Source != filepath.Join(home, "models", "big.gguf") {
		t.Errorf("got %+v, %v; expected paths in %s", config, err, home)
	}
}
