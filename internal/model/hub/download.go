package hub

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

var errStalled = errors.New("the download stalled; HF_HUB_DOWNLOAD_TIMEOUT sets the timeout")

// A partialBlob is a download in progress. Its file persists, so that a later process can resume.
type partialBlob struct {
	remoteFile
	file         *os.File
	digest       hash.Hash
	writtenBytes int64
	progress     *progressBar
}

// downloadBlob creates blobPath only once the contents are complete and verified.
func (r *repository) downloadBlob(ctx context.Context, metadata remoteFile, blobPath string) error {
	if err := createParentDir(blobPath); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Clean(blobPath+".incomplete"), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	blob := &partialBlob{
		remoteFile: metadata, file: file, digest: newDigest(metadata.hash, metadata.size), progress: newProgressBar(r.Progress, metadata),
	}
	defer blob.progress.close()
	if err := errors.Join(r.completeBlob(ctx, blob), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), blobPath)
}

// completeBlob downloads what blob's file lacks, and verifies the hash.
func (r *repository) completeBlob(ctx context.Context, blob *partialBlob) (err error) {
	blob.writtenBytes, err = io.Copy(blob.digest, blob.file)
	if err != nil {
		return err
	}
	for isResumed := blob.writtenBytes > 0; ; isResumed = false {
		if err := r.downloadRemainder(ctx, blob); err != nil {
			return fmt.Errorf("stopped at %s of %s, and will resume there next time: %w",
				formatSize(blob.writtenBytes), formatSize(blob.size), err)
		}
		if hex.EncodeToString(blob.digest.Sum(nil)) == blob.hash {
			return nil
		}
		if err := blob.truncate(); err != nil {
			return err
		}
		// A crash may have corrupted the resumed prefix, so that case gets a second download.
		if !isResumed {
			return errors.New("the contents do not match the hub's hash and were discarded; try again")
		}
	}
}

// downloadRemainder requests ranges until blob is complete, and retries every error but those of the disk.
func (r *repository) downloadRemainder(ctx context.Context, blob *partialBlob) error {
	backoff, failureCount, maxWrittenBytes := r.backoff, 0, blob.writtenBytes
	for blob.writtenBytes < blob.size {
		err := r.downloadRange(ctx, blob)
		if blob.writtenBytes > maxWrittenBytes {
			failureCount, maxWrittenBytes = 0, blob.writtenBytes
			backoff.Reset()
		}
		if err == nil {
			continue
		}
		failureCount++
		if _, isDiskError := errors.AsType[*fs.PathError](err); isDiskError || failureCount == maxAttempts {
			return err
		}
		if err := r.waitForRetry(ctx, &backoff, err); err != nil {
			return err
		}
	}
	return nil
}

// downloadRange sends one request, for at most maxRangeBytes. It returns nil if the whole range arrived.
func (r *repository) downloadRange(ctx context.Context, blob *partialBlob) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stallTimer := time.AfterFunc(r.stallTimeout, func() { cancel(errStalled) })
	defer stallTimer.Stop()

	endOffset := min(blob.size, blob.writtenBytes+r.maxRangeBytes)
	var byteRange string
	if blob.writtenBytes > 0 || endOffset < blob.size {
		byteRange = fmt.Sprintf("bytes=%d-%d", blob.writtenBytes, endOffset-1)
	}
	response, err := r.sendRequest(ctx, http.MethodGet, r.getFileRoute(r.commit, blob.name), byteRange)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusPartialContent:
	case http.StatusOK: // the body is the whole file, whatever range was requested
		endOffset = blob.size
		if err := blob.truncate(); err != nil {
			return err
		}
	default:
		return markIfTransient(response, fmt.Errorf("the server returned %s", response.Status))
	}

	buffer := make([]byte, 1<<20)
	for blob.writtenBytes < endOffset {
		byteCount, readErr := response.Body.Read(buffer[:min(int64(len(buffer)), endOffset-blob.writtenBytes)])
		stallTimer.Reset(r.stallTimeout)
		if err := blob.appendBytes(buffer[:byteCount]); err != nil {
			return err
		}
		if readErr != nil && blob.writtenBytes < endOffset {
			return readErr
		}
	}
	return nil
}

func (b *partialBlob) appendBytes(data []byte) error {
	byteCount, err := b.file.WriteAt(data, b.writtenBytes)
	b.digest.Write(data[:byteCount])
	b.writtenBytes += int64(byteCount)
	b.progress.update(b.writtenBytes)
	return err
}

func (b *partialBlob) truncate() error {
	b.digest, b.writtenBytes = newDigest(b.hash, b.size), 0
	return b.file.Truncate(0)
}
