package hub

import (
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // Git names its blobs by SHA-1
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
)

// minAnnouncedCheckBytes is the file size from which verification takes long enough for a progress message.
const minAnnouncedCheckBytes = 1 << 30

// newDigest returns the hash function that produces expectedHash: SHA-256, or that of a Git blob of the given size.
func newDigest(expectedHash string, size int64) hash.Hash {
	if len(expectedHash) == 2*sha256.Size {
		return sha256.New()
	}
	digest := sha1.New() //nolint:gosec // Git names its blobs by SHA-1
	_, _ = fmt.Fprintf(digest, "blob %d\x00", size)
	return digest
}

// verifySnapshotFile verifies the named file against the hash that its link points to. Only the first link counts:
// the blob may be a further link into huggingface_hub's shared store, whose files are named by their Xet hash.
func (r *repository) verifySnapshotFile(ctx context.Context, name string) error {
	path := filepath.Join(r.snapshotDir(), name)
	target, _ := os.Readlink(path) // a cache without links stores no hashes
	if !contentHashPattern.MatchString(filepath.Base(target)) {
		return nil
	}
	return r.verifyFile(ctx, name, path, filepath.Base(target))
}

// verifyFile compares the contents at path with expectedHash. It deletes nothing, since users also edit cached files.
func (r *repository) verifyFile(ctx context.Context, name, path, expectedHash string) error {
	resolvedPath, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	file, err := os.Open(resolvedPath)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // read-only
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() > minAnnouncedCheckBytes {
		r.printProgress("Checking %s\n", name)
	}
	digest := newDigest(expectedHash, info.Size())
	if _, err := io.Copy(digest, file); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if hex.EncodeToString(digest.Sum(nil)) != expectedHash {
		return fmt.Errorf("%s of %s is damaged, or has been edited: it does not match its hash. To download it again, delete %s",
			name, r.name, resolvedPath)
	}
	return nil
}
