package hub

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	weightsFile    = "model.safetensors"
	shardIndexFile = "model.safetensors.index.json"
)

// A Source holds the files of one model. It is safe for concurrent use.
type Source struct {
	name string
	dir  string      // the model's directory, or its snapshot in the cache
	repo *repository // nil for a local directory
}

var repositoryPattern = regexp.MustCompile(`^(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?$`)

// Open opens a model directory, or a repository written as owner/name or
// owner/name@revision. A cached revision is not resolved again: see [Client.Update].
func (c *Client) Open(ctx context.Context, source string) (*Source, error) {
	info, err := os.Stat(source)
	switch {
	case err == nil && info.IsDir():
		return &Source{name: source, dir: source}, nil
	case err == nil:
		return nil, fmt.Errorf("%s is a file; specify the directory that has config.json and tokenizer.json", source)
	case errors.Is(err, fs.ErrPermission):
		return nil, err
	}
	match := repositoryPattern.FindStringSubmatch(source)
	if match == nil || strings.Contains(source, "..") || strings.Contains(match[1], "--") {
		return nil, fmt.Errorf("%q is neither a directory nor a Hugging Face repository; "+
			"write a repository as owner/name, such as HuggingFaceTB/SmolLM2-1.7B-Instruct", source)
	}
	repo, err := c.openRepository(ctx, match[1], match[2])
	if err != nil {
		return nil, err
	}
	s := &Source{name: source, dir: repo.snapshotDir(), repo: repo}
	hasWeights := s.hasFile(weightsFile) || s.hasFile(shardIndexFile)
	repo.isLoadable = hasWeights && s.hasFile("tokenizer.json") && s.hasFile("tokenizer_config.json")
	return s, nil
}

func (s *Source) hasFile(name string) bool {
	_, err := os.Stat(filepath.Join(s.dir, name))
	return err == nil
}

// listLocalFiles returns the names in the source's directory and in its direct subdirectories.
func (s *Source) listLocalFiles() []string {
	topLevelNames, _ := fs.Glob(os.DirFS(s.dir), "*") // fails only for an invalid pattern
	nestedNames, _ := fs.Glob(os.DirFS(s.dir), "*/*")
	return append(topLevelNames, nestedNames...)
}

// ensureFile returns the path of the named file. It downloads a file that is not cached, and verifies one that is.
func (s *Source) ensureFile(ctx context.Context, name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%s: the file name %q is outside the model's directory", s.name, name)
	}
	path := filepath.Join(s.dir, name)
	switch _, err := os.Stat(path); {
	case err == nil && s.repo != nil:
		return path, s.repo.verifySnapshotFile(ctx, name)
	case !errors.Is(err, fs.ErrNotExist):
		return path, err
	case s.repo == nil:
		return "", missingFileError(s.name + " has no " + name)
	default:
		return path, s.repo.addToSnapshot(ctx, name)
	}
}

// A missingFileError reports a file that the model does not have.
type missingFileError string

func (m missingFileError) Error() string { return string(m) }
func (missingFileError) Unwrap() error   { return fs.ErrNotExist }

// ReadFile returns one file, downloading it if necessary. The error is fs.ErrNotExist
// when the model has no such file.
func (s *Source) ReadFile(ctx context.Context, name string) ([]byte, error) {
	path, err := s.ensureFile(ctx, name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Clean(path))
}

// FetchWeights returns the paths of the safetensors file or shards, downloading them
// if necessary.
func (s *Source) FetchWeights(ctx context.Context) ([]string, error) {
	if s.hasFile(weightsFile) || !s.hasFile(shardIndexFile) {
		switch path, err := s.ensureFile(ctx, weightsFile); {
		case err == nil:
			return []string{path}, nil
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	data, err := s.ReadFile(ctx, shardIndexFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w, and no %s; only safetensors weights can be read, not GGUF or PyTorch files", err, weightsFile)
	} else if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil || len(index.Shards) == 0 {
		return nil, fmt.Errorf("%s: %s is invalid JSON or has an empty weight_map", s.name, shardIndexFile)
	}
	paths := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for i, name := range paths {
		paths[i], err = s.ensureFile(ctx, name)
		if err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// Version returns an identifier that changes when the weights do, and is safe in a file name. It downloads nothing.
func (s *Source) Version() (string, error) {
	if s.repo != nil {
		return s.repo.commit, nil
	}
	dir, err := filepath.Abs(s.dir)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	// Fine-tunes of one model have the same file names and sizes, and may have the same modification times.
	fingerprint := []byte(dir)
	for _, entry := range entries {
		if name := entry.Name(); name == "config.json" || strings.Contains(name, ".safetensors") {
			info, err := os.Stat(filepath.Join(dir, name)) // follows links, unlike entry.Info
			if err != nil {
				return "", err
			}
			fingerprint = fmt.Appendf(fingerprint, "\n%q %d %d", name, info.Size(), info.ModTime().UnixNano())
		}
	}
	digest := sha256.Sum256(fingerprint)
	return hex.EncodeToString(digest[:20]), nil
}
