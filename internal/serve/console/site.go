package console

import (
	"net/mail"
	"net/url"
	"regexp"
	"strings"
)

// formatContactLink returns the URL for a contact that is a web or mail address, and otherwise "".
func formatContactLink(contact string) string {
	contact = strings.TrimSpace(contact)
	if link, err := url.Parse(contact); err == nil && (link.Scheme == "https" || link.Scheme == "http" || link.Scheme == "mailto") {
		return contact
	}
	if address, err := mail.ParseAddress(contact); err == nil {
		return "mailto:" + address.Address
	}
	return ""
}

var paragraphSeparator = regexp.MustCompile(`\s*\n\s*\n`)

// splitParagraphs splits text at blank lines.
func splitParagraphs(text string) []string {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil
	}
	return paragraphSeparator.Split(text, -1)
}
