//go:build linux

package supervisor

import (
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"corona/internal/agent/driver"
)

// The watchdog is a child of the supervisor that stops its containers when neither the supervisor nor the agent can.
// Its standard input is a pipe with one watchdogTarget, then a watchdogTimer at each change.
const watchdogProcessName = "corona-watchdog"

const (
	watchdogWriteTimeout  = 100 * time.Millisecond
	watchdogRestartPeriod = time.Second
)

type watchdogTarget struct {
	SupervisorPid int
	CleanupState  cleanupState
}

// watchdogTimer expires Grace after the boot clock value Deadline. The zero value never expires.
type watchdogTimer struct{ Deadline, Grace time.Duration }

// watchdog controls the watchdog process. Do not use it on the main thread, whose children are reaped as orphans.
type watchdog struct {
	process   *os.Process
	exited    chan struct{}
	pipe      *os.File
	timer     watchdogTimer // the last value sent to the process
	startedAt time.Time
}

func (w *watchdog) isArmed() bool { return w.timer.Deadline != 0 }

// setTimer starts the process when it is first needed, and again if it has exited or stopped reading.
func (w *watchdog) setTimer(timer watchdogTimer, state *cleanupState) {
	select {
	case <-w.exited:
		w.stopProcess()
	default:
	}
	if timer == w.timer || w.process == nil && time.Since(w.startedAt) < watchdogRestartPeriod {
		return
	}
	var err error
	if w.process == nil {
		err = w.startProcess(watchdogTarget{os.Getpid(), *state})
	}
	if err == nil {
		w.timer, err = timer, w.sendMessage(timer)
	}
	if err != nil {
		log.Print("watchdog: ", err)
		w.stopProcess()
	}
}

func (w *watchdog) startProcess(target watchdogTarget) error {
	w.startedAt = time.Now()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	cmd := newSelfCommand(reader, watchdogProcessName)
	if err := cmd.Start(); err != nil {
		_ = writer.Close()
		return err
	}
	exited := make(chan struct{})
	w.process, w.pipe, w.exited = cmd.Process, writer, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
	return w.sendMessage(target)
}

func (w *watchdog) sendMessage(message any) error {
	_ = w.pipe.SetWriteDeadline(time.Now().Add(watchdogWriteTimeout))
	return json.NewEncoder(w.pipe).Encode(message)
}

// stopProcess kills the process before closing the pipe, because the process interprets EOF as a supervisor crash.
func (w *watchdog) stopProcess() {
	if w.process != nil {
		_, _ = w.process.Kill(), w.pipe.Close()
	}
	*w = watchdog{startedAt: w.startedAt}
}

func runWatchdog() {
	_ = os.WriteFile("/proc/self/comm", []byte(watchdogProcessName), 0)
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	var target watchdogTarget
	decoder, timers := json.NewDecoder(os.Stdin), make(chan watchdogTimer)
	if decoder.Decode(&target) != nil {
		return
	}
	go func() {
		defer close(timers)
		for timer := (watchdogTimer{}); decoder.Decode(&timer) == nil; {
			timers <- timer
		}
	}()
	if waitForExpiry(timers) && os.Getppid() == target.SupervisorPid {
		driver.KillTree(target.SupervisorPid)
	}
	target.CleanupState.killTrees()
}

// waitForExpiry returns true when a timer expires, and false when timers is closed. Grace is decremented in fixed steps, so a
// suspension of the machine does not consume it.
func waitForExpiry(timers <-chan watchdogTimer) bool {
	const maxStep = 250 * time.Millisecond
	var timer watchdogTimer
	for {
		var elapsed <-chan time.Time
		var graceStep time.Duration
		if timeToDeadline := timer.Deadline - driver.ReadBootClock(); timer.Deadline != 0 && timeToDeadline > 0 {
			elapsed = time.After(min(timeToDeadline, maxStep))
		} else if timer.Deadline != 0 {
			if timer.Grace <= 0 {
				return true
			}
			graceStep = min(timer.Grace, maxStep/2)
			elapsed = time.After(graceStep)
		}
		select {
		case next, isOpen := <-timers:
			timer = next
			if !isOpen {
				return false
			}
		case <-elapsed:
			timer.Grace -= graceStep
		}
	}
}
