package client

import (
	"context"
	"errors"
	"time"

	"corona/gen-go/api"
	"corona/internal/retry"
	"corona/model"
)

// Containers returns a generated client of the container API. The result is not safe for concurrent use.
func (c *Conn) Containers() api.Containers {
	return api.NewContainersClient(c.NewThriftClient(api.CONTAINERS_PATH))
}

// FollowApplication polls application id until it ends, and returns its final report. If onChange is not nil, it is
// called whenever State, Attempt or Progress changes.
func (c *Conn) FollowApplication(ctx context.Context, id string, onChange func(*api.Report)) (*api.Report, error) {
	lastReport := &api.Report{}
	for backoff := retry.NewBackoff(initialRetryDelay, maxRetryDelay); ; {
		report, err := c.Containers().GetReport(ctx, id)
		if err != nil || report.EndedAt != 0 {
			return report, err
		}
		if onChange != nil && (report.State != lastReport.State || report.Attempt != lastReport.Attempt || report.Progress != lastReport.Progress) {
			onChange(report)
		}
		lastReport = report
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// ReadApplicationLogs passes the log chunks of container to consume, or those of all containers if it is empty. If follow
// is true, it continues until the application ends.
func (c *Conn) ReadApplicationLogs(ctx context.Context, id, container string, follow bool, consume func(model.OutputChunk) error) error {
	query := model.OutputQuery{Session: id, Name: container, Streams: LogStreams}
	var missingOutput MissingOutputError
	for {
		query.Wait = 0
		if follow {
			report, err := c.Containers().GetReport(ctx, id)
			if err != nil {
				return err
			}
			if follow = report.EndedAt == 0; follow {
				query.Wait = time.Second
			}
		}
		page, err := c.ReadOutput(ctx, query)
		for i := 0; err == nil && i < len(page.Chunks); i++ {
			err = consume(page.Chunks[i])
		}
		query.Cursor = page.Cursor
		missingOutput.addPage(page)
		if err != nil {
			return err
		}
		if !follow && !page.HasMore {
			return missingOutput.toError()
		}
	}
}

// FormatAPIError converts an *api.Refusal to an error that contains only its Message, and returns other errors unchanged.
func FormatAPIError(err error) error {
	if exception, ok := errors.AsType[*api.Refusal](err); ok {
		return errors.New(exception.Message)
	}
	return err
}

// HasErrorCode reports whether err is an *api.Refusal with the given code.
func HasErrorCode(err error, code api.RefusalCode) bool {
	exception, ok := errors.AsType[*api.Refusal](err)
	return ok && exception.Code == code
}
