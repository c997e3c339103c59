package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"

	"corona/gen-go/files"
	"corona/internal/idlconv"
	"corona/model"
)

func (c *Conn) newFilesClient() files.Files {
	return files.NewFilesClient(c.NewThriftClient(files.FILES_PATH))
}

// Upload uploads the file at path unless the manager already has it, and returns its digest for a [model.InputFile].
func (c *Conn) Upload(ctx context.Context, path string) (digest string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file; to upload a directory, put it in an archive", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if digest, err = c.UploadFrom(ctx, file, info.Size()); err != nil {
		return "", fmt.Errorf("uploading %s: %w", path, err)
	}
	return digest, nil
}

// UploadFrom is like Upload, but reads size bytes from content.
func (c *Conn) UploadFrom(ctx context.Context, content io.ReaderAt, size int64) (digest string, err error) {
	if size > model.MaxUploadBytes {
		return "", model.NewUploadTooLargeError(size)
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(content, 0, size)); err != nil {
		return "", err
	}
	digest = hex.EncodeToString(hash.Sum(nil))
	buffer := make([]byte, min(size, files.MAX_PIECE_BYTES))
	for offset := int64(0); ; {
		chunk := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := io.ReadFull(io.NewSectionReader(content, offset, size), chunk); err != nil {
			return "", err
		}
		if offset, err = c.newFilesClient().Upload(ctx, digest, size, offset, chunk); err != nil || offset >= size {
			return digest, err
		}
	}
}

// ReadOutput returns the next page of a session's logs or output files.
func (c *Conn) ReadOutput(ctx context.Context, query model.OutputQuery) (model.OutputPage, error) {
	page, err := c.newFilesClient().ReadOutput(ctx, idlconv.ToOutputQuery(query))
	return idlconv.FromOutputPage(page), err
}
