package llamacpp

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// DirectoryVariable is the environment variable that names libllama's directory.
const DirectoryVariable = "LLAMADA_LIBLLAMA"

// FindLibrary returns the path of libllama. Its error wraps [ErrIncompatible].
func FindLibrary() (string, error) {
	if errUnsupportedBuild != nil {
		return "", fmt.Errorf("%w: %w", ErrIncompatible, errUnsupportedBuild)
	}
	if directory := os.Getenv(DirectoryVariable); directory != "" {
		if path, ok := findInDirectories(directory); ok {
			return path, nil
		}
		return "", fmt.Errorf("%w: it is not in %s, which %s names", ErrIncompatible, directory, DirectoryVariable)
	}
	if path, ok := findInDirectories(listDefaultDirectories()...); ok {
		return path, nil
	}
	return "", fmt.Errorf("%w: it is not beside llama-server or in a system directory; install llama.cpp %s.x, or set %s to its directory",
		ErrIncompatible, supportedMajorVersion, DirectoryVariable)
}

func listDefaultDirectories() (directories []string) {
	if executable, err := exec.LookPath("llama-server"); err == nil {
		if target, err := filepath.EvalSymlinks(executable); err == nil {
			bin := filepath.Dir(target)
			directories = append(directories, bin, filepath.Join(bin, "..", "lib"), filepath.Join(bin, "..", "lib64"))
		}
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		directories = append(directories, filepath.Join(prefix, "lib"))
	}
	multiarch := "/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu"
	return append(directories, "/opt/homebrew/lib", "/home/linuxbrew/.linuxbrew/lib", "/usr/local/lib", "/usr/local/lib64",
		multiarch, multiarch+"/llama", "/usr/lib64", "/usr/lib")
}

func findInDirectories(directories ...string) (path string, ok bool) {
	for _, directory := range directories {
		for _, name := range []string{"libllama.so", "libllama.so." + supportedMajorVersion, "libllama.dylib"} {
			path, err := filepath.Abs(filepath.Join(directory, name))
			if err == nil {
				path, err = filepath.EvalSymlinks(path)
			}
			if err == nil {
				return path, true
			}
		}
	}
	return "", false
}
