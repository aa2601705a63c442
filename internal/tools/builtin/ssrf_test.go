package builtin

import (
	"net/url"
	"strings"
	"testing"
)

// These tests call the check functions directly, and open no connections.

func TestSSRFCheckAcceptsOnlyPublicAddresses(t *testing.T) {
	for address, isPublic := range map[string]bool{
		"93.184.215.14:443": true, "93.184.215.14:80": true, "[2606:4700::1111]:443": true, "93.184.215.14:22": false,
		"127.0.0.1:80": false, "0.0.0.0:80": false, "10.1.2.3:80": false, "172.16.0.1:443": false, "192.168.1.1:80": false,
		"169.254.169.254:80": false, "100.100.100.200:80": false, "224.0.0.1:80": false,
		"[::1]:80": false, "[::]:80": false, "[::ffff:127.0.0.1]:80": false, "[fe80::1%eth0]:80": false, "[fd00:ec2::254]:80": false,
		"[64:ff9b::a00:1]:80": false, "[2002:a00:1::]:80": false,
	} {
		network := map[bool]string{true: "tcp6", false: "tcp4"}[address[0] == '[']
		if err := checkPublicAddress(network, address, nil); (err == nil) != isPublic {
			t.Errorf("%s: got %v, expected public=%t", address, err, isPublic)
		}
	}
}

func TestDomainMatching(t *testing.T) {
	domains := []string{"example.com", "https://example.org/blog/", "*.bücher.example"}
	for address, expected := range map[string]bool{
		"https://example.com": true, "http://a.EXAMPLE.com.:8/x": true, "https://ｅxample。com": true, "https://badexample.com": false,
		"https://example.com.evil.test": false, "https://example.com@evil.test": false, "https://xn--bcher-kva.example": true,
		"https://example.org/blog": true, "https://example.org/blog/1": true, "https://example.org/blogs": false,
		"https://example.org/blog/%2e%2e/x": false,
	} {
		if isInDomains(parseHTTPURL(address), domains) != expected {
			t.Errorf("%s: got %t, expected %t", address, !expected, expected)
		}
	}
}

func TestMCPAllowlist(t *testing.T) {
	listed := []string{"https://mcp.example.com/team/", "http://tools.internal:8000"}
	listedOnly, _ := newConnector(listed)
	public, _ := newConnector(append(listed, "*"))
	for address, expected := range map[string][2]bool{
		"https://MCP.example.com:443/team/mcp": {true, true}, "http://tools.internal:8000/any": {true, true},
		"https://mcp.example.com/teams": {}, "https://mcp.example.com/team/../admin": {}, "https://mcp.example.com/admin/../team": {},
		"http://mcp.example.com/team": {}, "https://tools.internal:8000/": {}, "http://other.example.com": {}, "file:///team": {},
		"https://mcp.example.com.evil.test/team": {false, true}, "https://mcp.example.com@evil.test/team": {false, true},
	} {
		if actual := [2]bool{listedOnly.isAllowed(parseHTTPURL(address)), public.isAllowed(parseHTTPURL(address))}; actual != expected {
			t.Errorf("%s: got %v, expected %v", address, actual, expected)
		}
	}
}

func BenchmarkMarkdown(b *testing.B) {
	address := &url.URL{Scheme: "https", Host: "example.com"}
	sentence := "The tide, which turns twice a day, follows the moon. "
	fillPage := func(unit string) string { return strings.Repeat(unit, maxPageBytes/len(unit)) }
	nestTags := func(tag string) string {
		return fillPage(strings.Repeat("<"+tag+">"+sentence, 400) + strings.Repeat("</"+tag+">", 400))
	}
	for name, page := range map[string]string{
		"article": strings.Repeat("<p>"+strings.Repeat(sentence, 5)+`<a href="/x">More</a></p>`, 300),
		"flat":    fillPage("<p>" + sentence), "breaks": fillPage("a<br>"), "links": fillPage("<a href=x>a</a>"),
		"cells": "<table>" + fillPage("<tr><td>a<td>b"),
		"divs":  nestTags("div"), "quotes": nestTags("blockquote"),
		"lists": fillPage(strings.Repeat("<ul><li>a", 200) + strings.Repeat("</ul>", 200)), "bold": nestTags("b"),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if text, err := convertToMarkdown(b.Context(), "", page, address); err != nil || text == "" {
					b.Fatal(err)
				}
			}
		})
	}
}
