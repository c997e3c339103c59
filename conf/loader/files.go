package loader

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"corona/conf"
)

// MaxFileSize limits the bytes in each input file. It is sufficient for about 50,000 pools or 200,000 hosts.
const MaxFileSize = 8 << 20

// ReadFile reads a file of at most MaxFileSize bytes.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxFileSize>>20)
	}
	return data, err
}

// decodeText drops a byte order mark, and decodes UTF-16 that starts with one. It accepts the results of ReadFile.
func decodeText(data []byte, readErr error) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	return string(text), cmp.Or(readErr, err)
}

func computeFingerprint(data []byte, err error) conf.Fingerprint {
	if err != nil {
		return conf.Fingerprint{}
	}
	return conf.Fingerprint{Sum: sha256.Sum256(data), HasText: len(bytes.Trim(data, "\ufeff \t\r\n")) > 0}
}

// readWatchedFile returns the text of path, and records its fingerprint in InputFiles so that a change triggers a reload.
func (l *loader) readWatchedFile(path string) (string, error) {
	data, err := ReadFile(path)
	l.InputFiles[path] = computeFingerprint(data, err)
	return decodeText(data, err)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// ResolvePath joins dir and name, unless name is empty or absolute.
func ResolvePath(dir, name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func toAbsolutePath(path string) string {
	if absolutePath, err := filepath.Abs(path); err == nil {
		return absolutePath
	}
	return path
}
