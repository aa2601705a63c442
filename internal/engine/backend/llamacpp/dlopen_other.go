//go:build !((linux || darwin) && (amd64 || arm64)) || static

package llamacpp

import "errors"

var errUnsupportedBuild = errors.New("only a dynamically linked build of llamada for Linux or macOS can load it")

func openSharedLibrary(string) (func(function any, symbol string) error, error) {
	return nil, errUnsupportedBuild
}
