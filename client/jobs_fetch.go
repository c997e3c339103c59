package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"corona/model"
)

const (
	maxReportedFailures = 20
	// maxConcurrentSyncs lets the file system commit many small files together.
	maxConcurrentSyncs = 32
)

// FetchJobFiles saves the output files of the tasks that query selects, and calls onSaved with each path. Files go to dir
// for a single-task job, to dir/GROUP/INDEX for a job with several groups, and otherwise to dir/INDEX. Each file is
// written atomically. A failed file does not stop the others, and the error names it.
func (c *Conn) FetchJobFiles(ctx context.Context, id int64, query model.JobOutputQuery, dir string, onSaved func(path string)) error {
	status, err := c.GetJob(ctx, id)
	if err != nil {
		return err
	}
	fetcher := &outputFetcher{dir: dir, status: status, onSaved: onSaved, downloads: map[downloadKey]*download{}}
	query.Streams = model.StreamOutputFile
	_, err = c.ReadJobOutput(ctx, id, query, fetcher.savePage)
	return errors.Join(fetcher.close(), err)
}

type outputFetcher struct {
	dir       string
	root      *os.Root // confines node-supplied paths to dir
	status    model.JobStatus
	onSaved   func(string)
	downloads map[downloadKey]*download // in progress

	failures     []error // the first maxReportedFailures
	failureCount int
}

type downloadKey struct{ container, path string }

// download is one output file. It is written under tempPath, and renamed to path once it is complete and synced.
type download struct {
	path, tempPath string
	size           int64
	err            error
}

func (f *outputFetcher) savePage(page model.JobOutputPage) (err error) {
	if len(page.Chunks) > 0 && f.root == nil {
		if err := os.MkdirAll(f.dir, fs.ModePerm); err != nil {
			return err
		}
		if f.root, err = os.OpenRoot(f.dir); err != nil {
			return err
		}
	}
	var completed []*download
	for _, chunk := range page.Chunks {
		key := downloadKey{chunk.Container, chunk.Path}
		file := f.downloads[key]
		if file == nil {
			file = f.startDownload(chunk)
			f.downloads[key] = file
		}
		if file.err == nil {
			file.err = f.writeChunk(file, chunk)
		}
		if chunk.IsLast {
			delete(f.downloads, key)
			completed = append(completed, file)
		}
	}
	for batch := range slices.Chunk(completed, maxConcurrentSyncs) {
		f.commitDownloads(batch)
	}
	return nil
}

func (f *outputFetcher) startDownload(chunk model.OutputChunk) *download {
	attempt, err := model.ParseContainerName(chunk.Container)
	file := &download{path: chunk.Path}
	if len(f.status.Groups) > 1 {
		file.path = filepath.Join(attempt.Group, strconv.Itoa(attempt.Index), chunk.Path)
	} else if f.status.Tasks.Total > 1 {
		file.path = filepath.Join(strconv.Itoa(attempt.Index), chunk.Path)
	}
	if err != nil || !filepath.IsLocal(chunk.Path) {
		file.err = fmt.Errorf("container %.200q sent the unsafe name %.200q", chunk.Container, chunk.Path)
	}
	return file
}

func (f *outputFetcher) writeChunk(file *download, chunk model.OutputChunk) error {
	if chunk.SkippedBytes > 0 {
		return errors.New("the file " + removalCause)
	}
	if chunk.Offset != file.size {
		return fmt.Errorf("a chunk starts at offset %d, expected %d", chunk.Offset, file.size)
	}
	flags, mode := os.O_WRONLY|os.O_APPEND, fs.ModePerm // the umask applies
	if !chunk.Executable {
		mode &^= 0o111
	}
	if file.tempPath == "" {
		if err := f.root.MkdirAll(filepath.Dir(file.path), fs.ModePerm); err != nil {
			return err
		}
		// Not derived from path, whose last element may already have the maximum length.
		file.tempPath = filepath.Join(filepath.Dir(file.path), ".corona-partial-"+rand.Text())
		flags |= os.O_CREATE | os.O_EXCL
	}
	tempFile, err := f.root.OpenFile(file.tempPath, flags, mode)
	if err != nil {
		return err
	}
	_, err = tempFile.Write(chunk.Data)
	file.size += int64(len(chunk.Data))
	return errors.Join(err, tempFile.Close())
}

func (f *outputFetcher) commitDownloads(downloads []*download) {
	var syncs sync.WaitGroup
	for _, file := range downloads {
		if file.err == nil {
			syncs.Go(func() { file.err = f.syncFile(file.tempPath) })
		}
	}
	syncs.Wait()
	for _, file := range downloads {
		if file.err == nil {
			file.err = f.root.Rename(file.tempPath, file.path)
		}
		if file.err == nil {
			f.onSaved(filepath.Join(f.dir, file.path))
		} else {
			f.discardDownload(file)
		}
	}
}

func (f *outputFetcher) syncFile(path string) error {
	file, err := f.root.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (f *outputFetcher) discardDownload(file *download) {
	if file.tempPath != "" {
		_ = f.root.Remove(file.tempPath)
	}
	f.failureCount++
	if len(f.failures) < maxReportedFailures {
		f.failures = append(f.failures, fmt.Errorf("%q was not saved: %w", filepath.Join(f.dir, file.path), file.err))
	}
}

func (f *outputFetcher) close() error {
	if f.root == nil {
		return nil
	}
	for _, file := range slices.SortedFunc(maps.Values(f.downloads), func(a, b *download) int { return cmp.Compare(a.path, b.path) }) {
		file.err = cmp.Or(file.err, fmt.Errorf("the transfer ended after %d bytes; fetch it again", file.size))
		f.discardDownload(file)
	}
	if unreportedCount := f.failureCount - len(f.failures); unreportedCount > 0 {
		f.failures = append(f.failures, fmt.Errorf("%d more files were not saved", unreportedCount))
	}
	return errors.Join(append(f.failures, f.root.Close())...)
}
