package corona

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/gen-go/corona2011"
	"corona/gen-go/corona2013"
	"corona/internal/thriftcodec"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

type coronaMethod struct {
	// handle reads the arguments, calls the manager and writes the result's field, if there is one.
	handle        func(*callContext) error
	exceptions    exceptionSet
	isLegacy      bool // the method exists in revisions before November 2012
	requiresAdmin bool
}

var coronaMethods = map[string]*coronaMethod{
	"getNextSessionId":    {handle: withArguments((*callContext).getNextSessionID), exceptions: throwsSafeMode},
	"sessionStart":        {handle: (*callContext).startSession, exceptions: throwsInvalidSession | throwsSafeMode},
	"sessionUpdateInfo":   {handle: withArguments((*callContext).updateSessionInfo, handleArgument, thriftcodec.Struct+2), exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"sessionEnd":          {handle: withArguments((*callContext).endSession, handleArgument, thriftcodec.I32+2), exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"sessionHeartbeat":    {handle: withArguments((*callContext).handleSessionHeartbeat, handleArgument), exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"sessionHeartbeatV2":  {handle: withArguments((*callContext).handleSessionHeartbeatV2, handleArgument, thriftcodec.Struct+2), exceptions: throwsInvalidSession | throwsSafeMode},
	"requestResource":     {handle: (*callContext).requestResource, exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"releaseResource":     {handle: (*callContext).releaseResource, exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"nodeHeartbeat":       {handle: (*callContext).handleNodeHeartbeat, exceptions: throwsDisallowedNode | throwsSafeMode, isLegacy: true},
	"nodeFeedback":        {handle: withArguments((*callContext).handleNodeFeedback, thriftcodec.List+2, thriftcodec.List+3), exceptions: throwsInvalidSession | throwsSafeMode, isLegacy: true},
	"getActualPoolInfo":   {handle: (*callContext).getActualPoolInfo, exceptions: throwsInvalidPool | throwsSafeMode},
	"getActualPoolInfoV2": {handle: (*callContext).getActualPoolInfoV2, exceptions: throwsInvalidPool | throwsSafeMode},
	"getSessions":         {handle: withArguments((*callContext).getSessions), exceptions: throwsSafeMode},
	"getSessionInfo":      {handle: withArguments((*callContext).getSessionInfo, handleArgument), exceptions: throwsInvalidSession | throwsSafeMode},
	"killSession":         {handle: withArguments((*callContext).killSession, handleArgument), exceptions: throwsSafeMode},
	"killSessions":        {handle: withArguments((*callContext).killSessions, thriftcodec.Struct+1), exceptions: throwsSafeMode},
	"refreshNodes":        {handle: withArguments((*callContext).refreshNodes), exceptions: throwsSafeMode, isLegacy: true, requiresAdmin: true},
	"restartNodes":        {handle: withArguments((*callContext).restartNodes, thriftcodec.Struct+1), exceptions: throwsSafeMode, requiresAdmin: true},
	"setSafeMode":         {handle: withArguments((*callContext).setSafeMode, thriftcodec.Bool+1), requiresAdmin: true},
	"persistState":        {handle: withArguments((*callContext).persistState), requiresAdmin: true},
}

// withArguments returns a coronaMethod.handle that calls readArguments and then handle.
func withArguments[A any, P interface {
	*A
	thrift.TStruct
}](handle func(*callContext, P) error, requiredFields ...thriftcodec.Field) func(*callContext) error {
	return func(c *callContext) error {
		args := P(new(A))
		if err := c.readArguments(args, requiredFields...); err != nil {
			return err
		}
		return handle(c, args)
	}
}

// readArguments decodes args, and fails if one of requiredFields is absent, since Thrift treats arguments as optional.
func (c *callContext) readArguments(args thrift.TStruct, requiredFields ...thriftcodec.Field) error {
	for _, field := range requiredFields {
		if !c.hasField(field) {
			c.in.Failf("argument %d is missing, or is not of type %v", int16(field), field.Type())
		}
	}
	_ = c.in.ReadStruct(args)
	return c.in.FinishMessage()
}

// hasField reports whether the undecoded arguments contain a field at path. It consumes no input.
func (c *callContext) hasField(path ...thriftcodec.Field) bool {
	lookahead := c.in
	for _, field := range path {
		if !lookahead.SeekField(field) {
			if lookahead.Err() != nil {
				c.in = lookahead
			}
			return false
		}
	}
	return true
}

// beginResult writes the header of field 0, the return value.
func (c *callContext) beginResult(kind thriftcodec.Field) *thriftcodec.Encoder {
	return c.out.WriteFieldHeader(kind)
}

const handleArgument = thriftcodec.String + 1

func (c *callContext) getNextSessionID(*corona2013.ClusterManagerServiceGetNextSessionIdArgs) error {
	handle, err := c.manager.AllocateHandle(c.caller)
	c.beginResult(thriftcodec.String).WriteText(handle)
	return err
}

func (c *callContext) startSession() error {
	if c.hasField(thriftcodec.Struct + 1) {
		return c.startLegacySession()
	}
	var args corona2013.ClusterManagerServiceSessionStartArgs
	if err := c.readArguments(&args, handleArgument, thriftcodec.Struct+2); err != nil {
		return err
	}
	if args.Handle == "" {
		return errors.New("the handle is empty; get one from getNextSessionId")
	}
	info, err := c.parseStartInfo(args.Info)
	if err != nil {
		return err
	}
	started, err := c.manager.StartSession(c.caller, args.Handle, info, sessions.DialectCorona2013)
	c.beginResult(thriftcodec.Struct).WriteStruct(&corona2013.SessionRegistrationData{
		Handle:             started.Handle,
		ClusterManagerInfo: &corona2013.ClusterManagerInfo{JobHistoryLocation: started.HistoryLocation},
		PoolInfoStrings:    toPoolInfo(started.Pool),
	})
	return err
}

// startLegacySession serves the 2011 and October 2012 revisions, which are indistinguishable until requestResource.
func (c *callContext) startLegacySession() error {
	c.exceptions, c.isLegacy = 0, true
	var args corona2011.ClusterManagerServiceSessionStartArgs
	if err := c.readArguments(&args); err != nil {
		return err
	}
	info, err := c.parseStartInfo(upgradeSessionInfo(args.Info))
	if err != nil {
		return err
	}
	started, err := c.manager.StartSession(c.caller, "", info, sessions.DialectCorona2011)
	c.beginResult(thriftcodec.Struct).WriteStruct(&corona2011.SessionRegistrationData{
		Handle:             started.Handle,
		ClusterManagerInfo: &corona2011.ClusterManagerInfo{JobHistoryLocation: started.HistoryLocation},
		Pool:               new(strings.TrimPrefix(started.Pool, model.DefaultGroup+".")),
	})
	return err
}

func (c *callContext) parseStartInfo(idl *corona2013.SessionInfo) (sessions.Info, error) {
	info, err := fromSessionInfo(idl)
	if err != nil {
		return info, err
	}
	return info, c.networks.validateCallbackAddress(info.Host, info.Port, c.caller.Addr.IsLoopback())
}

// updateSessionInfo skips a legacy client's pool field, whose type differs. That is safe, because the pool is
// immutable.
func (c *callContext) updateSessionInfo(args *corona2013.ClusterManagerServiceSessionUpdateInfoArgs) error {
	info, err := fromSessionInfo(args.Info)
	if err != nil {
		return err
	}
	return c.manager.UpdateSession(c.caller, args.Handle, info)
}

func (c *callContext) endSession(args *corona2013.ClusterManagerServiceSessionEndArgs) error {
	if args.Status < corona2013.SessionStatus_RUNNING || args.Status > corona2013.SessionStatus_FAILED_JOBTRACKER {
		return fmt.Errorf("%d is not a SessionStatus", args.Status)
	}
	return c.manager.EndSession(c.caller, args.Handle, model.SessionStatus(args.Status))
}

func (c *callContext) handleSessionHeartbeat(args *corona2013.ClusterManagerServiceSessionHeartbeatArgs) error {
	return c.manager.HandleSessionHeartbeat(c.caller, args.Handle, nil)
}

func (c *callContext) handleSessionHeartbeatV2(args *corona2013.ClusterManagerServiceSessionHeartbeatV2Args) error {
	usage, err := fromResourceUsages(args.HeartbeatArgs_.ResourceUsages)
	if err != nil {
		return err
	}
	return c.manager.HandleSessionHeartbeat(c.caller, args.Handle, usage)
}

func (c *callContext) handleNodeFeedback(args *corona2013.ClusterManagerServiceNodeFeedbackArgs) (err error) {
	types := make([]string, len(args.ResourceTypes))
	for i, kind := range args.ResourceTypes {
		if types[i], err = thriftcodec.GetTypeName(int32(kind)); err != nil {
			return err
		}
	}
	reports := make([]nodes.FailureReport, len(args.Stats))
	for i, stats := range args.Stats {
		reports[i] = nodes.FailureReport{
			Node:              stats.NodeName,
			FailedTasks:       int(stats.NumFailed),
			FailedConnections: int(stats.NumFailedConnections),
		}
	}
	return c.manager.HandleNodeFeedback(c.caller, args.Handle, types, reports)
}

func (c *callContext) getActualPoolInfo() error {
	actual, err := c.resolvePool()
	if err == nil {
		c.beginResult(thriftcodec.Struct).WriteStruct(actual.PoolInfoString)
	}
	return err
}

func (c *callContext) getActualPoolInfoV2() error {
	actual, err := c.resolvePool()
	if err == nil {
		c.beginResult(thriftcodec.Struct).WriteStruct(actual)
	}
	return err
}

func (c *callContext) resolvePool() (*corona2013.ActualPoolInfoResponse, error) {
	var args corona2013.ClusterManagerServiceGetActualPoolInfoArgs
	var err error
	if c.hasField(thriftcodec.Struct+1, thriftcodec.String+1) {
		// The November 2012 revision sends only a PoolInfoStrings.
		args.A = &corona2013.ActualPoolInfoArgs_{PoolInfoString: &corona2013.PoolInfoStrings{}}
		c.in.SeekField(thriftcodec.Struct + 1)
		_ = c.in.ReadStruct(args.A.PoolInfoString)
		c.in.SkipField(thriftcodec.Struct) // the remaining arguments
		err = c.in.FinishMessage()
	} else {
		err = c.readArguments(&args, thriftcodec.Struct+1)
	}
	if err != nil {
		return nil, err
	}
	pool, whitelist, err := c.manager.ResolvePool(c.caller, fromPoolInfo(args.A.PoolInfoString), args.A.JobInputSize)
	return &corona2013.ActualPoolInfoResponse{PoolInfoString: toPoolInfo(pool), Whitelist: whitelist}, err
}

func (c *callContext) getSessions(*corona2013.ClusterManagerServiceGetSessionsArgs) error {
	running, err := c.manager.ListRunningSessions(c.caller)
	c.beginResult(thriftcodec.List).WriteListHeader(thrift.STRUCT, len(running))
	for i := range running {
		c.out.WriteStruct(toRunningSession(&running[i]))
	}
	return err
}

func (c *callContext) getSessionInfo(args *corona2013.ClusterManagerServiceGetSessionInfoArgs) error {
	info, err := c.manager.GetSessionInfo(c.caller, args.Handle)
	c.beginResult(thriftcodec.Struct).WriteStruct(toSessionInfo(&info))
	return err
}

func (c *callContext) killSession(args *corona2013.ClusterManagerServiceKillSessionArgs) error {
	return c.manager.KillSessions(c.caller, []string{args.SessionId}, c.caller.Addr.String())
}

func (c *callContext) killSessions(args *corona2013.ClusterManagerServiceKillSessionsArgs) error {
	return c.manager.KillSessions(c.caller, args.KillSessionsArgs_.SessionIds, args.KillSessionsArgs_.Who)
}

func (c *callContext) refreshNodes(*corona2013.ClusterManagerServiceRefreshNodesArgs) error {
	return c.manager.RefreshNodes(c.caller)
}

func (c *callContext) restartNodes(args *corona2013.ClusterManagerServiceRestartNodesArgs) error {
	c.beginResult(thriftcodec.Struct).WriteStruct(&corona2013.RestartNodesResponse{})
	return c.manager.RestartNodes(c.caller, args.RestartNodesArgs_.Force, int(args.RestartNodesArgs_.BatchSize))
}

// setSafeMode and persistState report failure as an exception, because Corona's admin command prints a false result
// without a cause and exits with status 0.

func (c *callContext) setSafeMode(args *corona2013.ClusterManagerServiceSetSafeModeArgs) error {
	c.beginResult(thriftcodec.Bool).WriteBool(true)
	return c.manager.SetSafeMode(c.caller, args.SafeMode)
}

func (c *callContext) persistState(*corona2013.ClusterManagerServicePersistStateArgs) error {
	c.beginResult(thriftcodec.Bool).WriteBool(true)
	return c.manager.PersistState(c.caller)
}
