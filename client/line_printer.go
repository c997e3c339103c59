package client

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"corona/model"
)

// maxLineBytes limits the buffered part of one line. A longer line may be split by another task's output.
const maxLineBytes = 16 << 20

// LinePrinter merges the logs of a job's tasks into two streams, without mixing tasks within a line.
// Call Flush after the last page.
type LinePrinter struct {
	Stdout, Stderr io.Writer
	// Label prefixes each line with the task name.
	Label bool
	// Dropped counts the bytes that nodes discarded before they were read.
	Dropped int64

	partialLines   map[logKey]*partialLine
	buffer         lineBuffer
	stdout, stderr mergedStream
	err            error // first buffering error; each bufio.Writer retains its write error
}

type logKey struct {
	container string
	stream    model.OutputStream
}

// mergedStream is one of the two output streams.
type mergedStream struct {
	writer        *bufio.Writer
	openContainer string // container whose last written line is unterminated
}

// Print writes the lines that page completes. The first attempt of a single-task job is written unmodified.
func (p *LinePrinter) Print(page model.JobOutputPage) error {
	if p.partialLines == nil {
		const writeBufferBytes = 64 << 10
		p.partialLines = map[logKey]*partialLine{}
		p.stdout.writer, p.stderr.writer = bufio.NewWriterSize(p.Stdout, writeBufferBytes), bufio.NewWriterSize(p.Stderr, writeBufferBytes)
	}
	isSingleTask := page.Job.Tasks.Total == 1 && !p.Label
	for _, chunk := range page.Chunks {
		key := logKey{chunk.Container, chunk.Stream}
		if chunk.SkippedBytes > 0 {
			p.Dropped += chunk.SkippedBytes
			p.endLine(key)
			p.selectStream(model.StreamStderr).writeLines("corona", "", fmt.Appendln(nil, "corona:", DescribeGap(chunk, formatTaskName(chunk.Container))))
		}
		p.addData(key, chunk.Data, isSingleTask)
		if chunk.IsLast && isSingleTask {
			p.writePartialLine(key)
		} else if chunk.IsLast {
			p.endLine(key)
		}
	}
	return p.flushWriters()
}

func (p *LinePrinter) addData(key logKey, data []byte, isSingleTask bool) {
	completeLength := bytes.LastIndexByte(data, '\n') + 1
	if line := p.partialLines[key]; line != nil && line.getLength()+len(data) > maxLineBytes && completeLength == 0 || isSingleTask && isFirstAttempt(key.container) {
		completeLength = len(data)
	}
	if completeLength > 0 {
		p.writePartialLine(key)
		p.writeData(key, data[:completeLength])
	}
	if completeLength < len(data) {
		if p.partialLines[key] == nil {
			p.partialLines[key] = &partialLine{}
		}
		p.err = cmp.Or(p.err, p.buffer.appendData(p.partialLines[key], data[completeLength:]))
	}
}

func (p *LinePrinter) writePartialLine(key logKey) {
	if line := p.partialLines[key]; line != nil {
		p.err = cmp.Or(p.err, p.buffer.drainLine(line, func(data []byte) { p.writeData(key, data) }))
		delete(p.partialLines, key)
	}
}

func (p *LinePrinter) endLine(key logKey) {
	p.writePartialLine(key)
	if p.selectStream(key.stream).openContainer == key.container {
		p.writeData(key, []byte{'\n'})
	}
}

// selectStream flushes the other stream first, so that lines do not interleave when both streams share a terminal.
func (p *LinePrinter) selectStream(stream model.OutputStream) *mergedStream {
	selected, other := &p.stdout, &p.stderr
	if stream == model.StreamStderr {
		selected, other = other, selected
	}
	_ = other.writer.Flush()
	return selected
}

func (p *LinePrinter) writeData(key logKey, data []byte) {
	label := ""
	if p.Label {
		label = formatTaskName(key.container) + ": "
	}
	p.selectStream(key.stream).writeLines(key.container, label, data)
}

func (m *mergedStream) writeLines(container, label string, data []byte) {
	segments := bytes.Lines(data)
	if label == "" { // without a label, all lines can be written at once
		segments = slices.Chunk(data, max(len(data), 1))
	}
	for line := range segments {
		if m.openContainer != container {
			if m.openContainer != "" {
				_ = m.writer.WriteByte('\n')
			}
			_, _ = m.writer.WriteString(label)
		}
		_, _ = m.writer.Write(line)
		m.openContainer = container
		if line[len(line)-1] == '\n' {
			m.openContainer = ""
		}
	}
}

// Flush writes the unterminated lines and closes the spill file.
func (p *LinePrinter) Flush() error {
	if p.partialLines == nil {
		return nil
	}
	defer p.buffer.close()
	byName := func(a, b logKey) int { return cmp.Compare(a.container, b.container) }
	for _, key := range slices.SortedFunc(maps.Keys(p.partialLines), byName) {
		p.endLine(key)
	}
	return p.flushWriters()
}

func (p *LinePrinter) flushWriters() error {
	return cmp.Or(p.stdout.writer.Flush(), p.stderr.writer.Flush(), p.err)
}

func isFirstAttempt(container string) bool {
	attempt, _ := model.ParseContainerName(container)
	return attempt.Number == 1
}

// formatTaskName returns GROUP.INDEX, followed by the attempt number if it exceeds 1.
func formatTaskName(container string) string {
	attempt, _ := model.ParseContainerName(container)
	if attempt.Number > 1 {
		return fmt.Sprintf("%s (attempt %d)", attempt.TaskName(), attempt.Number)
	}
	return attempt.TaskName()
}
