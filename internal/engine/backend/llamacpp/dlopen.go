//go:build (linux || darwin) && (amd64 || arm64) && !static

package llamacpp

import "github.com/ebitengine/purego"

// errUnsupportedBuild is nil, since this build can load shared libraries.
var errUnsupportedBuild error

// openSharedLibrary loads a library, and returns a function that points a Go function variable at one of its symbols.
func openSharedLibrary(path string) (bindSymbol func(function any, symbol string) error, err error) {
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	return func(function any, symbol string) error {
		address, err := purego.Dlsym(handle, symbol)
		if err == nil {
			purego.RegisterFunc(function, address)
		}
		return err
	}, err
}
