package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
)

// Several users may share the cache, so only the umask restricts access, as in huggingface_hub.
const (
	directoryMode = 0o777
	fileMode      = 0o666
)

// optionalFileTimeout limits the lookup of a file for a model that can already be loaded from the cache.
const optionalFileTimeout = 500 * time.Millisecond

var commitHashPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)

// A repository is one commit of a model, and its directory in the cache:
//
//	blobs/HASH             a file's contents, or a link into huggingface_hub's shared blob store
//	snapshots/COMMIT/NAME  a link to the blob
//	.no_exist/COMMIT/NAME  an empty file, if the commit has no such file
//	refs/REVISION          the commit that the revision resolved to
type repository struct {
	*Client
	name, revision, commit string

	// isLoadable is true if the tokenizer and the weights were already cached when the
	// repository was opened. Other tools do not always record which optional files are absent.
	isLoadable       bool
	isHubUnreachable atomic.Bool
}

func (r *repository) directoryName() string {
	return "models--" + strings.ReplaceAll(r.name, "/", "--")
}

func (r *repository) joinPath(parts ...string) string {
	return filepath.Join(r.cacheDir, r.directoryName(), filepath.Join(parts...))
}

func (r *repository) refPath() string { return r.joinPath("refs", r.revision) }

func (r *repository) snapshotDir() string { return r.joinPath("snapshots", r.commit) }

// hasSnapshot reports whether any file of the commit has been downloaded.
func (r *repository) hasSnapshot() bool {
	_, err := os.Stat(r.snapshotDir())
	return err == nil && r.commit != ""
}

func (c *Client) openRepository(ctx context.Context, name, revision string) (*repository, error) {
	if c.cacheDir == "" {
		return nil, errors.New("there is no home directory for the model cache; set HF_HOME")
	}
	r := &repository{Client: c, name: name, revision: cmp.Or(revision, "main")}
	if commitHashPattern.MatchString(r.revision) {
		r.commit = r.revision
		return r, nil
	}
	savedCommit, _ := os.ReadFile(r.refPath()) // after an error, the hub resolves the revision
	r.commit = strings.TrimSpace(string(savedCommit))
	if commitHashPattern.MatchString(r.commit) {
		return r, nil
	}
	if c.isOffline {
		return nil, fmt.Errorf("%s is not in the cache at %s, and HF_HUB_OFFLINE disables downloads", name, c.cacheDir)
	}
	var err error
	r.commit, err = r.resolveRevision(ctx)
	if err != nil {
		return nil, err
	}
	return r, writeFile(r.refPath(), r.commit)
}

// resolveRevision returns the revision's current commit on the hub.
func (r *repository) resolveRevision(ctx context.Context) (string, error) {
	file, err := r.fetchMetadata(ctx, r.revision, "config.json")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if !commitHashPattern.MatchString(file.commit) {
		return "", r.newNotFoundError()
	}
	return file.commit, nil
}

// addToSnapshot links the named file into the snapshot, and first downloads its blob if that is not cached.
func (r *repository) addToSnapshot(ctx context.Context, name string) error {
	absenceMarkerPath := r.joinPath(".no_exist", r.commit, name)
	if _, err := os.Stat(absenceMarkerPath); err == nil {
		return r.newMissingFileError(name)
	}
	file, err := r.lookUpFile(ctx, name)
	if errors.Is(err, fs.ErrNotExist) && file.isAbsent {
		_ = writeFile(absenceMarkerPath, "") // it only saves a request, and the cache may be read-only
	}
	if err != nil {
		return err
	}
	unlock, err := r.lockBlob(ctx, file)
	if err != nil {
		return err
	}
	defer unlock()
	blobPath := r.joinPath("blobs", file.hash)
	if _, err := os.Stat(blobPath); err != nil {
		if err := r.downloadBlob(ctx, file, blobPath); err != nil {
			return fmt.Errorf("downloading %s of %s: %w", name, r.name, err)
		}
	} else if err := r.verifyFile(ctx, name, blobPath, file.hash); err != nil {
		return err
	}
	return createLink(blobPath, filepath.Join(r.snapshotDir(), name))
}

// lookUpFile returns the metadata of a file that the cache has no record of.
func (r *repository) lookUpFile(ctx context.Context, name string) (remoteFile, error) {
	message := fmt.Sprintf("%s has no %s in the cache", r.name, name)
	if r.isOffline {
		return remoteFile{}, missingFileError(message + " (HF_HUB_OFFLINE disables downloads)")
	}
	if !r.isLoadable || strings.HasSuffix(name, ".safetensors") {
		return r.fetchMetadata(ctx, r.commit, name)
	}
	if !r.isHubUnreachable.Load() {
		lookupCtx, cancel := context.WithTimeout(ctx, optionalFileTimeout)
		defer cancel()
		file, err := r.fetchMetadataOnce(lookupCtx, r.commit, name)
		if err == nil || errors.Is(err, fs.ErrNotExist) || ctx.Err() != nil {
			return file, err
		}
		r.isHubUnreachable.Store(true)
	}
	return remoteFile{}, missingFileError(message + " (" + r.endpoint + " did not respond)")
}

// lockBlob prevents other processes from downloading the same blob.
func (r *repository) lockBlob(ctx context.Context, file remoteFile) (unlock func(), err error) {
	path := filepath.Join(r.cacheDir, ".locks", r.directoryName(), file.hash+".lock")
	if err := createParentDir(path); err != nil {
		return nil, err
	}
	lock := flock.New(path, flock.SetPermissions(fileMode))
	isLocked, err := lock.TryLock()
	if err == nil && !isLocked {
		r.printProgress("Waiting for another download of %s\n", file.name)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	return func() { _ = lock.Unlock() }, err
}

func createParentDir(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), directoryMode); err != nil {
		//nolint:errorlint // the result must not match fs.ErrNotExist
		return fmt.Errorf("the model cache is not writable; set HF_HOME to another directory: %v", err)
	}
	return nil
}

// replaceAtomically calls create with a temporary path, and renames the result to path.
func replaceAtomically(path string, create func(temporaryPath string) error) error {
	if err := createParentDir(path); err != nil {
		return err
	}
	temporaryPath := path + "." + rand.Text()
	if err := create(temporaryPath); err != nil {
		_ = os.Remove(temporaryPath) // it may not exist
		return err
	}
	return os.Rename(temporaryPath, path)
}

func writeFile(path, content string) error {
	return replaceAtomically(path, func(temporaryPath string) error { return os.WriteFile(temporaryPath, []byte(content), fileMode) })
}

func createLink(targetPath, linkPath string) error {
	relativePath, err := filepath.Rel(filepath.Dir(linkPath), targetPath)
	if err != nil {
		return err
	}
	return replaceAtomically(linkPath, func(temporaryPath string) error {
		if os.Symlink(relativePath, temporaryPath) == nil {
			return nil
		}
		return os.Link(targetPath, temporaryPath) // on Windows, symbolic links require a privilege
	})
}
