//go:build linux

package filecache

import (
	"archive/zip"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"corona/model"
)

// Values from PKWARE's APPNOTE.
const (
	zipMethodBzip2      = 12
	zipFlagEncrypted    = 1
	zipExtraUnicodePath = 0x7075
)

// zipWindowsCreators are FAT, NTFS (in APPNOTE and in Info-ZIP) and VFAT.
var zipWindowsCreators = []uint16{0, 10, 11, 14}

func (u *unpacker) extractZip(archive *io.SectionReader) error {
	reader, err := zip.NewReader(archive, archive.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // addEntry checks paths
		return fmt.Errorf("%w: %w", errUnknownFormat, err)
	}
	reader.RegisterDecompressor(zipMethodBzip2, func(input io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(input)) })
	reader.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor(zstd.WithDecoderMaxWindow(maxWindowBytes)))
	for _, file := range reader.File {
		if err := u.addZipEntry(file); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) addZipEntry(file *zip.File) error {
	if file.Flags&zipFlagEncrypted != 0 {
		return fmt.Errorf("%.200q is encrypted, which is not supported", file.Name)
	}
	content, err := file.Open()
	if err != nil {
		return fmt.Errorf("%.200q, with compression method %d: %w", file.Name, file.Method, err)
	}
	defer content.Close()
	checksum := crc32.NewIEEE() // archive/zip skips its check if the recorded CRC is 0
	entry := archiveEntry{name: decodeZipName(file), mode: file.Mode().Perm(), modified: file.Modified, content: io.TeeReader(content, checksum)}
	switch {
	case strings.HasSuffix(entry.name, "/") || file.Mode().IsDir() && file.UncompressedSize64 == 0:
		entry.mode = fs.ModeDir
	case file.Mode()&fs.ModeSymlink != 0:
		target, err := io.ReadAll(io.LimitReader(entry.content, model.MaxPathBytes+1))
		if err != nil {
			return fmt.Errorf("%.200q: %w", file.Name, err)
		}
		entry.mode, entry.linkTarget = fs.ModeSymlink, string(target)
	}
	if err := u.addEntry(entry); err != nil {
		return err
	}
	if checksum.Sum32() != file.CRC32 {
		return fmt.Errorf("%.200q has CRC %08x, expected %08x: %w", file.Name, checksum.Sum32(), file.CRC32, zip.ErrChecksum)
	}
	return nil
}

// decodeZipName applies Info-ZIP's Unicode path field and Windows' separators. Other bytes are unchanged.
func decodeZipName(file *zip.File) string {
	name := file.Name
	for extra := file.Extra; len(extra) >= 4; {
		id, end := binary.LittleEndian.Uint16(extra), min(4+int(binary.LittleEndian.Uint16(extra[2:])), len(extra))
		field := extra[4:end] // a version, the CRC of file.Name, and the name in UTF-8
		if id == zipExtraUnicodePath && len(field) > 5 && binary.LittleEndian.Uint32(field[1:]) == crc32.ChecksumIEEE([]byte(file.Name)) {
			name = string(field[5:])
		}
		extra = extra[end:]
	}
	if slices.Contains(zipWindowsCreators, file.CreatorVersion>>8) && !strings.Contains(name, "/") {
		name = strings.ReplaceAll(name, `\`, "/")
	}
	return name
}
