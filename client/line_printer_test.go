package client_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/client"
	"corona/model"
)

func newOutputPage(taskCount int, chunks ...model.OutputChunk) model.JobOutputPage {
	return model.JobOutputPage{Chunks: chunks, Job: model.JobSummary{Tasks: model.TaskCounts{Total: taskCount}}}
}

func TestLinePrinterReassemblesLinesFromChunks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var expected []string
		logs := make([]string, 3)
		for task := range logs {
			for line := range rapid.IntRange(1, 5).Draw(t, "lines") {
				text := fmt.Sprintf("line %d of task %d", line, task)
				expected, logs[task] = append(expected, fmt.Sprintf("g.%d: %s", task, text)), logs[task]+text+"\n"
			}
			if rapid.Bool().Draw(t, "no last newline") {
				logs[task] = strings.TrimSpace(logs[task])
			}
		}
		var out strings.Builder
		printer := &client.LinePrinter{Stdout: &out, Label: true}
		for chunkIndex := 0; strings.Join(logs, "") != ""; chunkIndex++ {
			task := chunkIndex % len(logs)
			chunkLength := min(rapid.IntRange(1, 40).Draw(t, "cut"), len(logs[task]))
			chunk := model.OutputChunk{Container: fmt.Sprintf("g.%d.1.9", task), Stream: model.StreamStdout, Data: []byte(logs[task][:chunkLength])}
			logs[task] = logs[task][chunkLength:]
			chunk.IsLast = logs[task] == "" && task != 0 // task 0 simulates a lost node, which sends no last chunk
			_ = printer.Print(newOutputPage(3, chunk))
		}
		_ = printer.Flush()
		actual := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
		require.ElementsMatch(t, expected, actual)
	})
}

func TestLinePrinterWritesSingleTaskUnmodified(t *testing.T) {
	var out, stderr strings.Builder
	printer := &client.LinePrinter{Stdout: &out, Stderr: &stderr}
	for _, step := range []struct {
		chunk    model.OutputChunk
		expected string
	}{
		{model.OutputChunk{Container: "g.0.1.1", Data: []byte("50%\r")}, "50%\r"},
		{model.OutputChunk{Container: "g.0.1.1", Data: []byte("\x00"), IsLast: true}, "50%\r\x00"},
		{model.OutputChunk{Container: "g.0.2.2", Data: []byte("again"), SkippedBytes: 7, IsLast: true}, "50%\r\x00\nagain"},
	} {
		require.NoError(t, printer.Print(newOutputPage(1, step.chunk)))
		require.Equal(t, step.expected, out.String())
	}
	require.EqualValues(t, 7, printer.Dropped)
	require.Contains(t, stderr.String(), "7 bytes of the output of g.0 (attempt 2)")
}
