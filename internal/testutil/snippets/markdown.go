// Package snippets parses the project's Markdown pages, for the tests that verify their code blocks.
package snippets

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A Page is a Markdown file.
type Page struct {
	Path     string // relative to the repository's root
	Text     string
	Prose    string // the text without its snippets
	Snippets []Snippet
}

// A Snippet is a fenced block.
type Snippet struct {
	Language, Code string
	Line           int

	// File is the snippet's file name, from "`NAME`:" just before it, or from "# NAME" as its first line.
	File string
}

var (
	fencedBlockPattern = regexp.MustCompile("(?ms)(?:`([^`\\s]+\\.\\w+)`:\n\n)?^( *)```(\\w*)\n(.*?)^ *```$")
	fileNamePattern    = regexp.MustCompile(`^# (\S+\.\w+)\n`)
)

// ReadPages returns the pages in a repository's root and in its docs directory.
func ReadPages(t *testing.T, root string) (pages []Page) {
	t.Helper()
	for _, directory := range []string{".", "docs"} {
		entries, err := os.ReadDir(filepath.Join(root, directory))
		if err != nil {
			t.Fatal(err)
		}
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".md" {
				pages = append(pages, ReadPage(t, root, filepath.Join(directory, entry.Name())))
			}
		}
	}
	return pages
}

// ReadPage parses the page at path, which is relative to root.
func ReadPage(t *testing.T, root, path string) Page {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	page := Page{Path: path, Text: text, Prose: fencedBlockPattern.ReplaceAllString(text, "")}
	for _, match := range fencedBlockPattern.FindAllStringSubmatchIndex(text, -1) {
		expandGroup := func(name string) string { return string(fencedBlockPattern.ExpandString(nil, name, text, match)) }
		snippet := Snippet{File: expandGroup("$1"), Language: expandGroup("$3"), Line: strings.Count(text[:match[8]], "\n")}
		for line := range strings.Lines(expandGroup("$4")) {
			snippet.Code += strings.TrimPrefix(line, expandGroup("$2"))
		}
		if nameMatch := fileNamePattern.FindStringSubmatch(snippet.Code); nameMatch != nil {
			snippet.File = nameMatch[1]
		}
		page.Snippets = append(page.Snippets, snippet)
	}
	return page
}
