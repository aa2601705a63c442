package config

import (
	"fmt"
	"os"
	"path/filepath"
)

// ResolveDataDirectory returns directory or, if it is empty, the default data directory.
func ResolveDataDirectory(directory string) (string, error) {
	if directory != "" {
		return directory, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set a directory for llamada's files with --data", err)
	}
	return filepath.Join(home, ".llamada"), nil
}
