//go:build !linux

package agent

import (
	"context"
	"errors"
)

// Run returns an error, because containers require Linux.
func Run(context.Context, Options) error {
	return errors.New("the agent runs only on Linux; the manager and the other commands support this operating system")
}
