package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// ExitCode is an error that makes the process exit with that code and no message.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// NewSignalContext returns a context that SIGINT or SIGTERM cancels. A second signal terminates the process.
func NewSignalContext(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// CheckLogsComplete returns an error if missingBytes is positive, so that a gap in the logs fails the command.
func CheckLogsComplete(missingBytes int64) error {
	if missingBytes > 0 {
		return fmt.Errorf("the logs are incomplete: %d bytes are missing, as reported above", missingBytes)
	}
	return nil
}
