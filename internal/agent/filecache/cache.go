//go:build linux

// Package filecache downloads, verifies and unpacks containers' input files once, and installs them in work directories. The
// agent writes the cache and the supervisor reads it. Entries are added and removed atomically, by rename.
package filecache

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"corona/model"
)

const (
	temporaryPrefix = "scratch-"
	// An entry used within minEvictionAge is never evicted, because its container may be about to start.
	minEvictionAge = time.Minute
	// maxConcurrentUnpacks times maxWindowBytes bounds the memory of decoders.
	maxConcurrentUnpacks = 4
)

type DownloadFunc func(ctx context.Context, file model.InputFile, destination io.Writer) error

// Cache adds entries to a cache directory and evicts them. It is safe for concurrent use.
type Cache struct {
	directory   string
	maxBytes    int64
	download    DownloadFunc
	unpackSlots *semaphore.Weighted
	inFlight    sync.Map // entry name to a channel that is closed when its Fetch returns

	mu         sync.Mutex
	entrySizes map[string]int64 // by entry name
}

// Open loads the entries in directory, which it creates if necessary. maxBytes also limits each file and each archive's content.
func Open(directory string, maxBytes int64, download DownloadFunc) (*Cache, error) {
	c := &Cache{directory: directory, maxBytes: maxBytes, download: download, entrySizes: map[string]int64{}}
	c.unpackSlots = semaphore.NewWeighted(maxConcurrentUnpacks)
	if err := c.createDirectory(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if path := filepath.Join(directory, entry.Name()); strings.HasPrefix(entry.Name(), temporaryPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
		} else {
			c.entrySizes[entry.Name()] = measureTree(path)
		}
	}
	return c, err
}

// createDirectory creates the cache directory if it is missing. The agent creates its parent.
func (c *Cache) createDirectory() error {
	if err := os.Mkdir(c.directory, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func formatEntryName(file model.InputFile) string {
	switch {
	case file.Unpack:
		return file.SHA256 + "-unpacked"
	case file.Executable:
		return file.SHA256 + "-executable"
	}
	return file.SHA256
}

func measureTree(path string) (size int64) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += max(info.Size(), 4096)
		}
		return nil
	})
	return size
}

// Fetch downloads file unless it is cached. Concurrent calls for the same entry share one download.
func (c *Cache) Fetch(ctx context.Context, file model.InputFile) error {
	name := formatEntryName(file)
	unlock, err := c.lockEntry(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(c.directory, name)
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := c.downloadEntry(ctx, file, path); err != nil {
		return fmt.Errorf("file %q: %w", file.Path, err)
	}
	size := measureTree(path)
	c.mu.Lock()
	c.entrySizes[name] = size
	c.mu.Unlock()
	c.EvictEntries(c.maxBytes)
	return nil
}

func (c *Cache) lockEntry(ctx context.Context, name string) (unlock func(), err error) {
	for done := make(chan struct{}); ; {
		holderDone, isLocked := c.inFlight.LoadOrStore(name, done)
		if !isLocked {
			return func() {
				c.inFlight.Delete(name)
				close(done)
			}, nil
		}
		select {
		case <-holderDone.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func newTemporaryPath(directory string) string {
	return filepath.Join(directory, temporaryPrefix+rand.Text())
}

func (c *Cache) downloadEntry(ctx context.Context, file model.InputFile, path string) error {
	if err := c.createDirectory(); err != nil {
		return err
	}
	downloadedFile, err := os.Create(newTemporaryPath(c.directory))
	if err != nil {
		return err
	}
	defer os.Remove(downloadedFile.Name())
	defer downloadedFile.Close()
	digest := sha256.New()
	if err := c.download(ctx, file, io.MultiWriter(&limitWriter{c.maxBytes}, digest, downloadedFile)); err != nil {
		return err
	}
	if actual := hex.EncodeToString(digest.Sum(nil)); actual != file.SHA256 {
		return fmt.Errorf("its sha256 is %s, expected %s", actual, file.SHA256)
	}
	// Sync before the rename, or a power failure could leave an entry with corrupt content.
	if !file.Unpack {
		if err := errors.Join(downloadedFile.Chmod(selectFileMode(file.Executable)), recordSummary(downloadedFile.Name(), 1), downloadedFile.Sync()); err != nil {
			return err
		}
		return os.Rename(downloadedFile.Name(), path)
	}
	treePath := newTemporaryPath(c.directory)
	defer os.RemoveAll(treePath)
	if err := c.unpackSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	fileCount, err := unpackArchive(downloadedFile, treePath, c.maxBytes)
	c.unpackSlots.Release(1)
	if err != nil {
		return fmt.Errorf("unpacking: %w", err)
	}
	if err := recordSummary(treePath, fileCount); err != nil {
		return err
	}
	if err := unix.Syncfs(int(downloadedFile.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	return os.Rename(treePath, path)
}

func selectFileMode(executable bool) fs.FileMode {
	if executable {
		return 0o755
	}
	return 0o644
}

// limitWriter discards its input, and fails once the total exceeds its limit.
type limitWriter struct{ remainingBytes int64 }

var errTooLarge = errors.New("the content is larger than the agent's cache (--cache-size)")

func (w *limitWriter) Write(p []byte) (int, error) {
	w.remainingBytes -= int64(len(p))
	if w.remainingBytes < 0 {
		return 0, errTooLarge
	}
	return len(p), nil
}

// EvictEntries removes the least recently used entries until the total is within maxBytes, except those used within minEvictionAge.
func (c *Cache) EvictEntries(maxBytes int64) {
	for _, evictedPath := range c.detachEntries(maxBytes) {
		_ = os.RemoveAll(evictedPath)
	}
}

// detachEntries only renames the entries to evict, so that the caller removes evictedPaths outside the lock.
func (c *Cache) detachEntries(maxBytes int64) (evictedPaths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sumSizes() <= maxBytes {
		return nil
	}
	entries := c.listEntriesByLastUse()
	totalBytes := c.sumSizes()
	for _, entry := range entries {
		if totalBytes <= maxBytes || time.Since(entry.ModTime()) < minEvictionAge {
			break
		}
		if temporaryPath := newTemporaryPath(c.directory); os.Rename(filepath.Join(c.directory, entry.Name()), temporaryPath) == nil {
			evictedPaths, totalBytes = append(evictedPaths, temporaryPath), totalBytes-c.entrySizes[entry.Name()]
			delete(c.entrySizes, entry.Name())
		}
	}
	return evictedPaths
}

func (c *Cache) sumSizes() (totalBytes int64) {
	for _, size := range c.entrySizes {
		totalBytes += size
	}
	return totalBytes
}

// listEntriesByLastUse returns the entries, oldest first, and deletes the sizes of those that no longer exist.
func (c *Cache) listEntriesByLastUse() []fs.FileInfo {
	var entries []fs.FileInfo
	for name := range c.entrySizes {
		if info, err := os.Lstat(filepath.Join(c.directory, name)); err == nil {
			entries = append(entries, info)
		} else if errors.Is(err, fs.ErrNotExist) {
			delete(c.entrySizes, name)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return entries
}
