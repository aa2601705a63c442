package api

import (
	"crypto/sha256"
	"fmt"
	"regexp"
)

const maxNameBytes = 128

var (
	invalidServerCharacters = regexp.MustCompile(`[^A-Za-z0-9_-]|__+|_$`)
	invalidToolCharacters   = regexp.MustCompile(`[^A-Za-z0-9_.:/-]`)
)

// FormatMCPName returns the model-facing name of an MCP server's tool: SERVER__TOOL. A component that had to be sanitized or
// truncated includes a hash, which keeps the name unique.
func FormatMCPName(server, tool string) string {
	if sanitized := invalidServerCharacters.ReplaceAllString(server, "-"); sanitized != server || len(sanitized) > 32 {
		server = fmt.Sprintf("%.23s-%s", sanitized, hashName(server))
	}
	maxToolBytes := maxNameBytes - len(server) - len("__")
	if sanitized := invalidToolCharacters.ReplaceAllString(tool, "_"); sanitized != tool || len(sanitized) > maxToolBytes {
		prefix := hashName(tool) + "_"
		tool = prefix + sanitized[max(0, len(prefix)+len(sanitized)-maxToolBytes):]
	}
	return server + "__" + tool
}

func hashName(name string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(name))) }
