package mcptool

import (
	"bytes"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/tidwall/pretty"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/base/textfile"
)

// ReadFile returns the servers in a file of the form {"mcpServers": {NAME: ENTRY}},
// except those that are "disabled". In their values, ${VARIABLE} and
// ${VARIABLE:-DEFAULT} are expanded from the environment. Unknown keys are ignored,
// but one that looks like a misspelt tool filter is an error.
func ReadFile(path string) ([]Server, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	servers, err := parseFile(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return servers, nil
}

func parseFile(data []byte) (servers []Server, err error) {
	data, err = textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	var file struct{ MCPServers, Servers map[string]jsontext.Value }
	root, err := decodeObject(pretty.Spec(data), &file) // Spec replaces comments and trailing commas with spaces
	if err := cmp.Or(err, checkTopLevelKeys(root)); err != nil {
		return nil, err
	}
	entries := file.MCPServers
	if entries == nil {
		entries = file.Servers
	}
	if entries == nil {
		return nil, errors.New(`the file has no "mcpServers"`)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		e := entry{Server: Server{Name: name}}
		members, err := decodeObject(entries[name], &e)
		if err == nil && (e.Disabled || e.Enabled != nil && !*e.Enabled) {
			continue
		}
		if err := cmp.Or(err, e.readFilterKeys(members), e.resolveServer(), e.validate()); err != nil {
			return nil, e.wrapError(err)
		}
		servers = append(servers, e.Server)
	}
	return servers, nil
}

// fileOptions accept keys in any case, and duplicate keys, as other clients do.
var fileOptions = json.JoinOptions(
	json.MatchCaseInsensitiveNames(true), jsonv1.MatchCaseSensitiveDelimiter(true), jsontext.AllowDuplicateNames(true),
)

// decodeObject unmarshals a JSON object into target, and returns all its members, including unknown and duplicate ones.
func decodeObject(data []byte, target any) (jsonvalue.Value, error) {
	err := json.Unmarshal(data, target, fileOptions)
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		lineNumber := 1 + bytes.Count(data[:min(int(syntaxErr.ByteOffset), len(data))], []byte("\n"))
		return nil, fmt.Errorf("line %d: %w", lineNumber, syntaxErr.Err)
	} else if typeErr, ok := errors.AsType[*json.SemanticError](err); ok && typeErr.JSONPointer != "" {
		return nil, fmt.Errorf("%q cannot be a JSON %s", typeErr.JSONPointer[1:], kindNames[typeErr.JSONKind])
	} else if err != nil {
		return nil, errors.New("expected a JSON object")
	}
	return jsonvalue.Parse(data)
}

var kindNames = map[jsontext.Kind]string{'"': "string", '0': "number", 't': "boolean", 'f': "boolean", '[': "array", '{': "object"}

// An entry is a server's entry in a file, with the alternative keys that other clients write.
type entry struct {
	Server
	Args    []scalar          `json:"args"`
	Env     map[string]scalar `json:"env"`
	Headers map[string]scalar `json:"headers"`

	Disabled                    bool
	Enabled                     *bool
	ServerURL, HTTPURL, EnvFile string
	Transport                   scalar
	DisabledTools               []string
}

// A scalar is a string that may also be written as a JSON number or boolean.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(s)) != nil {
		*s = scalar(data)
	}
	return nil
}

var variablePattern = regexp.MustCompile(`\$\{(env:|input:)?([\w.-]+)(:-[^}]*)?\}`)

// resolveServer completes e.Server from the alternative keys, and expands environment variables.
func (e *entry) resolveServer() (err error) {
	if e.EnvFile != "" {
		return errors.New(`"envFile" is not read: list the variables in "env"`)
	}
	expand := func(text string) string {
		return variablePattern.ReplaceAllStringFunc(text, func(match string) string {
			parts := variablePattern.FindStringSubmatch(match)
			source, name, fallback := parts[1], parts[2], parts[3]
			value, isSet := os.LookupEnv(name)
			switch {
			case source == "input:":
				err = fmt.Errorf("%s cannot be expanded: write ${VARIABLE}, and set that in the environment", match)
			case fallback != "":
				return cmp.Or(value, fallback[len(":-"):])
			case !isSet:
				err = fmt.Errorf("the variable %s is not set", name)
			}
			return value
		})
	}
	expandAll := func(values map[string]scalar) map[string]string {
		if values == nil {
			return nil
		}
		expanded := map[string]string{}
		for name, value := range values {
			expanded[name] = expand(string(value))
		}
		return expanded
	}
	s := &e.Server
	s.URL, s.Type = cmp.Or(s.URL, e.ServerURL, e.HTTPURL), cmp.Or(s.Type, string(e.Transport))
	s.Exclude = append(s.Exclude, e.DisabledTools...)
	for _, text := range []*string{&s.Command, &s.Dir, &s.URL, &s.OAuth.ClientID, &s.OAuth.ClientSecret} {
		*text = expand(*text)
	}
	for _, arg := range e.Args {
		s.Args = append(s.Args, expand(string(arg)))
	}
	s.Env, s.Headers = expandAll(e.Env), expandAll(e.Headers)
	return err
}
