package jobstate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"corona/clustermanager/jobs"
	"corona/model"
	"corona/sessions"
)

func (t *JobTable) getCurrentTime() time.Time { return time.UnixMilli(t.Now).UTC() }

func (t *JobTable) newDriver(job *jobs.Job) *jobs.Driver {
	return job.NewDriver(clusterAdapter{t, job}, t.getCurrentTime())
}

// ReconcileDirtyJobs reconciles the jobs whose sessions have events or have ended, and reports whether it logged a record.
func (t *JobTable) ReconcileDirtyJobs() (changed bool) {
	recordCount := t.RecordCount()
	for _, session := range t.ListDirtySessions() {
		if session.Dialect.Behavior().Delivery != sessions.DeliveryInternal || len(session.Outbox.Events) == 0 && !session.Ended {
			continue
		}
		if job := t.Jobs.FindBySession(session.Handle); job != nil {
			t.reconcileJob(job)
			t.EndCommand()
		}
	}
	return t.RecordCount() != recordCount
}

// MarkAllJobsDue schedules every active job for the next ReconcileDueJobs. A job may have unprocessed events, and
// dueTimes is not replicated.
func (t *JobTable) MarkAllJobsDue() {
	t.dueTimes = map[*jobs.Job]int64{}
	for _, job := range t.Jobs.All() {
		if !job.State.IsTerminal() {
			t.dueTimes[job] = t.Now
		}
	}
}

// ReconcileDueJobs reconciles the jobs whose due time has passed, in ID order.
func (t *JobTable) ReconcileDueJobs() {
	dueJobs := slices.DeleteFunc(slices.Collect(maps.Keys(t.dueTimes)), func(job *jobs.Job) bool { return t.dueTimes[job] > t.Now })
	slices.SortFunc(dueJobs, func(a, b *jobs.Job) int { return cmp.Compare(a.ID, b.ID) })
	for _, job := range dueJobs {
		t.reconcileJob(job)
		t.EndCommand()
	}
}

func (t *JobTable) reconcileJob(job *jobs.Job) {
	driver := job.NewDriver(clusterAdapter{t, job}, t.getCurrentTime()) // not t.newDriver, whose result escapes to the heap
	for hasWork := !job.State.IsTerminal(); hasWork; {
		session := t.Sessions.Find(job.Session())
		if session == nil {
			driver.HandleSessionEnd(t.describeSessionEnd(job.Session()))
		} else {
			t.dispatchEvents(driver, session)
		}
		driver.Reconcile()
		hasWork = session != nil && len(session.Outbox.Events) > 0
	}
	if dueTime, found := job.GetNextDueTime(t.getCurrentTime()); found {
		t.dueTimes[job] = dueTime.UnixMilli()
	} else {
		delete(t.dueTimes, job)
	}
}

func (t *JobTable) describeSessionEnd(handle string) string {
	if ended := t.Sessions.History.Find(handle); ended != nil && ended.EndReason != "" {
		return "its session was " + ended.EndReason
	}
	return "its session was ended"
}

func (t *JobTable) dispatchEvents(driver *jobs.Driver, session *sessions.Session) {
	if len(session.Outbox.Events) == 0 {
		return
	}
	events := slices.Clone(session.Outbox.Events) // a handler may post further events
	t.AcknowledgeEvents(session, session.Outbox.LastSequence)
	for _, event := range events {
		switch event.Kind {
		case sessions.EventGranted:
			driver.HandleGrant(event.Request.ID)
		case sessions.EventRevoked:
			driver.HandleRevocation(event.Request.ID)
		case sessions.EventContainerStarted:
			driver.HandleContainerStart(event.End.ID, event.End.Grant)
		case sessions.EventContainerEnded:
			driver.HandleContainerEnd(event.End)
		}
	}
}

// clusterAdapter implements jobs.Cluster for one job, whose session may have been killed.
type clusterAdapter struct {
	*JobTable
	job *jobs.Job
}

func (c clusterAdapter) findSession() *sessions.Session {
	return c.Sessions.Find(c.job.Session())
}

func (c clusterAdapter) RecordChange(change *jobs.Change) {
	c.AppendAndApply(c.JobTable, &jobChanged{c.job, *change})
}

func (c clusterAdapter) AddRequests(asks []sessions.Ask) error {
	return c.JobTable.AddRequests(c.findSession(), asks, nil) // asks have no preferred hosts, so no rack lookup is needed
}

func (c clusterAdapter) ReleaseRequest(requestID int32) {
	if session := c.findSession(); session != nil {
		c.ReleaseRequests(session, []int32{requestID})
	}
}

func (c clusterAdapter) ResolvePlacement(grantID int32, portCount int) (jobs.Placement, bool) {
	request := c.findSession().FindRequest(grantID)
	if request == nil || request.State != sessions.RequestGranted {
		return jobs.Placement{}, false
	}
	placement := jobs.Placement{Node: request.Offer.Identity.Name, Host: request.Offer.Identity.Host}
	if portCount > 0 {
		placement.Ports, _ = c.AssignPorts(c.job.Session(), grantID, portCount) // StartContainer returns the same error
	}
	return placement, true
}

func (c clusterAdapter) HasEligibleNodes(constraints *sessions.Constraints, requestCount int) bool {
	session := c.findSession()
	return session != nil && c.Scheduler.HasEligibleNodes(session, constraints, requestCount)
}

func (c clusterAdapter) StopContainer(id model.ContainerID) { c.JobTable.StopContainer(id) }

var sessionStatusByJobState = map[model.JobState]model.SessionStatus{
	model.StateSucceeded: model.SessionSuccessful, model.StateFailed: model.SessionFailed, model.StateCancelled: model.SessionKilled,
}

func (c clusterAdapter) EndSession(finalState model.JobState) {
	if session := c.findSession(); session != nil {
		_ = c.JobTable.EndSession(session, sessionStatusByJobState[finalState], c.job.CancelReason) // fails only for a non-terminal status
	}
}
