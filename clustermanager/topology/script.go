package topology

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	maxConcurrentScripts = 8
	scriptTimeout        = 30 * time.Second
	// batchInterval is the minimum interval between partial batches. The cost of starting a process grows with the
	// number of open connections, so one run per registering node would take quadratic time.
	batchInterval = 25 * time.Millisecond
)

// hostNamePattern filters client-supplied hosts, so that the script receives no options or shell metacharacters.
var hostNamePattern = regexp.MustCompile(`^[0-9a-z:][0-9a-z:._-]*$`)

// scriptRunner executes the topology script, and batches the lookups of concurrent callers.
type scriptRunner struct {
	path    string
	maxArgs int

	mu             sync.Mutex
	pendingLookups []*rackLookup
	workerCount    int
	lastRunAt      time.Time
}

type rackLookup struct {
	address string
	rack    string
	err     error
	done    chan struct{}
}

func (s *scriptRunner) replaceWithRacks(ctx context.Context, addresses []string) error {
	lookups := make([]*rackLookup, len(addresses))
	s.mu.Lock()
	for i, address := range addresses {
		addresses[i] = ""
		if hostNamePattern.MatchString(address) {
			lookups[i] = &rackLookup{address: address, done: make(chan struct{})}
			s.pendingLookups = append(s.pendingLookups, lookups[i])
		}
	}
	for runs := (len(s.pendingLookups) + s.maxArgs - 1) / s.maxArgs; runs > 0 && s.workerCount < maxConcurrentScripts; runs-- {
		s.workerCount++
		go s.runWorker()
	}
	s.mu.Unlock()

	for i, lookup := range lookups {
		if lookup == nil {
			continue
		}
		select {
		case <-lookup.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		addresses[i] = lookup.rack
		if lookup.err != nil {
			return lookup.err
		}
	}
	return nil
}

func (s *scriptRunner) runWorker() {
	for {
		s.mu.Lock()
		if delay := batchInterval - time.Since(s.lastRunAt); delay > 0 && len(s.pendingLookups) > 0 && len(s.pendingLookups) < s.maxArgs {
			s.mu.Unlock()
			time.Sleep(delay)
			continue
		}
		batch := s.pendingLookups[:min(len(s.pendingLookups), s.maxArgs)]
		s.pendingLookups = s.pendingLookups[len(batch):]
		if len(batch) == 0 {
			s.pendingLookups = nil
			s.workerCount--
			s.mu.Unlock()
			return
		}
		s.lastRunAt = time.Now()
		s.mu.Unlock()
		racks, err := s.runScript(batch)
		for i, lookup := range batch {
			lookup.err = err
			if err == nil {
				lookup.rack = normalizeRack(racks[i])
			}
			close(lookup.done)
		}
	}
}

func (s *scriptRunner) runScript(batch []*rackLookup) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), scriptTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, s.path)
	command.WaitDelay = time.Second
	for _, lookup := range batch {
		command.Args = append(command.Args, lookup.address)
	}
	output, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%w: %.200q", err, exit.Stderr)
	} else if err != nil {
		return nil, err
	}
	racks := strings.Fields(string(output))
	if len(racks) != len(batch) {
		return nil, fmt.Errorf("the script printed %d racks for %d hosts", len(racks), len(batch))
	}
	return racks, nil
}
