package corona

import (
	"fmt"
	"strings"

	"corona/clustermanager"
	"corona/gen-go/corona2011"
	"corona/gen-go/corona2013"
	"corona/internal/thriftcodec"
	"corona/model"
	"corona/sessions"
)

func fromPoolInfo(pool *corona2013.PoolInfoStrings) string {
	switch {
	case pool == nil || pool.PoolName == "":
		return ""
	case pool.PoolGroupName == "":
		return pool.PoolName
	}
	return pool.PoolGroupName + "." + pool.PoolName
}

func toPoolInfo(path string) *corona2013.PoolInfoStrings {
	group, pool, _ := strings.Cut(path, ".")
	return &corona2013.PoolInfoStrings{PoolGroupName: group, PoolName: pool}
}

func toSessionPriority(priority model.Priority) *corona2013.SessionPriority {
	return new(corona2013.SessionPriority(priority) + corona2013.SessionPriority_NORMAL)
}

func upgradeSessionInfo(legacy *corona2011.SessionInfo) *corona2013.SessionInfo {
	return &corona2013.SessionInfo{
		Address:         (*corona2013.InetAddress)(legacy.Address),
		Name:            legacy.Name,
		UserId:          legacy.UserId,
		GroupIds:        legacy.GroupIds,
		PoolInfoStrings: &corona2013.PoolInfoStrings{PoolName: legacy.GetPoolId()},
		Priority:        (*corona2013.SessionPriority)(legacy.Priority),
		NoPreempt:       legacy.NoPreempt,
		URL:             legacy.URL,
		Deadline:        legacy.Deadline,
	}
}

func fromSessionInfo(idl *corona2013.SessionInfo) (sessions.Info, error) {
	info := sessions.Info{
		Name:      idl.Name,
		User:      idl.UserId,
		Groups:    idl.GroupIds,
		Pool:      fromPoolInfo(idl.PoolInfoStrings),
		NoPreempt: idl.GetNoPreempt(),
		URL:       idl.GetURL(),
		Deadline:  idl.GetDeadline(),
		Host:      idl.Address.Host,
		Port:      idl.Address.Port,
	}
	if priority := idl.Priority; priority != nil {
		if *priority < corona2013.SessionPriority_VERY_LOW || *priority > corona2013.SessionPriority_VERY_HIGH {
			return info, fmt.Errorf("%d is not a SessionPriority", *priority)
		}
		info.Priority = model.Priority(*priority - corona2013.SessionPriority_NORMAL)
	}
	return info, nil
}

func toSessionInfo(info *sessions.Info) *corona2013.SessionInfo {
	return &corona2013.SessionInfo{
		Address:         &corona2013.InetAddress{Host: info.Host, Port: info.Port},
		Name:            info.Name,
		UserId:          info.User,
		GroupIds:        info.Groups,
		PoolInfoStrings: toPoolInfo(info.Pool),
		Priority:        toSessionPriority(info.Priority),
		NoPreempt:       &info.NoPreempt,
		URL:             omitIfZero(info.URL),
		Deadline:        omitIfZero(info.Deadline),
	}
}

func toRunningSession(session *clustermanager.RunningSession) *corona2013.RunningSession {
	// Corona's CLI fails if the map lacks a resource type.
	running := make(map[corona2013.ResourceType]int32, len(thriftcodec.ResourceTypes))
	for kind, name := range thriftcodec.ResourceTypes {
		running[corona2013.ResourceType(kind)] = session.GrantCounts[name]
	}
	return &corona2013.RunningSession{
		Handle:           session.Handle,
		Name:             session.Info.Name,
		UserId:           session.Info.User,
		PoolInfo:         toPoolInfo(session.Info.Pool),
		Priority:         toSessionPriority(session.Info.Priority),
		Deadline:         &session.Info.Deadline,
		RunningResources: running,
	}
}

func fromResourceUsages(idl map[corona2013.ResourceType][]int64) (map[string][]int64, error) {
	if len(idl) == 0 {
		return nil, nil
	}
	usage := make(map[string][]int64, len(thriftcodec.ResourceTypes))
	for kind, samples := range idl {
		name, err := thriftcodec.GetTypeName(int32(kind))
		if err != nil {
			return nil, err
		}
		usage[name] = samples
	}
	return usage, nil
}

// omitIfZero returns the value of an optional field: nil for the zero value, and otherwise a pointer to value.
func omitIfZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
