package idlconv

import (
	"math"
	"time"

	"corona/gen-go/jobsapi"
	"corona/model"
)

func ToJobSpec(s *model.JobSpec) *jobsapi.JobSpec {
	return &jobsapi.JobSpec{Name: s.Name, Pool: s.Pool, Priority: int8(s.Priority), Gang: s.Gang, Groups: MapSlice(s.Groups, toGroupSpec)}
}

func toGroupSpec(g model.TaskGroupSpec) *jobsapi.GroupSpec {
	return &jobsapi.GroupSpec{
		Name: g.Name, Run: ToLaunchSpec(&g.Container), Size: ToResources(g.Size),
		Indices: g.Array.String(), Lines: g.Lines, Count: ClampToInt32(g.Count), Hosts: g.Hosts, ExcludeHosts: g.ExcludeHosts, Labels: g.Labels,
		StartAfter: g.After, Gang: g.Gang, IsService: g.Service, Restart: string(g.Restart), Retries: ClampToInt32(g.Retries),
	}
}

// FromJobSpec fails only if a group's Indices is not a valid index range.
func FromJobSpec(idl *jobsapi.JobSpec) (*model.JobSpec, error) {
	idl = defaultIfNil(idl)
	spec := &model.JobSpec{Name: idl.Name, Pool: idl.Pool, Priority: model.Priority(idl.Priority), Gang: idl.Gang}
	for _, source := range idl.Groups[:min(len(idl.Groups), model.MaxTaskGroups+1)] { // one excess group suffices to fail validation
		group := model.TaskGroupSpec{
			Name: source.Name, Container: *FromLaunchSpec(source.Run, "", false), Size: FromResources(source.Size),
			Lines: source.Lines, Count: int(source.Count), Hosts: source.Hosts, ExcludeHosts: source.ExcludeHosts, Labels: source.Labels,
			After: source.StartAfter, Gang: source.Gang, Service: source.IsService, Restart: model.RestartPolicy(source.Restart), Retries: int(source.Retries),
		}
		if source.Indices != "" {
			if err := group.Array.UnmarshalText([]byte(source.Indices)); err != nil {
				return nil, &model.FieldError{Group: source.Name, Field: "array", Err: err}
			}
		}
		spec.Groups = append(spec.Groups, group)
	}
	return spec, nil
}

func toTaskCounts(c model.TaskCounts) *jobsapi.TaskCounts {
	return &jobsapi.TaskCounts{
		Total: ClampToInt32(c.Total), Waiting: ClampToInt32(c.Waiting), Running: ClampToInt32(c.Running),
		Succeeded: ClampToInt32(c.Succeeded), Failed: ClampToInt32(c.Failed), Cancelled: ClampToInt32(c.Cancelled), Stopped: ClampToInt32(c.Stopped),
	}
}

func fromTaskCounts(idl *jobsapi.TaskCounts) model.TaskCounts {
	idl = defaultIfNil(idl)
	return model.TaskCounts{
		Total: int(idl.Total), Waiting: int(idl.Waiting), Running: int(idl.Running),
		Succeeded: int(idl.Succeeded), Failed: int(idl.Failed), Cancelled: int(idl.Cancelled), Stopped: int(idl.Stopped),
	}
}

func ToJobSummary(s model.JobSummary) *jobsapi.JobSummary {
	return &jobsapi.JobSummary{
		ID: s.ID, Name: s.Name, User: s.User, Pool: s.Pool, Session: s.Session, State: string(s.State), Reason: s.Reason,
		SubmittedAt: s.SubmittedAt, StartedAt: s.StartedAt, EndedAt: s.EndedAt, Tasks: toTaskCounts(s.Tasks),
	}
}

func FromJobSummary(idl *jobsapi.JobSummary) model.JobSummary {
	idl = defaultIfNil(idl)
	return model.JobSummary{
		ID: idl.ID, Name: idl.Name, User: idl.User, Pool: idl.Pool, Session: idl.Session, State: model.JobState(idl.State), Reason: idl.Reason,
		SubmittedAt: idl.SubmittedAt, StartedAt: idl.StartedAt, EndedAt: idl.EndedAt, Tasks: fromTaskCounts(idl.Tasks),
	}
}

func ToJobStatus(s model.JobStatus) *jobsapi.JobStatus {
	groups := MapSlice(s.Groups, func(g model.TaskGroupStatus) *jobsapi.GroupStatus {
		return &jobsapi.GroupStatus{
			Name: g.Name, IsService: g.Service, Size: ToResources(g.Size), Tasks: toTaskCounts(g.Tasks), Failed: g.FailedRange,
			Command: g.Command, Env: g.Env, Outputs: g.Outputs, WarningCount: new(ClampToInt32(g.WarningCount)), FirstWarning: &g.FirstWarning,
		}
	})
	return &jobsapi.JobStatus{Summary: ToJobSummary(s.JobSummary), Groups: groups, Why: s.PendingReasons, ExcludedNodes: s.ExcludedNodes}
}

func FromJobStatus(idl *jobsapi.JobStatus) model.JobStatus {
	idl = defaultIfNil(idl)
	groups := MapSlice(idl.Groups, func(g *jobsapi.GroupStatus) model.TaskGroupStatus {
		return model.TaskGroupStatus{
			Name: g.Name, Service: g.IsService, Size: FromResources(g.Size), Tasks: fromTaskCounts(g.Tasks), FailedRange: g.Failed,
			Command: g.Command, Env: g.Env, Outputs: g.Outputs, WarningCount: int(g.GetWarningCount()), FirstWarning: g.GetFirstWarning(),
		}
	})
	return model.JobStatus{JobSummary: FromJobSummary(idl.Summary), Groups: groups, PendingReasons: idl.Why, ExcludedNodes: idl.ExcludedNodes}
}

func ToJobQuery(q model.JobQuery) *jobsapi.JobQuery {
	return &jobsapi.JobQuery{
		User: q.User, Pool: q.Pool, State: string(q.State), Mine: q.OwnedByCaller, Active: q.Active, Search: q.Search,
		Offset: ClampToInt32(q.Offset), Limit: ClampToInt32(q.Limit),
	}
}

func FromJobQuery(idl *jobsapi.JobQuery) model.JobQuery {
	idl = defaultIfNil(idl)
	return model.JobQuery{
		User: idl.User, Pool: idl.Pool, State: model.JobState(idl.State), OwnedByCaller: idl.Mine, Active: idl.Active, Search: idl.Search,
		Offset: int(idl.Offset), Limit: int(idl.Limit),
	}
}

func ToJobPage(p model.JobPage) *jobsapi.JobPage {
	return &jobsapi.JobPage{Total: ClampToInt32(p.Total), Jobs: MapSlice(p.Jobs, ToJobSummary)}
}

func FromJobPage(idl *jobsapi.JobPage) model.JobPage {
	idl = defaultIfNil(idl)
	return model.JobPage{Total: int(idl.Total), Jobs: MapSlice(idl.Jobs, FromJobSummary)}
}

func ToTaskQuery(q model.TaskQuery) *jobsapi.TaskQuery {
	return &jobsapi.TaskQuery{Group: q.Group, State: string(q.State), Offset: ClampToInt32(q.Offset), Limit: ClampToInt32(q.Limit)}
}

func FromTaskQuery(idl *jobsapi.TaskQuery) model.TaskQuery {
	idl = defaultIfNil(idl)
	return model.TaskQuery{Group: idl.Group, State: model.JobState(idl.State), Offset: int(idl.Offset), Limit: int(idl.Limit)}
}

func ToTaskPage(p model.TaskPage) *jobsapi.TaskPage {
	return &jobsapi.TaskPage{Total: ClampToInt32(p.Total), Tasks: MapSlice(p.Tasks, toTask)}
}

func toTask(t model.TaskStatus) *jobsapi.TaskStatus {
	idl := &jobsapi.TaskStatus{
		Group: t.Group, Index: ClampToInt32(t.Index), Attempt: ClampToInt32(t.Number), State: string(t.State), Node: t.Node,
		Addresses: t.Addresses, StartedAt: t.StartedAt, DueAt: t.DueAt, EndedAt: t.EndedAt, Line: t.Line,
	}
	if t.Exit != nil {
		idl.ExitStatus = ToExit(*t.Exit)
	}
	return idl
}

func FromTaskPage(idl *jobsapi.TaskPage) model.TaskPage {
	idl = defaultIfNil(idl)
	return model.TaskPage{Total: int(idl.Total), Tasks: MapSlice(idl.Tasks, fromTask)}
}

func fromTask(idl *jobsapi.TaskStatus) model.TaskStatus {
	t := model.TaskStatus{
		Group: idl.Group, Index: int(idl.Index), Number: int(idl.Attempt), State: model.JobState(idl.State), Node: idl.Node,
		Addresses: idl.Addresses, StartedAt: idl.StartedAt, DueAt: idl.DueAt, EndedAt: idl.EndedAt, Line: idl.Line,
	}
	if idl.ExitStatus != nil {
		t.Exit = new(FromExit(idl.ExitStatus))
	}
	return t
}

func ToJobOutputQuery(q model.JobOutputQuery) *jobsapi.JobOutputQuery {
	idl := &jobsapi.JobOutputQuery{
		Group: q.Group, Attempt: ClampToInt32(q.Attempt), Streams: int32(q.Streams), TailBytes: q.TailBytes, Cursor: q.Cursor, WaitMs: q.Wait.Milliseconds(),
	}
	if q.Index != nil {
		idl.Index = new(ClampToInt32(*q.Index))
	}
	return idl
}

func FromJobOutputQuery(idl *jobsapi.JobOutputQuery) model.JobOutputQuery {
	idl = defaultIfNil(idl)
	q := model.JobOutputQuery{
		Group: idl.Group, Attempt: int(idl.Attempt), Streams: model.OutputStream(idl.Streams & math.MaxUint8),
		TailBytes: idl.TailBytes, Cursor: idl.Cursor, Wait: ToDuration(idl.WaitMs, time.Millisecond),
	}
	if idl.Index != nil {
		q.Index = new(int(*idl.Index))
	}
	return q
}

func ToJobOutputPage(p model.JobOutputPage) *jobsapi.JobOutputPage {
	return &jobsapi.JobOutputPage{Output: ToOutputPage(p.OutputPage), Job: ToJobSummary(p.Job)}
}

func FromJobOutputPage(idl *jobsapi.JobOutputPage) model.JobOutputPage {
	idl = defaultIfNil(idl)
	return model.JobOutputPage{OutputPage: FromOutputPage(idl.Output), Job: FromJobSummary(idl.Job)}
}
