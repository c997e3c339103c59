package state_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"
	"weak"

	"corona/conf"
	"corona/sessions"
)

func TestEndedSessionDoesNotRetainLaterSessions(t *testing.T) {
	f := newFixture(t)
	last := f.startSession("first").addRequests(1, newMapConstraints(1, 0))
	first := last.findSession()
	var later []weak.Pointer[sessions.Session]
	for i := range 20 {
		next := f.startSession(fmt.Sprint("p", i)).addRequests(1, newMapConstraints(1, 0))
		f.reloadPolicy(withPool("default.any", conf.Pool{Weight: float64(i + 2)}))
		last.endSession()
		last, later = next, append(later, weak.Make(next.findSession()))
	}
	runtime.GC()
	if later[10].Value() != nil {
		t.Error("an ended session was not garbage-collected")
	}
	runtime.KeepAlive(first)
}

func TestLostNodeIsFreedWithoutRequests(t *testing.T) {
	f := newFixture(t)
	f.addTrackers(20, 1, 0)
	lost := weak.Make(f.Nodes.Find("a5"))
	f.removeNode("a5")
	f.advanceClock(2 * time.Second)
	runtime.GC()
	if lost.Value() != nil {
		t.Error("the removed node was not garbage-collected")
	}
}
