package builtin

import "github.com/llamada/llamada/internal/billing/pricing"

// A Config is the [tools] table. A tool is enabled when its table is present.
type Config struct {
	WebSearch *struct {
		UsagePolicy
		URL string `toml:"url"`
	} `toml:"web_search"`

	WebFetch *struct {
		UsagePolicy
		PrivateHosts []string `toml:"private_hosts"`
	} `toml:"web_fetch"`

	CodeExecution *struct {
		UsagePolicy
		Seconds   uint16 `toml:"seconds"`
		MemoryMiB uint16 `toml:"memory_mib"`
	} `toml:"code_execution"`

	MCP *struct {
		UsagePolicy
		Allow []string `toml:"allow"`
	} `toml:"mcp"`
}

// A UsagePolicy holds the settings that every tool's table accepts.
type UsagePolicy struct {
	Price   pricing.Dollars `toml:"price"`
	MaxUses uint16          `toml:"max_uses"`
}
