package mcptool

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// isIncluded reports whether the server's filters admit the tool that it lists as name.
func (s Server) isIncluded(name string) bool {
	return (s.Include == nil || matchesAny(s.Include, name)) && !matchesAny(s.Exclude, name)
}

// checkFiltersMatch returns an error if a pattern matches none of names. Such a pattern is a mistake, and
// in Exclude it leaves available the tool that it was meant to remove.
func (s Server) checkFiltersMatch(names []string) error {
	for _, pattern := range slices.Concat(s.Include, s.Exclude) {
		if pattern != "*" && !slices.ContainsFunc(names, func(name string) bool { return matchesPattern(pattern, name) }) {
			return fmt.Errorf("the tool filter %q matches none of the server's tools, which a filter names without the prefix %q: %.2000s",
				pattern, s.Name+"__", fmt.Sprintf("%q", names))
		}
	}
	return nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchesPattern(pattern, name) })
}

// matchesPattern is [path.Match] with the slash as an ordinary character.
func matchesPattern(pattern, name string) bool {
	replaceSlashes := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	isMatch, _ := path.Match(replaceSlashes(pattern), replaceSlashes(name)) // Connect has validated the pattern
	return isMatch
}

func checkPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q is not a pattern such as read_*", pattern)
		}
	}
	return nil
}

// filterKeys are the keys of an entry that hold a filter, in lower case.
var filterKeys = []string{"includetools", "excludetools", "disabledtools"}

// Clients write many keys of their own, so a misspelt filter can be recognized only by its words. These match the result of normalizeKey.
var (
	filterLikeKey = regexp.MustCompile(`^(exclu|inclu|disabledt)|tool(s|filters?|[a-z]*list)?$|` +
		`^tools?(exclu|inclu|allow|deny|block|disab|enab)|` +
		`^(allow|deny|denied|block|white|black|filter|ignore|only)(d|ed|s|list)?$`)
	approvalKey = regexp.MustCompile(`approv|trust`) // such a key lists tools too, but removes none
)

var separatorRemover = strings.NewReplacer("_", "", "-", "", " ", "")

func normalizeKey(key string) string { return separatorRemover.Replace(strings.ToLower(key)) }

// readFilterKeys returns an error for a member of the entry that looks like a tool filter and would be ignored.
// It also reads "tools" with a list of names, GitHub Copilot's form of "includeTools".
func (e *entry) readFilterKeys(members jsonvalue.Value) error {
	seenKeys := map[string]bool{}
	for key, value := range members.All() {
		switch lowerKey := strings.ToLower(key); {
		case slices.Contains(filterKeys, lowerKey):
			if seenKeys[lowerKey] {
				return fmt.Errorf("%q appears twice: merge the two lists", key)
			}
			seenKeys[lowerKey] = true
		case lowerKey == "env", lowerKey == "headers":
		case lowerKey == "tools" && value.Raw()[0] == '[' && e.Include == nil:
			e.Include = listStrings(value)
		case lowerKey == "tools" && slices.Equal(listStrings(value), []string{"*"}):
		default:
			if keyPath := findFilterLikeKey(key, value); keyPath != "" {
				return fmt.Errorf(`%q looks like a tool filter, but is not a known key: write "includeTools" or "excludeTools"`, keyPath)
			}
		}
	}
	return nil
}

// findFilterLikeKey returns the path of the first key, from key down, that has a filter's name and lists tools, or "".
func findFilterLikeKey(key string, value jsonvalue.Value) string {
	if approvalKey.MatchString(normalizeKey(key)) {
		return ""
	}
	if filterLikeKey.MatchString(normalizeKey(key)) && len(listStrings(value)) > 0 {
		return key
	}
	for childKey, child := range value.All() {
		if keyPath := findFilterLikeKey(childKey, child); keyPath != "" {
			return key + "." + keyPath
		}
	}
	return ""
}

// checkTopLevelKeys returns an error for a filter beside "mcpServers", where it would be ignored.
func checkTopLevelKeys(root jsonvalue.Value) error {
	for key, value := range root.All() {
		if slices.Contains(filterKeys, normalizeKey(key)) && len(listStrings(value)) > 0 {
			return fmt.Errorf("%q belongs in a server's entry, and has no effect at the top level", key)
		}
	}
	return nil
}

// listStrings returns the string items of an array, or the text of a string.
func listStrings(value jsonvalue.Value) (texts []string) {
	switch value.Raw()[0] {
	case '"':
		return []string{value.Text()}
	case '[':
		for _, item := range value.All() {
			if item.Raw()[0] == '"' {
				texts = append(texts, item.Text())
			}
		}
	}
	return texts
}
