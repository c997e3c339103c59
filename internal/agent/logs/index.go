//go:build linux

// Package logs stores containers' logs and output files on an agent's disk.
//
// Each session has a directory. A stream's file is created at its first byte, and the directory's index gets an entry when the
// stream opens and when it closes. A container without output therefore causes no I/O, and readers need no coordination with the
// writer.
package logs

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"corona/model"
)

const (
	indexName = ".index"
	// The index begins with a random id, with which a cursor detects that the directory was recreated.
	indexIDBytes = 26
	// The segments after a log's first are stored in a directory with segmentsSuffix, in files named by their offsets.
	segmentsSuffix = ".more"
	// sizeUnknown is the Size of a stream that is still open.
	sizeUnknown = -1
)

type indexEntry struct {
	Container  string             `json:"c"`
	Stream     model.OutputStream `json:"s"`
	Size       int64              `json:"n"`
	Number     int                `json:"i,omitempty"` // ordinal among the container's output files
	Executable bool               `json:"x,omitempty"`
	Path       string             `json:"p,omitempty"`
}

func (entry *indexEntry) formatFileName() string {
	switch entry.Stream {
	case model.StreamStdout:
		return entry.Container + ".stdout"
	case model.StreamStderr:
		return entry.Container + ".stderr"
	default:
		return entry.Container + ".file" + strconv.Itoa(entry.Number)
	}
}

// checksumPrefix starts the line that holds the CRC-32 of the next line. Entries of format 1 have no such line.
const checksumPrefix = "#"

func formatChecksum(line string) string {
	return fmt.Sprintf("%s%08x\n", checksumPrefix, crc32.ChecksumIEEE([]byte(line)))
}

func (entry *indexEntry) formatLine() string {
	return fmt.Sprintf("%s %d %d %d %t %q\n", entry.Container, entry.Stream, entry.Size, entry.Number, entry.Executable, entry.Path)
}

// formatRecord starts with a line break, which separates the record from a truncated one before it.
func (entry *indexEntry) formatRecord() string {
	line := entry.formatLine()
	return "\n" + formatChecksum(line) + line
}

func parseEntry(line string) (entry indexEntry, ok bool) {
	fields := strings.SplitN(line, " ", 6)
	if len(fields) < 6 {
		return entry, false
	}
	stream, streamErr := strconv.ParseUint(fields[1], 10, 8)
	size, sizeErr := strconv.ParseInt(fields[2], 10, 64)
	number, numberErr := strconv.Atoi(fields[3])
	executable, executableErr := strconv.ParseBool(fields[4])
	path, pathErr := strconv.Unquote(fields[5])
	entry = indexEntry{Container: fields[0], Stream: model.OutputStream(stream), Size: size, Number: number, Executable: executable, Path: path}
	return entry, cmp.Or(streamErr, sizeErr, numberErr, executableErr, pathErr) == nil && size >= sizeUnknown &&
		(entry.Stream == model.StreamStdout || entry.Stream == model.StreamStderr || entry.Stream == model.StreamOutputFile) &&
		model.ContainerID{Session: "any", Name: entry.Container}.Validate() == nil
}

type indexScanner struct {
	file      *os.File
	lines     *bufio.Reader
	offset    int64 // of the first byte after the last complete record
	isCorrupt bool  // a corrupt or truncated record was skipped
}

func newIndexScanner(file *os.File, offset int64) *indexScanner {
	return &indexScanner{file: file, offset: offset, lines: bufio.NewReader(io.NewSectionReader(file, offset, maxIndexBytes))}
}

// readEntry returns the next valid entry, or io.EOF.
func (s *indexScanner) readEntry() (indexEntry, error) {
	for {
		line, err := s.lines.ReadString('\n')
		checksum := ""
		if err == nil && strings.HasPrefix(line, checksumPrefix) {
			checksum = line
			line, err = s.lines.ReadString('\n')
		}
		end := s.offset + int64(len(checksum)+len(line))
		if err != nil {
			s.isCorrupt = s.isCorrupt || errors.Is(err, io.EOF) && end > s.offset && s.isFinalSize(end)
			return indexEntry{}, err
		}
		s.offset = end
		if line == "\n" && checksum == "" {
			continue
		}
		if entry, ok := parseEntry(line[:len(line)-1]); ok && (checksum == "" || checksum == formatChecksum(line)) {
			return entry, nil
		}
		s.isCorrupt = true
	}
}

// isFinalSize distinguishes a truncated index from an append in progress, during which the writer holds a lock.
func (s *indexScanner) isFinalSize(size int64) bool {
	if syscall.Flock(int(s.file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return false
	}
	info, err := s.file.Stat()
	return err == nil && info.Size() == size
}

// readIndexID returns an empty id for an index that is too short to have one.
func readIndexID(index *os.File) (string, error) {
	id := make([]byte, indexIDBytes)
	if _, err := index.ReadAt(id, 0); err != nil {
		return "", ignoreEOF(err)
	}
	return strings.ToValidUTF8(string(id), "?"), nil // a corrupt id must survive JSON and Thrift strings
}

// ReadIndexID returns the id of a session's index in outputDirectory, or an empty string if it cannot be read.
func ReadIndexID(outputDirectory, session string) string {
	index, err := os.Open(filepath.Join(outputDirectory, session, indexName))
	if err != nil {
		return ""
	}
	defer index.Close()
	id, _ := readIndexID(index)
	return id
}
