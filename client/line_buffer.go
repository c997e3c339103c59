package client

import (
	"fmt"
	"os"
	"slices"
)

const (
	// maxBufferedBytes limits the memory of all partial lines. Above it, each line keeps at most spillBlockBytes in
	// memory.
	maxBufferedBytes = 8 << 20
	spillBlockBytes  = 16 << 10
)

// partialLine is an unterminated line. Its content is blocks followed by tail.
type partialLine struct {
	blocks []int64 // offsets in the spill file
	tail   []byte
}

func (l *partialLine) getLength() int { return len(l.blocks)*spillBlockBytes + len(l.tail) }

// lineBuffer stores partial lines in bounded memory, and spills the excess to an unlinked temporary file.
type lineBuffer struct {
	bufferedBytes int
	spillFile     *os.File
	spillBytes    int64
	freeBlocks    []int64
}

func (b *lineBuffer) appendData(line *partialLine, data []byte) error {
	line.tail = append(line.tail, data...)
	b.bufferedBytes += len(data)
	if b.bufferedBytes <= maxBufferedBytes || len(line.tail) < spillBlockBytes {
		return nil
	}
	for len(line.tail) >= spillBlockBytes {
		offset, err := b.writeBlock(line.tail[:spillBlockBytes])
		if err != nil {
			return fmt.Errorf("cannot buffer long lines in the temporary directory %s: %w", os.TempDir(), err)
		}
		line.blocks, line.tail = append(line.blocks, offset), line.tail[spillBlockBytes:]
		b.bufferedBytes -= spillBlockBytes
	}
	line.tail = slices.Clone(line.tail) // releases the spilled part
	return nil
}

func (b *lineBuffer) writeBlock(block []byte) (offset int64, err error) {
	if b.spillFile == nil {
		if b.spillFile, err = os.CreateTemp("", "corona-lines-"); err != nil {
			return 0, err
		}
		_ = os.Remove(b.spillFile.Name())
	}
	if last := len(b.freeBlocks) - 1; last >= 0 {
		offset, b.freeBlocks = b.freeBlocks[last], b.freeBlocks[:last]
	} else {
		offset = b.spillBytes
		b.spillBytes += spillBlockBytes
	}
	_, err = b.spillFile.WriteAt(block, offset)
	return offset, err
}

// drainLine passes the bytes of line to write in order, and frees them.
func (b *lineBuffer) drainLine(line *partialLine, write func([]byte)) error {
	if len(line.blocks) > 0 {
		block := make([]byte, spillBlockBytes)
		for _, offset := range line.blocks {
			if _, err := b.spillFile.ReadAt(block, offset); err != nil {
				return err
			}
			write(block)
		}
	}
	write(line.tail)
	b.freeBlocks = append(b.freeBlocks, line.blocks...)
	b.bufferedBytes -= len(line.tail)
	return nil
}

func (b *lineBuffer) close() {
	if b.spillFile != nil {
		_ = b.spillFile.Close()
	}
	*b = lineBuffer{}
}
