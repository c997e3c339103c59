//go:build linux

package filecache

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// maxWindowBytes bounds a decoder's dictionary. It is zstd's own default limit, and twice that of xz -9.
const maxWindowBytes = 128 << 20

// newDecompressor returns the decompressed stream, or nil if header has no known magic number. The stream's checksums
// are verified only when it is read to its end.
func newDecompressor(archive *io.SectionReader, header []byte) (io.ReadCloser, error) {
	input := bufio.NewReader(archive)
	switch {
	case bytes.HasPrefix(header, []byte("\x1f\x8b")):
		member, err := gzip.NewReader(input)
		return io.NopCloser(&gzipReader{member, input}), err
	case bytes.HasPrefix(header, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(input)), nil
	case bytes.HasPrefix(header, []byte("\xfd7zXZ\x00")):
		if err := checkXZFooter(archive); err != nil {
			return nil, err
		}
		reader, err := xz.ReaderConfig{DictCap: maxWindowBytes}.NewReader(input)
		return io.NopCloser(reader), err
	case bytes.HasPrefix(header, []byte("\x28\xb5\x2f\xfd")), len(header) >= 4 && binary.LittleEndian.Uint32(header)>>4 == 0x184d2a5: // a skippable frame
		decoder, err := zstd.NewReader(input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes),
			zstd.WithDecoderMaxMemory(maxWindowBytes))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, nil
}

// checkXZFooter detects truncation at a block boundary, which the xz library reports as a normal end of stream.
func checkXZFooter(archive *io.SectionReader) error {
	const footerBytes, maxPaddingBytes = 12, 1 << 20
	tail := make([]byte, min(archive.Size(), footerBytes+maxPaddingBytes))
	if _, err := archive.ReadAt(tail, archive.Size()-int64(len(tail))); err != nil {
		return err
	}
	tail = bytes.TrimRight(tail, "\x00")
	footer := tail[max(len(tail)-footerBytes, 0):]
	if len(footer) < footerBytes || string(footer[10:]) != "YZ" || binary.LittleEndian.Uint32(footer) != crc32.ChecksumIEEE(footer[4:10]) {
		return fmt.Errorf("xz: the stream footer is missing or corrupt: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

// gzipReader reads concatenated members and, unlike gzip.Reader, accepts zero padding after the last.
type gzipReader struct {
	member *gzip.Reader
	input  *bufio.Reader
}

func (r *gzipReader) Read(buffer []byte) (int, error) {
	r.member.Multistream(false)
	count, err := r.member.Read(buffer)
	if !errors.Is(err, io.EOF) {
		return count, err
	}
	for {
		next, err := r.input.Peek(1)
		if err != nil {
			return count, err
		}
		if next[0] != 0 {
			return count, r.member.Reset(r.input)
		}
		_, _ = r.input.Discard(1) // the byte is buffered
	}
}
