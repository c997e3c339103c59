package loader

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/conf"
	"corona/model"
)

func newSiteSource(t *testing.T, properties string) Source {
	return Source{HadoopDir: fileContents{"mapred-site.xml": formatConfiguration(properties)}.writeTempDir(t)}
}

func newDefinesSource(pairs ...string) Source { return Source{Defines: pairs} }

func TestDefinesSetCoronaProperties(t *testing.T) {
	actual := requireLoad(t, newDefinesSource(
		"cm.server.address=cm1:0", "cm.server.http.address=[::1]:80", "cm.server.sotimeout=7",
		"corona.proxy.job.tracker.thriftaddr=pjt:1", "cm.config.reload.period.ms=5000",
		"cm.node.expiryinterval=9223372036854775807", "cm.node.reserved.memory.mb=0x10", "cm.node.reserved.disk.gb=010",
		"corona.node.restart.interval=8", "cm.node.max.failed.connections.session=2", "cm.node.max.failed.connections=3",
		"cm.node.max.failures.session=4", "cm.node.max.failures=6", "cm.session.expiryinterval=0",
		"cm.sessions.num.retired=9", "corona.sessions.log.dir=hdfs://nn/a=b", "corona.history.max.per.dir=11",
		"cm.notifier.retry.interval.start=100", "cm.notifier.retry.interval.factor=2", "cm.notifier.retry.max=4",
		"topology.node.switch.mapping.impl=org.apache.hadoop.net.IPv4AddressTruncationMapping",
		"topology.node.rackid.header=/dc/", "topology.script.number.args=12", "cm.configured.pools.only=TRUE",
		`cm.cpu.to.resource.partitioning={"1":{"M":2,"R":1},"128":{"M":100}}`, "server.admin_networks=10.0.0.0/8, ::1",
	))
	const ms = time.Millisecond
	expected := conf.Default()
	expected.Server.Address, expected.Server.HTTPAddress, expected.Server.ProxyJobTracker = "cm1:0", "[::1]:80", "pjt:1"
	expected.Server.ReloadPeriod, expected.Server.AdminNetworks = 5*time.Second, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::1/128")}
	expected.Nodes = conf.Nodes{
		Expiry: conf.MaxDuration, AgentExpiry: expected.Nodes.AgentExpiry, ReservedMemoryMB: 16, ReservedDiskGB: 10, RestartInterval: 8 * ms,
		FailedConnections: conf.FaultLimit{PerReport: 2, Reports: 3}, FailedTasks: conf.FaultLimit{PerReport: 4, Reports: 6},
	}
	expected.Sessions = conf.Sessions{MasterExpiry: 5 * time.Minute, GrantExpiry: 2 * time.Minute, Expiry: 2700 * ms, Retired: 9, HistoryDir: "hdfs://nn/a=b", SessionsPerDir: 11}
	expected.Notifier = conf.Notifier{Timeout: 7 * ms, RetryStart: 100 * ms, RetryFactor: 2, RetryMax: 4}
	expected.Topology = conf.Topology{ScriptArgs: 12, ByAddress: true, RackPrefix: "/dc/"}
	expected.Policy.ConfiguredPoolsOnly = true
	expected.Policy.Slots = map[int]map[string]int{1: {model.TypeMap: 2, model.TypeReduce: 1}, 128: {model.TypeMap: 100}}
	require.Equal(t, expected, stripLoadMetadata(actual))
	require.Nil(t, actual.Warnings)
	require.Equal(t, conf.MaxDuration, requireLoad(t, newDefinesSource("cm.notifier.retry.max=1000")).Sessions.Expiry)
}

func TestInvalidPropertiesAreReported(t *testing.T) {
	requireLoadError(t, newDefinesSource("cm.server.adress=:1"), `did you mean "cm.server.address"?`)
	requireLoadError(t, newDefinesSource("cm.server.address"), "key=value")
	requireLoadError(t, newDefinesSource("cm.node.expiryinterval=-5"), "-D: cm.node.expiryinterval", "at least 1ms")
	requireLoadError(t, newDefinesSource("cm.cpu.to.resource.partitioning={1:2}"), "cm.cpu.to.resource.partitioning", "write JSON")
	requireLoadError(t, newDefinesSource(`cm.cpu.to.resource.partitioning={"1":{"MAP":1.5}}`), "row 1: MAP", "not an integer")
	requireLoadError(t, newDefinesSource("cm.cpu.to.resource.partitioning={}"), "no row names a type")
	requireLoadError(t, newDefinesSource("cm.pools.config.file=/no/such.xml"), "cm.pools.config.file names /no/such.xml")
	requireLoadError(t, newDefinesSource("topology.node.switch.mapping.impl=com.example.Racks"), "com.example.Racks cannot be run")
	requireLoadError(t, newSiteSource(t, formatProperty("cm.notifier.retry.max", "many")), "mapred-site.xml:3: cm.notifier.retry.max", "not an integer")
	requireLoadError(t, newSiteSource(t, "<property><name>cm.hosts</name><vaule>x</vaule></property>"), `did you mean "value"?`)
	requireLoadError(t, Source{HadoopDir: t.TempDir()}, "has none of core-site.xml")
	requireLoadError(t, Source{HadoopDir: "/no/such"}, "--hadoop-conf")

	config := requireLoad(t, newSiteSource(t, formatProperty("cm.state", "s")+formatProperty("cm.node.expiry", "1")+formatProperty("mapred.job.tracker", "corona")))
	requireWarnings(t, config, "cm.state is ignored", "unknown key cm.node.expiry is ignored")
	require.Len(t, config.Warnings, 2)
	requireWarnings(t, requireLoad(t, newDefinesSource("mapred.job.tracker=corona")), "unknown key mapred.job.tracker")
}

func TestSiteFilesOverrideInOrderUnlessFinal(t *testing.T) {
	source := Source{HadoopDir: fileContents{
		"core-site.xml": formatConfiguration(formatProperty("cm.sessions.num.retired", "1") + formatProperty("cm.node.max.failures", "1") +
			"<property><name>cm.notifier.retry.max</name><value>1</value><final>true</final></property>" +
			"<property><name>corona.history.max.per.dir</name><final>true</final></property>"),
		"mapred-site.xml": formatConfiguration(formatProperty("cm.sessions.num.retired", "2") + formatProperty("cm.node.max.failures", "") +
			formatProperty("cm.notifier.retry.max", "2") + formatProperty("corona.history.max.per.dir", "2")),
	}.writeTempDir(t)}
	config := requireLoad(t, source)
	require.Equal(t, []int{2, 1, 1, 1000}, []int{config.Sessions.Retired, config.Nodes.FailedTasks.Reports, config.Notifier.RetryMax, config.Sessions.SessionsPerDir})
	require.Equal(t, "localhost:50036", config.Server.ProxyJobTracker)
	requireWarnings(t, config, "cm.notifier.retry.max is ignored, because it is final in", "core-site.xml:5")

	source.Defines = []string{"cm.notifier.retry.max=3", "corona.proxy.job.tracker.thriftaddr="}
	config = requireLoad(t, source)
	require.Equal(t, 3, config.Notifier.RetryMax)
	require.Equal(t, "", config.Server.ProxyJobTracker)
}

func TestTOMLOverridesHadoopAndDefinesOverrideBoth(t *testing.T) {
	dir := fileContents{
		"mapred-site.xml": formatConfiguration(formatProperty("cm.sessions.num.retired", "1") + formatProperty("cm.notifier.retry.max", "1") +
			formatProperty("cm.node.max.failures", "1") + formatProperty("topology.script.file.name", "true")),
		"corona.xml":  formatConfiguration(`<pool name="a"><weight>2</weight></pool><pool name="b"><weight>2</weight></pool>`),
		"corona.toml": "sessions.retired = 2\nnotifier.retry_max = 2\ntopology.by_address = true\npools.b.priority = 1",
	}.writeTempDir(t)
	config := requireLoad(t, Source{HadoopDir: dir, File: filepath.Join(dir, "corona.toml"), Defines: []string{"cm.notifier.retry.max=3"}})
	require.Equal(t, []int{1, 2, 3}, []int{config.Nodes.FailedTasks.Reports, config.Sessions.Retired, config.Notifier.RetryMax})
	require.Equal(t, conf.Topology{ByAddress: true, ScriptArgs: 100, RackPrefix: "/"}, config.Topology)
	require.Equal(t, map[string]conf.Pool{"default.a": {Weight: 2}, "default.b": {Priority: 1}}, config.Policy.Pools)
}

func TestPropertyVariablesAreExpanded(t *testing.T) {
	t.Setenv("CORONA_TEST_ROOT", "/srv")
	t.Setenv("HADOOP_HOME", "/opt/hadoop")
	t.Setenv("HADOOP_LOG_DIR", "")
	newSource := func(value string, defines ...string) Source {
		source := newSiteSource(t, formatProperty("corona.sessions.log.dir", value)+formatProperty("a", "${b}/a")+formatProperty("b", "/b")+formatProperty("loop", "x${loop}"))
		source.Defines = defines
		return source
	}
	require.Equal(t, "/b/a/b", requireLoad(t, newSource("${a}${b}")).Sessions.HistoryDir)
	require.Equal(t, "/srv/h", requireLoad(t, newSource("${env.CORONA_TEST_ROOT}/h")).Sessions.HistoryDir)
	require.Equal(t, "/opt/hadoop/logs", requireLoad(t, newSource("${hadoop.log.dir}")).Sessions.HistoryDir)
	require.Equal(t, "/tmp/hadoop-ada", requireLoad(t, newSource("${hadoop.tmp.dir}", "user.name=ada")).Sessions.HistoryDir)
	config := requireLoad(t, newSource("${a}", "b=/c"))
	require.Equal(t, "/c/a", config.Sessions.HistoryDir)
	require.Nil(t, config.Warnings)
	config = requireLoad(t, newSource("${b}${unset}${b}"))
	require.Equal(t, "/b${unset}${b}", config.Sessions.HistoryDir)
	requireWarnings(t, config, "${unset} is not set")
	requireLoadError(t, newSource("${loop}"), "corona.sessions.log.dir", "refer to itself")
	requireLoadError(t, newSiteSource(t, formatProperty("cm.server.address", "${master}:8888")), "${master}")
}

func TestXIncludesAreResolved(t *testing.T) {
	formatInclude := func(href, content string) string {
		return `<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="` + href + `">` + content + "</xi:include>"
	}
	config := requireLoad(t, Source{HadoopDir: fileContents{
		"mapred-site.xml": formatConfiguration(formatProperty("cm.sessions.num.retired", "1") + formatInclude("more/a.xml", "") +
			formatInclude("absent.xml", "<xi:fallback>"+formatProperty("cm.node.max.failures", "4")+"</xi:fallback>")),
		"more/a.xml": formatConfiguration(formatProperty("cm.sessions.num.retired", "2") + formatInclude("b.xml", "")),
		"more/b.xml": formatProperty("cm.notifier.retry.max", "3"),
	}.writeTempDir(t)})
	require.Equal(t, []int{2, 3, 4}, []int{config.Sessions.Retired, config.Notifier.RetryMax, config.Nodes.FailedTasks.Reports})
	requireLoadError(t, newSiteSource(t, formatInclude("absent.xml", "")), "mapred-site.xml:3", "absent.xml")
	requireLoadError(t, newSiteSource(t, formatInclude("mapred-site.xml", "")), "include itself")
	requireLoadError(t, newSiteSource(t, formatInclude("http://example.invalid/a.xml", "")), "local file")
}

func TestLoad2013PoolFiles(t *testing.T) {
	config := requireLoad(t, Source{HadoopDir: fileContents{
		"mapred-site.xml": formatConfiguration(formatProperty("cm.pools.config.file", "pools.xml")),
		"corona.xml": formatConfiguration(`
			<defaultSchedulingMode>DEADLINE</defaultSchedulingMode>
			<nodeLocalityWaitMAP>1</nodeLocalityWaitMAP> <rackLocalityWaitMAP>2</rackLocalityWaitMAP>
			<shareStarvingRatio>0.9</shareStarvingRatio> <starvingTimeForShare>3</starvingTimeForShare>
			<starvingTimeForMinimum>4</starvingTimeForMinimum> <preemptedTaskMaxRunningTime>5</preemptedTaskMaxRunningTime>
			<preemptionRounds>1</preemptionRounds> <preemptionRounds>6</preemptionRounds> <minPreemptPeriod>7</minPreemptPeriod>
			<redirect source="old.x" destination="g.a"/>`),
		"pools.xml": formatConfiguration(`
			<group name="g"> <minMAP>1</minMAP> <maxREDUCE>0</maxREDUCE> <weight>3.0</weight>
				<redirectJobWithLimit source="a" destination="c" inputSizeLimit="1"/>
				<redirectJobWithLimit source="a" destination="b" inputSizeLimit="100"/>
				<pool name="a"> <maxJOBTRACKER>2</maxJOBTRACKER> <schedulingMode>FAIR</schedulingMode> <priority>2</priority>
					<preemptable>False</preemptable> <requestMax>true</requestMax> <whitelist>x &amp; y</whitelist> </pool>
				<pool name="b"/>
			</group>`),
	}.writeTempDir(t)})
	const ms = time.Millisecond
	expected := conf.Default().Policy
	expected.DefaultMode, expected.Locality = conf.ModeDeadline, map[string]conf.LocalityWait{model.TypeMap: {Node: ms, Rack: 2 * ms}}
	expected.Preemption = conf.Preemption{ShareRatio: 0.9, AfterShare: 3 * ms, AfterMinimum: 4 * ms, MaxVictimAge: 5 * ms, Rounds: 6, MinimumInterval: 7 * ms}
	expected.Redirects, expected.SizeRedirects = map[string]string{"old.x": "g.a"}, []conf.SizeRedirect{{Source: "g.a", Destination: "g.b", MinInputSize: 100}}
	expected.Pools = map[string]conf.Pool{
		"g":   {Weight: 3, Min: map[string]conf.Quota{model.TypeMap: newSlotQuota(1)}, Max: map[string]conf.Quota{model.TypeReduce: newSlotQuota(0)}},
		"g.a": {Max: map[string]conf.Quota{model.TypeJobTracker: newSlotQuota(2)}, Mode: conf.ModeFair, Priority: 2, Protected: true, RequestMax: true, Whitelist: "x & y"},
		"g.b": {},
	}
	require.Equal(t, expected, config.Policy)
	require.Nil(t, config.Warnings)
}

func TestLoad2011CombinedPoolFile(t *testing.T) {
	path := filepath.Join(fileContents{"p.xml": formatConfiguration(`<rackLocalityWaitM>5</rackLocalityWaitM>
		<pool name="Ads"><minM>1</minM><maxR>2</maxR><maxX>3</maxX></pool>`)}.writeTempDir(t), "p.xml")
	config := requireLoad(t, newDefinesSource("cm.config.file="+path, "cm.pools.config.file="+path, `cm.cpu.to.resource.partitioning={"1":{"M":1,"R":1,"X":1}}`))
	require.Equal(t, map[string]conf.LocalityWait{model.TypeMap: {Rack: 5 * time.Millisecond}}, config.Policy.Locality)
	require.Equal(t, map[string]conf.Pool{"default.Ads": {
		Min: map[string]conf.Quota{model.TypeMap: newSlotQuota(1)}, Max: map[string]conf.Quota{model.TypeReduce: newSlotQuota(2), "X": newSlotQuota(3)},
	}}, config.Policy.Pools)
	require.Nil(t, config.Warnings)
}

func TestXMLErrors(t *testing.T) {
	for _, testCase := range [][]string{
		{`<pool name="a"><minMap>1</minMap></pool>`, `did you mean "minMAP"?`},
		{`<pool name="a"><preemptible>false</preemptible></pool>`, `did you mean "preemptable"?`},
		{`<gruop name="a"/>`, `did you mean "group"?`},
		{`<starvingTimeForMinimun>1</starvingTimeForMinimun>`, `did you mean "starvingTimeForMinimum"?`},
		{`<pool name="a"><maxMAP>1,000</maxMAP></pool>`, "<maxMAP> of default.a", "write an integer"},
		{`<pool name="a"><minMAP>3</minMAP><maxMAP>2</maxMAP></pool>`, "default.a", "above its maximum"},
		{`<pool name="a"><schedulingMode>PRIORITY</schedulingMode></pool>`, "use FIFO, FAIR or DEADLINE"},
		{`<starvingTimeForShare>soon</starvingTimeForShare>`, "is not a duration"},
		{`<pool/>`, "needs a name"},
		{`<group name="g"><redirectJobWithLimit source="a" destination="b"/></group>`, "inputSizeLimit"},
		{`<pool name="a"></group>`, "not well-formed"},
		{`</configuration><configuration>`, "after the end"},
		{strings.Repeat("<owner/>", 20_000), "the right file?"},
		{strings.Repeat("<a>", 1000), "deeper than the limit"},
	} {
		t.Run(testCase[0][:min(len(testCase[0]), 50)], func(t *testing.T) {
			requireLoadError(t, newXMLSource(t, testCase[0]), append(testCase[1:], "corona.xml:3")...)
		})
	}
	requireLoadError(t, Source{HadoopDir: fileContents{"corona.xml": ""}.writeTempDir(t)}, "holds no XML element")
	requireLoadError(t, Source{HadoopDir: fileContents{"corona.xml": "<allocations/>"}.writeTempDir(t)}, "must be <configuration>")
}

func TestElementsThatCoronaIgnoresProduceWarnings(t *testing.T) {
	config := requireLoad(t, newXMLSource(t, `<grantsPerIteration>5</grantsPerIteration> <owner>ops</owner>
		<shareStarvingRatio>7</shareStarvingRatio> <starvingTimeForShare>-1</starvingTimeForShare>
		<redirect source="nodot" destination="g.a"/> <pool name="ada.l"/>
		<group name="g"><redirectJobWithLimit source="a" destination="b" inputSizeLimit="0"/></group>
		<pool name="a"><preemptable>yes</preemptable></pool> <pool name="a"><weight>2</weight></pool>`))
	requireWarnings(t, config, "<grantsPerIteration> is ignored", "<owner>: unknown element", "<shareStarvingRatio> is ignored",
		"<starvingTimeForShare> is ignored", "group.pool", "no session can use it", "inputSizeLimit", "counts as false", "listed again")
	expected := conf.Default().Policy
	expected.Pools = map[string]conf.Pool{"g": {}, "default.a": {Protected: true, Weight: 2}}
	require.Equal(t, expected, config.Policy)
}

func TestElementsInWrongFileProduceWarnings(t *testing.T) {
	config := requireLoad(t, Source{HadoopDir: fileContents{
		"mapred-site.xml": formatConfiguration(formatProperty("cm.pools.config.file", "pools.xml")),
		"corona.xml":      formatConfiguration(`<pool name="a"/>`),
		"pools.xml":       formatConfiguration(`<preemptionRounds>1</preemptionRounds>`),
	}.writeTempDir(t)})
	require.Equal(t, conf.Default().Policy, config.Policy)
	requireWarnings(t, config, `<pool name="a"> is ignored`, "<preemptionRounds> is ignored")
}

func TestDeclaredEncoding(t *testing.T) {
	config := requireLoad(t, Source{HadoopDir: fileContents{"corona.xml": `<?xml version="1.0" encoding="ISO-8859-1"?>` +
		"<configuration><pool name='a'><whitelist>\xe9</whitelist></pool></configuration>"}.writeTempDir(t)})
	require.Equal(t, "é", config.Policy.Pools["default.a"].Whitelist)
}

func TestMaterializedJSONReplacesXMLFiles(t *testing.T) {
	f := fileContents{
		"core-site.xml":   formatConfiguration(formatProperty("cm.notifier.retry.max", "1")),
		"mapred-site.xml": formatConfiguration(formatProperty("cm.node.max.failures", "1")),
		"corona.xml":      formatConfiguration(`<preemptionRounds>1</preemptionRounds><pool name="a"/>`),
		materializedFile: `{"mapred_site": {"more": {"cm_sessions_num_retired": 1000000}, "cm_hosts": null},
			"corona": {"defaultSchedulingMode": "FAIR", "localityWaits": {"nodeLocalityWaitMAP": "1000"},
				"redirect": [{"source": "a.b", "destination": "c.d"}]}}`,
	}
	config := requireLoad(t, Source{HadoopDir: f.writeTempDir(t)})
	require.Equal(t, []int{1, 40, 1000000}, []int{config.Notifier.RetryMax, config.Nodes.FailedTasks.Reports, config.Sessions.Retired})
	expected := conf.Default().Policy
	expected.DefaultMode, expected.Locality = conf.ModeFair, map[string]conf.LocalityWait{model.TypeMap: {Node: time.Second}}
	expected.Redirects, expected.Pools = map[string]string{"a.b": "c.d"}, map[string]conf.Pool{"default.a": {}}
	require.Equal(t, expected, config.Policy)

	expected.Pools = nil
	require.Equal(t, expected, requireLoad(t, Source{HadoopDir: fileContents{materializedFile: f[materializedFile]}.writeTempDir(t)}).Policy)

	f[materializedFile] = `{"hdfs_site": {}}`
	require.Equal(t, 1, requireLoad(t, Source{HadoopDir: f.writeTempDir(t)}).Policy.Preemption.Rounds)
	f[materializedFile] = `{"corona": `
	requireLoadError(t, Source{HadoopDir: f.writeTempDir(t)}, materializedFile, "not a JSON object")
}

func TestHostsFiles(t *testing.T) {
	source := newSiteSource(t, formatProperty("cm.hosts", "hosts")+formatProperty("cm.hosts.exclude", "excludes"))
	writeFile(t, filepath.Join(source.HadoopDir, "hosts"), "B a\t10.0.0.1 # c\n#d\ra\n")
	config := requireLoad(t, source)
	require.Equal(t, conf.HostLists{Include: []string{"10.0.0.1", "a", "b"}}, config.Policy.Hosts)
	requireWarnings(t, config, "excludes does not exist")

	writeFile(t, filepath.Join(source.HadoopDir, "excludes"), "a")
	writeFile(t, filepath.Join(source.HadoopDir, "corona.xml"), "<broken")
	hosts, err := source.LoadHosts()
	require.NoError(t, err)
	require.Equal(t, conf.HostLists{Include: []string{"10.0.0.1", "a", "b"}, Exclude: []string{"a"}}, hosts)

	writeFile(t, filepath.Join(source.HadoopDir, "excludes"), "a\nb,c")
	_, err = source.LoadHosts()
	require.Error(t, err)
	requireSubstrings(t, err.Error(), "excludes:2", `"b,c"`)
	requireLoadError(t, newTOMLSource(t, `hosts.include_file = "absent"`), "the hosts file", "absent")
}

func TestDefinesSetHostAndRackFiles(t *testing.T) {
	dir := fileContents{"in": "a b", "out": "b", "racks": "a /r1", "empty": ""}.writeTempDir(t)
	config := requireLoad(t, newDefinesSource("hosts.include_file="+dir+"/in", "hosts.exclude_file="+dir+"/out", "topology.table_file="+dir+"/racks"))
	require.Equal(t, conf.HostLists{Include: []string{"a", "b"}, Exclude: []string{"b"}}, config.Policy.Hosts)
	require.Equal(t, map[string]string{"a": "/r1"}, config.Topology.Table)
	requireLoadError(t, newDefinesSource("hosts.include_file="+dir+"/missing"), "the hosts file")
	requireWarnings(t, requireLoad(t, newDefinesSource("hosts.include_file="+dir+"/empty", "topology.table_file="+dir+"/empty")), "every host may join", "table of racks")
}

func TestDurationsAreClampedToMaxDuration(t *testing.T) {
	for _, text := range []string{"900000h", "2147483647h", "99999999999999999999ms", "1h99999999999999.5s"} {
		require.Equal(t, conf.MaxDuration, requireLoad(t, newDefinesSource("nodes.expiry="+text)).Nodes.Expiry)
	}
}

func TestRackMappingProperties(t *testing.T) {
	source := newSiteSource(t, formatProperty("topology.script.file.name", "racks.sh"))
	requireWarnings(t, requireLoad(t, source), "topology script cannot be run")
	writeFile(t, filepath.Join(source.HadoopDir, "racks.sh"), "#!/bin/sh\n")
	config := requireLoad(t, source)
	require.Equal(t, filepath.Join(source.HadoopDir, "racks.sh"), config.Topology.Script)
	require.Nil(t, config.Warnings)

	source.Defines = []string{"net.topology.node.switch.mapping.impl=org.apache.hadoop.net.TableMapping"}
	requireLoadError(t, source, "net.topology.table.file.name")
	source.Defines = append(source.Defines, "net.topology.table.file.name=racks")
	writeFile(t, filepath.Join(source.HadoopDir, "racks"), "# host rack\nN1 /r1\n10.0.0.2\t/r2\n")
	require.Equal(t, conf.Topology{ScriptArgs: 100, RackPrefix: "/", Table: map[string]string{"n1": "/r1", "10.0.0.2": "/r2"}}, requireLoad(t, source).Topology)
	writeFile(t, filepath.Join(source.HadoopDir, "racks"), "n1 /r1\nn2\n")
	requireLoadError(t, source, "racks:2", "a host and its rack")
}

func TestWithPathDetectsSourceType(t *testing.T) {
	dir := fileContents{"mapred-site.xml": "", "pools.xml": ""}.writeTempDir(t)
	pools := filepath.Join(dir, "pools.xml")
	require.Equal(t, Source{HadoopDir: dir}, Source{}.WithPath(dir))
	require.Equal(t, Source{HadoopDir: dir}, Source{}.WithPath(filepath.Join(dir, "mapred-site.xml")))
	require.Equal(t, newDefinesSource("cm.config.file="+pools, "cm.pools.config.file="+pools), Source{}.WithPath(pools))
	require.Equal(t, Source{File: "new.toml"}, Source{}.WithPath("new.toml"))
}
