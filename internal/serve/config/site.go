package config

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A Site is the [site] table: what the console shows about its operator. All fields are plain text.
type Site struct {
	Name    string `toml:"name"`
	Contact string `toml:"contact"`
	Terms   string `toml:"terms"`
}

// maxSiteNameLength is the number of characters that fit in the console's header.
const maxSiteNameLength = 60

func (s Site) validate() error {
	if utf8.RuneCountInString(s.Name) > maxSiteNameLength || strings.Contains(s.Name, "\n") {
		return fmt.Errorf("site: name must be one line of up to %d characters, and is %q", maxSiteNameLength, s.Name)
	}
	return nil
}
