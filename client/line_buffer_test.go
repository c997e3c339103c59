package client

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/model"
)

func TestLinePrinterBuffersLongLinesInBoundedMemory(t *testing.T) {
	const taskCount, chunkBytes, chunkCount = 12, 300_001, 8
	var stdout bytes.Buffer
	printer := &LinePrinter{Stdout: &stdout}
	for round := range 2 * chunkCount {
		page := model.JobOutputPage{Job: model.JobSummary{Tasks: model.TaskCounts{Total: taskCount}}}
		for task := range taskCount {
			data := bytes.Repeat([]byte{'a' + byte(task)}, chunkBytes)
			if round%chunkCount == chunkCount-1 {
				data = append(data, '\n')
			}
			page.Chunks = append(page.Chunks, model.OutputChunk{Container: fmt.Sprintf("g.%d.1.1", task), Stream: model.StreamStdout, Data: data})
		}
		require.NoError(t, printer.Print(page))
		require.LessOrEqual(t, printer.buffer.bufferedBytes, maxBufferedBytes+taskCount*spillBlockBytes)
	}
	require.LessOrEqual(t, printer.buffer.spillBytes, int64(taskCount*chunkBytes*chunkCount), "the second lines reuse the first ones' blocks")
	require.NoError(t, printer.Flush())
	lineCount := 0
	for line := range bytes.Lines(stdout.Bytes()) {
		expected := append(bytes.Repeat([]byte{'a' + byte(lineCount%taskCount)}, chunkBytes*chunkCount), '\n')
		require.True(t, bytes.Equal(expected, line), "line %d differs", lineCount)
		lineCount++
	}
	require.Equal(t, 2*taskCount, lineCount)
}
