package conf

import (
	"math"
	"time"
)

// Setting binds a Value to its names. Parsing, conversion, validation and suggestions all use the same lists of settings.
type Setting struct {
	Key        string // TOML key
	CoronaName string // Corona's property or XML element name; may be empty
	Value      Value
}

// ListSettings returns the settings that have a fixed key, in the order in which TOML output lists them.
func (c *Config) ListSettings() []Setting {
	const ms = time.Millisecond
	return append([]Setting{
		{"server.address", "cm.server.address", newAddressValue(&c.Server.Address, false)},
		{"server.http_address", "cm.server.http.address", newAddressValue(&c.Server.HTTPAddress, false)},
		{"server.http_hosts", "", NewHostListValue(&c.Server.HTTPHosts)},
		{"server.trusted_networks", "", newNetworkListValue(&c.Server.TrustedNetworks)},
		{"server.admin_networks", "", newNetworkListValue(&c.Server.AdminNetworks)},
		{"server.proxy_job_tracker", "corona.proxy.job.tracker.thriftaddr", newAddressValue(&c.Server.ProxyJobTracker, true)},
		{"server.reload_period", "cm.config.reload.period.ms", newDurationValue(&c.Server.ReloadPeriod, ms)},

		{"nodes.expiry", "cm.node.expiryinterval", newDurationValue(&c.Nodes.Expiry, ms)},
		{"nodes.agent_expiry", "", newDurationValue(&c.Nodes.AgentExpiry, 0)},
		{"nodes.reserved_memory", "cm.node.reserved.memory.mb", newSizeValue(&c.Nodes.ReservedMemoryMB, "MiB")},
		{"nodes.reserved_disk", "cm.node.reserved.disk.gb", newSizeValue(&c.Nodes.ReservedDiskGB, "GiB")},
		{"nodes.restart_interval", "corona.node.restart.interval", newDurationValue(&c.Nodes.RestartInterval, 0)},

		{"blacklist.failed_connections", "cm.node.max.failed.connections.session", NewCountValue(&c.Nodes.FailedConnections.PerReport, 0)},
		{"blacklist.failed_connection_reports", "cm.node.max.failed.connections", NewCountValue(&c.Nodes.FailedConnections.Reports, 0)},
		{"blacklist.failed_tasks", "cm.node.max.failures.session", NewCountValue(&c.Nodes.FailedTasks.PerReport, 0)},
		{"blacklist.failed_task_reports", "cm.node.max.failures", NewCountValue(&c.Nodes.FailedTasks.Reports, 0)},

		{"hosts.include", "", NewHostListValue(&c.Policy.Hosts.Include)},
		{"hosts.exclude", "", NewHostListValue(&c.Policy.Hosts.Exclude)},

		{"sessions.expiry", "cm.session.expiryinterval", newDurationValue(&c.Sessions.Expiry, 0)},
		{"sessions.master_expiry", "", newDurationValue(&c.Sessions.MasterExpiry, ms)},
		{"sessions.grant_expiry", "", newDurationValue(&c.Sessions.GrantExpiry, ms)},
		{"sessions.retired", "cm.sessions.num.retired", NewCountValue(&c.Sessions.Retired, 0)},
		{"sessions.history_dir", "corona.sessions.log.dir", NewTextValue(&c.Sessions.HistoryDir)},
		{"sessions.sessions_per_dir", "corona.history.max.per.dir", NewCountValue(&c.Sessions.SessionsPerDir, 1)},

		{"notifier.timeout", "cm.server.sotimeout", newDurationValue(&c.Notifier.Timeout, ms)},
		{"notifier.retry_start", "cm.notifier.retry.interval.start", newDurationValue(&c.Notifier.RetryStart, ms)},
		{"notifier.retry_factor", "cm.notifier.retry.interval.factor", NewCountValue(&c.Notifier.RetryFactor, 1)},
		{"notifier.retry_max", "cm.notifier.retry.max", NewCountValue(&c.Notifier.RetryMax, 0)},

		{"topology.script", "", NewTextValue(&c.Topology.Script)},
		{"topology.script_args", "topology.script.number.args", NewCountValue(&c.Topology.ScriptArgs, 1)},
		{"topology.by_address", "", newBoolValue(&c.Topology.ByAddress)},
		{"topology.rack_prefix", "topology.node.rackid.header", NewTextValue(&c.Topology.RackPrefix)},

		{"scheduler.configured_pools_only", "cm.configured.pools.only", newBoolValue(&c.Policy.ConfiguredPoolsOnly)},
		{"scheduler.max_reservations", "", NewCountValue(&c.Policy.MaxReservations, 0)},
	}, c.Policy.ListSchedulerSettings()...)
}

// ListSchedulerSettings returns the settings that Corona stores as elements of corona.xml instead of properties.
func (p *Policy) ListSchedulerSettings() []Setting {
	return []Setting{
		{"scheduler.default_mode", "defaultSchedulingMode", newModeValue(&p.DefaultMode, sessionModes)},

		{"preemption.share_ratio", "shareStarvingRatio", newFloatValue(&p.Preemption.ShareRatio, 0, 1)},
		{"preemption.after_share", "starvingTimeForShare", newDurationValue(&p.Preemption.AfterShare, 0)},
		{"preemption.after_minimum", "starvingTimeForMinimum", newDurationValue(&p.Preemption.AfterMinimum, 0)},
		{"preemption.max_victim_age", "preemptedTaskMaxRunningTime", newDurationValue(&p.Preemption.MaxVictimAge, 0)},
		{"preemption.rounds", "preemptionRounds", NewCountValue(&p.Preemption.Rounds, 0)},
		{"preemption.minimum_interval", "minPreemptPeriod", newDurationValue(&p.Preemption.MinimumInterval, 0)},
	}
}

// ListSettings returns the settings of w. Corona appends the resource type to each CoronaName.
func (w *LocalityWait) ListSettings() []Setting {
	return []Setting{
		{"node_wait", "nodeLocalityWait", newDurationValue(&w.Node, 0)},
		{"rack_wait", "rackLocalityWait", newDurationValue(&w.Rack, 0)},
	}
}

// MinWeight and MaxWeight limit Pool.Weight, so that fair shares do not lose floating-point precision.
const (
	MinWeight = 1e-6
	MaxWeight = 1e6
)

// ListSettings returns the settings of p, excluding its quotas.
func (p *Pool) ListSettings() []Setting {
	return []Setting{
		{"weight", "weight", newFloatValue(&p.Weight, MinWeight, MaxWeight)},
		{"priority", "priority", NewCountValue(&p.Priority, math.MinInt32)},
		{"mode", "schedulingMode", newModeValue(&p.Mode, allModes)},
		{"max_sessions", "", NewCountValue(&p.MaxSessions, 1)},
		{"users", "", newNameListValue(&p.Users)},
		{"preemptable", "preemptable", newNegatedBoolValue(&p.Protected)},
		{"allow_no_preempt", "", newNegatedBoolValue(&p.ForbidNoPreempt)},
		{"request_max", "requestMax", newBoolValue(&p.RequestMax)},
		{"whitelist", "whitelist", NewTextValue(&p.Whitelist)},
	}
}

// QuotaKeys are the TOML keys of Pool.Min, Pool.Max and Pool.UserMax.
var QuotaKeys = []string{"min", "max", "user_max"}

// GetQuotas returns a pointer to the quota map for a key in QuotaKeys, and nil for any other key.
func (p *Pool) GetQuotas(key string) *map[string]Quota {
	switch key {
	case "min":
		return &p.Min
	case "max":
		return &p.Max
	case "user_max":
		return &p.UserMax
	}
	return nil
}

// ListSettings returns the settings of r. Each CoronaName is an XML attribute.
func (r *SizeRedirect) ListSettings() []Setting {
	return []Setting{
		{"source", "source", NewPoolNameValue(&r.Source)},
		{"destination", "destination", NewPoolNameValue(&r.Destination)},
		{"min_input_size", "inputSizeLimit", newIntegerValue(&r.MinInputSize, 1, math.MaxInt64)},
	}
}
