//go:build linux

package agent

import (
	"context"
	"slices"
	"sync"

	"corona/internal/agent/logs"
	"corona/internal/agent/supervisor"
	"corona/model"
)

const (
	maxExitsPerReport = 2000 // keeps a report with maximum-length diagnostics below the RPC size limit
	maxUnreadSessions = 10_000
)

// reportBacklog buffers the events that the manager has not acknowledged.
type reportBacklog struct {
	eventsAdded     chan struct{}
	outputDirectory string

	mu       sync.Mutex
	report   model.AgentReport
	indexIDs []string // parallel to report.SessionsWithOutput
	// unreadSessions is the set of sessions reported as having new output since their last read. They are not reported again, so a
	// container that writes continuously causes no RPCs unless a client follows its log.
	unreadSessions map[string]bool
}

func newReportBacklog(outputDirectory string) *reportBacklog {
	return &reportBacklog{eventsAdded: make(chan struct{}, 1), outputDirectory: outputDirectory, unreadSessions: map[string]bool{}}
}

func (b *reportBacklog) addEvents(events supervisor.EventBatch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.report.Started = append(b.report.Started, events.Started...)
	for _, session := range events.Wrote {
		b.addSessionWithOutput(session, events.IndexIDs[session])
	}
	for _, exitEvent := range events.Ended {
		b.report.Ended = append(b.report.Ended, exitEvent.Outcome)
		if exitEvent.WroteIn != "" {
			b.addSessionWithOutput(exitEvent.WroteIn, exitEvent.IndexID)
		}
	}
	select {
	case b.eventsAdded <- struct{}{}:
	default:
	}
}

func (b *reportBacklog) addSessionWithOutput(session, indexID string) {
	if len(b.unreadSessions) >= maxUnreadSessions {
		clear(b.unreadSessions)
	}
	if !b.unreadSessions[session] {
		b.unreadSessions[session], b.report.SessionsWithOutput = true, append(b.report.SessionsWithOutput, session)
		if indexID == "" { // an outdated supervisor sends none
			indexID = logs.ReadIndexID(b.outputDirectory, session)
		}
		b.indexIDs = append(b.indexIDs, indexID)
	}
}

func (b *reportBacklog) markSessionRead(session string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.unreadSessions, session)
}

// peekReport returns the oldest events, which remain buffered until acknowledgeReport.
func (b *reportBacklog) peekReport() model.AgentReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	report := b.report
	report.Ended = report.Ended[:min(len(report.Ended), maxExitsPerReport)]
	report.IndexIDs = make(map[string]string, len(report.SessionsWithOutput))
	for i, session := range slices.Backward(report.SessionsWithOutput) { // the earliest index id of a session takes precedence
		report.IndexIDs[session] = b.indexIDs[i]
	}
	return report
}

func (b *reportBacklog) waitForReport(ctx context.Context) (model.AgentReport, error) {
	for {
		if report := b.peekReport(); len(report.Started)+len(report.Ended)+len(report.SessionsWithOutput) > 0 {
			return report, nil
		}
		select {
		case <-b.eventsAdded:
		case <-ctx.Done():
			return model.AgentReport{}, ctx.Err()
		}
	}
}

func (b *reportBacklog) acknowledgeReport(sentReport model.AgentReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.indexIDs = b.indexIDs[len(sentReport.SessionsWithOutput):]
	b.report.Started = b.report.Started[len(sentReport.Started):]
	b.report.Ended = b.report.Ended[len(sentReport.Ended):]
	b.report.SessionsWithOutput = b.report.SessionsWithOutput[len(sentReport.SessionsWithOutput):]
}
