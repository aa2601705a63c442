package hub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Update moves a repository's revision to its current commit on the hub. It first downloads the new version of each
// cached file, so an interrupted update leaves a model that loads offline. It ignores sources that are not repositories.
func (c *Client) Update(ctx context.Context, source string) error {
	name, _, _ := strings.Cut(source, ":") // drops a quantization
	if c.isOffline || isGGUFFile(source) || !repositoryPattern.MatchString(name) {
		return nil
	}
	s, err := c.Open(ctx, name)
	if err != nil || s.repo == nil || s.repo.revision == s.repo.commit {
		return err
	}
	cached := s.repo
	latest := &repository{Client: c, name: cached.name}
	latest.commit, err = cached.resolveRevision(ctx)
	if err != nil {
		c.printProgress("Keeping the cached revision: %v\n", err)
		return ctx.Err()
	}
	if latest.commit == cached.commit {
		return nil
	}
	c.printProgress("Updating %s from %.8s to %.8s\n", name, cached.commit, latest.commit)
	for _, file := range s.listLocalFiles() {
		if info, err := os.Stat(filepath.Join(s.dir, file)); err != nil || info.IsDir() {
			continue
		}
		if err := latest.addToSnapshot(ctx, file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return writeFile(cached.refPath(), latest.commit)
}
