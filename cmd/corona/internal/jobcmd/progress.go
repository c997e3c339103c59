package jobcmd

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"corona/client"
	"corona/cmd/corona/internal/output"
	"corona/model"
)

const (
	redrawPeriod = 200 * time.Millisecond
	// pendingReasonDelay is how long a job may have no running task before its pending reason is printed.
	pendingReasonDelay = 2 * time.Second
)

// progressReporter draws a progress bar on stderr, if that is a terminal, and prints the job's pending reasons.
type progressReporter struct {
	cmd  *cobra.Command
	conn *client.Conn

	lastActiveAt time.Time
	lastCounts   model.TaskCounts
	lastReason   string

	barMutex sync.Mutex
	drawnBar string
}

func newProgressReporter(cmd *cobra.Command, conn *client.Conn) *progressReporter {
	return &progressReporter{cmd: cmd, conn: conn, lastActiveAt: time.Now()}
}

// getTerminalWidth returns the column count of stderr, or 0 if it is not a terminal.
func getTerminalWidth() int {
	const defaultWidth = 80
	size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ)
	switch {
	case err != nil || os.Getenv("TERM") == "dumb":
		return 0
	case size.Col == 0:
		return defaultWidth
	}
	return int(size.Col)
}

func (p *progressReporter) getUpdateInterval() time.Duration {
	if getTerminalWidth() == 0 {
		return pendingReasonDelay
	}
	return redrawPeriod
}

func (p *progressReporter) updateProgress(job model.JobSummary) {
	if job.Tasks.Running > 0 || job.Tasks != p.lastCounts && p.lastCounts.Total > 0 {
		p.lastActiveAt = time.Now()
	}
	p.lastCounts = job.Tasks
	if time.Since(p.lastActiveAt) >= pendingReasonDelay && !job.State.IsTerminal() {
		p.printPendingReason(job)
	}
	if width := getTerminalWidth(); width > 0 && job.Tasks.Total > 1 {
		p.drawBar(formatProgressBar(job, width-1))
	}
}

// printPendingReason prints the reason if it changed, at most once per repeatDelay, since the counts in it change often.
func (p *progressReporter) printPendingReason(job model.JobSummary) {
	const repeatDelay = 30 * time.Second
	p.lastActiveAt = time.Now().Add(repeatDelay)
	status, err := p.conn.GetJob(p.cmd.Context(), job.ID)
	if reason := strings.Join(status.PendingReasons, "; "); err == nil && reason != "" && reason != p.lastReason {
		p.lastReason = reason
		p.printMessage(fmt.Sprintf("job %d waits: %s", job.ID, reason))
	}
}

func formatProgressBar(job model.JobSummary, width int) string {
	const cellCount = 24
	tasks := job.Tasks
	filledCount := cellCount * tasks.EndedCount() / tasks.Total
	text := fmt.Sprintf("job %d [%s%s] %d/%d, %d running", job.ID, strings.Repeat("#", filledCount), strings.Repeat(".", cellCount-filledCount),
		tasks.EndedCount(), tasks.Total, tasks.Running)
	if tasks.Failed > 0 {
		text += fmt.Sprintf(", %d failed", tasks.Failed)
	}
	return text[:min(len(text), width)]
}

func (p *progressReporter) drawBar(bar string) {
	p.barMutex.Lock()
	defer p.barMutex.Unlock()
	if bar != p.drawnBar {
		p.drawnBar = bar
		p.cmd.PrintErr("\r", bar, "\x1b[K")
	}
}

func (p *progressReporter) eraseBar() { p.drawBar("") }

// printMessage erases the bar and prints one escaped line to stderr.
func (p *progressReporter) printMessage(text string) {
	fmt.Fprintln(p.wrapWriter(p.cmd.ErrOrStderr()), output.EscapeLine(text))
}

// wrapWriter returns a writer that erases the bar before each write. The next updateProgress redraws it.
func (p *progressReporter) wrapWriter(w io.Writer) io.Writer { return barErasingWriter{p, w} }

type barErasingWriter struct {
	reporter    *progressReporter
	destination io.Writer
}

func (w barErasingWriter) Write(data []byte) (int, error) {
	w.reporter.eraseBar()
	return w.destination.Write(data)
}
