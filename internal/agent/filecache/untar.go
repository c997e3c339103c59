//go:build linux

package filecache

import (
	"archive/tar"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
)

const (
	tarBlockBytes = 512

	// GNU type flags that archive/tar does not name.
	typeGNUDumpDirectory = 'D'
	typeGNUMultiVolume   = 'M'
	typeGNUVolumeLabel   = 'V'
)

// isTarHeader reports whether block begins an uncompressed tar archive, whose first name may resemble a magic number.
func isTarHeader(block []byte) bool {
	if len(block) < tarBlockBytes {
		return false
	}
	_, err := tar.NewReader(bytes.NewReader(block)).Next()
	return !errors.Is(err, tar.ErrHeader)
}

func hasUstarMagic(block []byte) bool {
	return len(block) == tarBlockBytes && string(block[257:262]) == "ustar" && !bytes.HasPrefix(block, []byte("PK\x03\x04"))
}

func (u *unpacker) extractTar(stream io.Reader) error {
	// Headers and trailing data are bounded too, although they are not written.
	streamLimit := 2*u.sizeLimit.remainingBytes + 1<<20
	streamLimiter := &limitWriter{streamLimit}
	stream = io.TeeReader(stream, streamLimiter)
	for reader := tar.NewReader(stream); ; {
		header, err := reader.Next()
		if byteCount := streamLimit - streamLimiter.remainingBytes; errors.Is(err, io.EOF) && byteCount%tarBlockBytes != 0 {
			err = io.ErrUnexpectedEOF // archive/tar accepts truncated padding
		}
		switch {
		case errors.Is(err, io.EOF):
			return verifyRemainder(stream)
		case err != nil && u.entryCount == 0:
			return fmt.Errorf("%w: %w", errUnknownFormat, err)
		case err != nil:
			return fmt.Errorf("after %d entries: %w", u.entryCount, err)
		}
		if err := u.addTarEntry(header, reader); err != nil {
			return err
		}
	}
}

// verifyRemainder reads past tar's end marker, so that the decompressor reaches and verifies its checksums.
func verifyRemainder(stream io.Reader) error {
	_, err := io.Copy(io.Discard, stream)
	if errors.Is(err, bzip2.StructuralError("bad magic value in continuation file")) {
		return nil // padding after the last verified stream, which bzip2 ignores too
	}
	return err
}

func (u *unpacker) addTarEntry(header *tar.Header, content io.Reader) error {
	entry := archiveEntry{name: header.Name, mode: fs.FileMode(header.Mode).Perm(), modified: header.ModTime, content: content}
	switch header.Typeflag {
	case tar.TypeXGlobalHeader, typeGNUVolumeLabel:
		return nil
	case tar.TypeDir, typeGNUDumpDirectory:
		entry.mode = fs.ModeDir
	case tar.TypeSymlink:
		entry.mode, entry.linkTarget = fs.ModeSymlink, header.Linkname
	case tar.TypeLink:
		entry.isHardLink, entry.linkTarget = true, header.Linkname
	case tar.TypeFifo:
		entry.mode = fs.ModeNamedPipe
	case tar.TypeChar, tar.TypeBlock, typeGNUMultiVolume:
		return fmt.Errorf("%.200q has tar type %q: devices and multi-volume archives are not supported", header.Name, header.Typeflag)
	default:
		if strings.HasSuffix(header.Name, "/") && header.Size == 0 {
			entry.mode = fs.ModeDir
		}
	}
	return u.addEntry(entry)
}
