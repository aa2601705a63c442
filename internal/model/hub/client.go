// Package hub finds a model's files in a directory or on the Hugging Face Hub. It
// shares its cache, including the locks, with the huggingface_hub library.
package hub

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
)

// A Client opens models.
type Client struct {
	// Progress, if set, receives download progress.
	Progress io.Writer

	endpoint  string
	token     string
	cacheDir  string // empty if there is no home directory
	isOffline bool

	metadataTimeout time.Duration
	stallTimeout    time.Duration // between two reads of a download
	backoff         retry.Backoff // copied by each operation

	// maxRangeBytes limits one download request. The hub serves no response above 50 GB.
	maxRangeBytes int64
}

// FromEnv returns a client that is configured by huggingface_hub's environment variables.
func FromEnv(getenv func(string) string) *Client {
	userDir := cmp.Or(getenv("HOME"), getenv("USERPROFILE"))
	getPath := func(name string) string {
		path := os.Expand(getenv(name), getenv)
		if suffix, ok := strings.CutPrefix(path, "~"); ok {
			return userDir + suffix
		}
		return path
	}
	userCacheDir := cmp.Or(getPath("XDG_CACHE_HOME"), joinIfSet(userDir, ".cache"))
	hubHomeDir := cmp.Or(getPath("HF_HOME"), joinIfSet(userCacheDir, "huggingface"))
	c := &Client{
		endpoint:        strings.TrimRight(cmp.Or(getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		cacheDir:        cmp.Or(getPath("HF_HUB_CACHE"), getPath("HUGGINGFACE_HUB_CACHE"), joinIfSet(hubHomeDir, "hub")),
		isOffline:       isTrue(cmp.Or(getenv("HF_HUB_OFFLINE"), getenv("TRANSFORMERS_OFFLINE"))),
		metadataTimeout: parseTimeout(getenv("HF_HUB_ETAG_TIMEOUT")),
		stallTimeout:    parseTimeout(getenv("HF_HUB_DOWNLOAD_TIMEOUT")),
		backoff:         retry.Backoff{Initial: time.Second, Max: 8 * time.Second},
		maxRangeBytes:   1 << 30,
	}
	if !isTrue(getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		savedToken, _ := os.ReadFile(cmp.Or(getPath("HF_TOKEN_PATH"), joinIfSet(hubHomeDir, "token"))) // the file is optional
		c.token = strings.TrimSpace(cmp.Or(getenv("HF_TOKEN"), getenv("HUGGING_FACE_HUB_TOKEN"), string(savedToken)))
	}
	return c
}

// joinIfSet joins dir and name, or returns "" if dir is empty.
func joinIfSet(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// parseTimeout parses a number of seconds, and caps it so that the duration cannot overflow.
func parseTimeout(value string) time.Duration {
	const defaultTimeout, maxTimeout = 10 * time.Second, 24 * time.Hour
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second))
	}
	return defaultTimeout
}
