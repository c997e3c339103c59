package loader

import (
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"corona/conf"
	"corona/model"
)

func TestEmptySourceLoadsDefaults(t *testing.T) {
	require.Equal(t, conf.Default(), stripLoadMetadata(requireLoad(t, Source{})))
	require.Equal(t, conf.Default(), stripLoadMetadata(requireLoad(t, newTOMLSource(t, ""))))
}

func TestLoadTOML(t *testing.T) {
	dir := fileContents{"excludes": "Bad1 bad2 # disks\n", "racks": "n1 /r1\n", "corona.toml": `
[server]
address = ":0"
admin_networks = ["10.1.2.3/16", "::1"]
[nodes]
expiry = "1m 30s"
reserved_memory = "1.5GiB"
reserved_disk = "2TiB"
[notifier]
retry_start = "200ms"
retry_factor = 2
retry_max = 3
[hosts]
exclude = ["bad3", "BAD1"]
exclude_file = "excludes"
[topology]
table_file = "racks"
racks."/r2" = ["N2"]
[slots]
1 = {M = 2, SPARK = 1}
[locality]
SPARK = {node_wait = "1s", rack_wait = 0}
[redirects]
old = "g.a"
g.old = "new"
[[size_redirects]]
source = "g.a"
destination = "big"
min_input_size = 5
[groups.g]
mode = "priority"
max.MAP = "25%"
[pools.g.a]
weight = 0.5
priority = -1
min = {SPARK = 1, CONTAINER = {cpus = 8, memory = "16GiB", gpu = 1}}
max = {MAP = 0, REDUCE = "0%"}
user_max.CONTAINER = 4
max_sessions = 3
users = ["ada"]
preemptable = false
allow_no_preempt = false
request_max = true
whitelist = "a,b"
`}.writeTempDir(t)
	expected := conf.Default()
	expected.Server.Address = ":0"
	expected.Server.AdminNetworks = []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("::1/128")}
	expected.Nodes.Expiry, expected.Nodes.ReservedMemoryMB, expected.Nodes.ReservedDiskGB = 90*time.Second, 1536, 2048
	expected.Notifier = conf.Notifier{Timeout: time.Minute, RetryStart: 200 * time.Millisecond, RetryFactor: 2, RetryMax: 3}
	expected.Sessions.Expiry = 1800 * time.Millisecond
	expected.Topology.Table = map[string]string{"n1": "/r1", "n2": "/r2"}
	p := &expected.Policy
	p.Hosts.Exclude = []string{"bad1", "bad2", "bad3"}
	p.Slots = map[int]map[string]int{1: {model.TypeMap: 2, "SPARK": 1}}
	p.Locality = map[string]conf.LocalityWait{"SPARK": {Node: time.Second}}
	p.Redirects = map[string]string{"default.old": "g.a", "g.old": "default.new"}
	p.SizeRedirects = []conf.SizeRedirect{{Source: "g.a", Destination: "default.big", MinInputSize: 5}}
	p.Pools = map[string]conf.Pool{
		"g": {Mode: conf.ModePriority, Max: map[string]conf.Quota{model.TypeMap: {Percent: 25}}},
		"g.a": {
			Weight: 0.5, Priority: -1, MaxSessions: 3, Users: []string{"ada"},
			Protected: true, ForbidNoPreempt: true, RequestMax: true, Whitelist: "a,b",
			Min:     map[string]conf.Quota{"SPARK": newSlotQuota(1), model.TypeContainer: {Counts: map[string]int64{conf.CPUs: 8, conf.MemoryMB: 16384, "gpu": 1}}},
			Max:     map[string]conf.Quota{model.TypeMap: newSlotQuota(0), model.TypeReduce: newSlotQuota(0)},
			UserMax: map[string]conf.Quota{model.TypeContainer: newSlotQuota(4)},
		},
	}
	require.Equal(t, expected, stripLoadMetadata(requireLoad(t, Source{File: filepath.Join(dir, "corona.toml")})))
}

func TestPoolNames(t *testing.T) {
	for text, expected := range map[string]string{
		"[groups.g]":                             "g",
		"[pools.x]":                              "default.x",
		"[pools.x]\nmax.MAP = 1":                 "default.x",
		"[pools.g.x]":                            "g.x",
		`[pools."g.x"]`:                          "g.x",
		`[pools."g.x".y]`:                        "g.x.y",
		"[pools.g.a.b.c]":                        "g.a.b.c",
		"[pools.g.a]\nweight = 2\n[pools.g.a.x]": "g.a g.a.x",
		"[pools.g]\n[pools.g.x]":                 "g.x",
		"[pools.max]":                            "default.max",
		`[pools."g.max"]`:                        "g.max",
		"[pools.g.users]":                        "g.users",
		"[pools.x.max]\nMAP = 1":                 "default.x",
		"[pools]\nx = {weight = 2}":              "default.x",
	} {
		t.Run(text, func(t *testing.T) {
			require.Equal(t, strings.Fields(expected), slices.Sorted(maps.Keys(requireLoad(t, newTOMLSource(t, text)).Policy.Pools)))
		})
	}
}

func TestTOMLErrorsNameTheFileTheSettingAndTheFix(t *testing.T) {
	for _, testCase := range [][]string{
		{"[server]\nadress = 1", "server.adress", `did you mean "address"?`},
		{"[pool.x]", "pool", `did you mean "pools"?`},
		{`address = ":1"`, "under [server]"},
		{"cm.server.address = 1", "unknown key cm"},
		{"server = 1", "must be a table"},
		{"[server]\naddress = \"host\"", "server.address", "a host and a port"},
		{"[server]\naddress = \"h:70000\"", "server.address", "65535"},
		{"[server]\ntrusted_networks = \"10.0.0.0/8\"", "server.trusted_networks", "must be a list"},
		{"[server]\ntrusted_networks = [\"10/8\"]", "is not a network"},
		{"[nodes]\nexpiry = 600", "nodes.expiry", "ambiguous without a unit"},
		{"[nodes]\nexpiry = \"0s\"", "nodes.expiry", "at least 1ms"},
		{"[nodes]\nexpiry = 10m", "corona.toml:2"},
		{"[nodes]\nreserved_memory = 512", "nodes.reserved_memory", "512MiB"},
		{"[scheduler]\ndefault_mode = \"FIAR\"", `did you mean "FAIR"?`},
		{"[preemption]\nshare_ratio = 70", "preemption.share_ratio", "0 to 1"},
		{"[hosts]\nexclude = [\"a, b\"]", "hosts.exclude", "each host separately"},
		{"[topology]\nby_address = true\nscript = \"true\"", "one of script, by_address"},
		{"[topology.racks]\na = [\"h\"]\nb = [\"H\"]", "h is in both a and b"},
		{"[slots]\nMAP = 2", "number of CPUs"},
		{"[slots]\n1 = {map = 2}", `did you mean "MAP"?`},
		{"[slots]\n1 = {CONTAINER = 2}", "CONTAINER has no slots"},
		{"[slots]\n1 = {MAP = -1}", "row 1: MAP", "0 to"},
		{"[slots]\n1 = {MAP = 1, M = 2}", "two names"},
		{"[locality]\nnode_wait = \"1s\"", "for each type"},
		{"[locality.MPA]", `did you mean "MAP"?`},
		{"[redirects]\nx = \"a b\"", "redirects.x", "not a pool name"},
		{"[redirects]\nx = \"a\"\ndefault.x = \"b\"", "keep one"},
		{"[[size_redirects]]\nsource = \"a\"", "min_input_size"},
		{"[pools.x]\nwieght = 2", "pools.x.wieght", `did you mean "weight"?`},
		{"[pools.x]\nmx.MAP = 2", "pools.x.mx", `did you mean "max"?`},
		{"[groups.g]\nmx.MAP = 2", "groups.g.mx", `did you mean "max"?`},
		{"[pools.g.x]\nmni.MAP = 2", `did you mean "min"?`},
		{"[pools.x]\nmaxMAP = 2", "write max.MAP"},
		{"[pools.x]\nschedulingMode = \"FAIR\"", "write mode"},
		{"[pools.x]\nmax = 2", "pools.x.max", "max.MAP = 200"},
		{"[pools.x]\nmax.cpus = 2", "max.CONTAINER = {"},
		{"[pools.x]\nmax.map = 2", `did you mean "MAP"?`},
		{"[pools.x]\nmax.MAP = 0.25", `"25%"`},
		{"[pools.x]\nmax.MAP = \"101%\"", "0 to 100"},
		{"[pools.x]\nmax.MAP = -1", "out of range"},
		{"[pools.x]\nmax.MAP = {cpus = 1}", "only CONTAINER"},
		{"[pools.x]\nmax.CONTAINER = {}", "is empty"},
		{"[pools.x]\nmax.CONTAINER = {cpu = 1}", `did you mean "cpus"?`},
		{"[pools.x]\nmax.CONTAINER = {memroy = 1}", `did you mean "memory"?`},
		{"[pools.x]\nmin.MAP = 3\nmax.MAP = 2", "pool default.x", "minimum for MAP, 3, is above its maximum, 2"},
		{"[groups.g]\nmin.MAP = \"30%\"\nmax.MAP = \"20%\"", "group g", "above its maximum"},
		{"[pools.x]\nmin.MAP = \"30%\"\nmax.MAP = 0", "above its maximum"},
		{"[pools.x]\nmin.CONTAINER = {gpu = 2}\nmax.CONTAINER = {cpus = 9, gpu = 1}", "above its maximum"},
		{"[pools.x]\nmode = \"PRIORITY\"", "pool default.x", "use FIFO, FAIR or DEADLINE"},
		{"[pools.x]\nmax_sessions = 0", "pools.x.max_sessions"},
		{"[pools.x]\npreemptable = \"no\"", "neither true nor false"},
		{"[pools.x]\nusers = [\"a,b\"]", "not one name"},
		{"[pools.g]\nweight = 2\n[pools.g.x]", "[groups.g]", "[pools.default.g]"},
		{"[pools.g.max]\nweight = 2", `[pools."g.max"]`},
		{"[pools.g.max]", `[pools."g.max"]`},
		{"[pools.x]\n[pools.default.x]", "both mean default.x"},
		{"[groups.g.pools.x]", "[pools.g.NAME]"},
		{`[groups."g.x"]`, "[pools.g.x]"},
		{`[pools."my pool"]`, "not a pool name"},
		{"[[pools]]\nname = \"x\"", "must be a table"},
		{"<configuration/>", "--hadoop-conf"},
		{"a = " + strings.Repeat("[", 1<<20), "deeper than the limit"},
		{strings.Repeat("a.", 1<<20) + "a = 1", "deeper than the limit"},
		{"[" + strings.Repeat("a", 1<<20) + "]", "key longer than"},
		{strings.Repeat(" ", MaxFileSize+1), "larger than the limit"},
	} {
		t.Run(testCase[0][:min(len(testCase[0]), 50)], func(t *testing.T) {
			requireLoadError(t, newTOMLSource(t, testCase[0]), append(testCase[1:], "corona.toml")...)
		})
	}
}

func TestInvalidWeightErrorsNameThePool(t *testing.T) {
	for _, weight := range []string{"0", "-1", "nan", "inf", "1e-7", "1e7"} {
		requireLoadError(t, newTOMLSource(t, "[pools.g.x]\nweight = "+weight), "pools.g.x.weight", "0.000001 to 1000000")
		requireLoadError(t, newXMLSource(t, `<group name="g"><pool name="x"><weight>`+weight+`</weight></pool></group>`),
			"corona.xml:3", "<weight> of g.x", "0.000001 to 1000000")
	}
}

// buildEncodingVariants returns text with the encodings, line endings and padding that editors produce.
func buildEncodingVariants(t *testing.T, text string) map[string]string {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return map[string]string{
		"BOM": "\ufeff" + text, "UTF-16": utf16, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"),
		"padded": "\n" + strings.ReplaceAll(text, "\n", " \t\n  "), "no last newline": strings.TrimSpace(text),
	}
}

func TestLoadIsIndependentOfEncodingAndWhitespace(t *testing.T) {
	originalFiles := fileContents{
		"corona.toml":     "# é\n[pools.x]\nwhitelist = \" é \"\nmode = \" fair \"\n",
		"corona.xml":      formatConfiguration("<!-- é -->\n<pool name=\" y \">\n<weight>\n2<!-- -->.5\n</weight></pool>"),
		"mapred-site.xml": formatConfiguration(formatProperty("\ncm.hosts\n", "\nhosts\n") + formatProperty("cm.node.expiryinterval", "\n5\n")),
		"hosts":           "a\n# b\nc d\n",
	}
	loadFiles := func(f fileContents) conf.Config {
		dir := f.writeTempDir(t)
		return stripLoadMetadata(requireLoad(t, Source{HadoopDir: dir, File: filepath.Join(dir, "corona.toml")}))
	}
	expected := loadFiles(originalFiles)
	require.Equal(t, map[string]conf.Pool{"default.x": {Whitelist: "é", Mode: conf.ModeFair}, "default.y": {Weight: 2.5}}, expected.Policy.Pools)
	require.Equal(t, []string{"a", "c", "d"}, expected.Policy.Hosts.Include)
	for variant := range buildEncodingVariants(t, "") {
		t.Run(variant, func(t *testing.T) {
			variantFiles := fileContents{}
			for name, text := range originalFiles {
				variantFiles[name] = buildEncodingVariants(t, text)[variant]
			}
			require.Equal(t, expected, loadFiles(variantFiles))
		})
	}
}

func TestExampleFileMatchesDefaults(t *testing.T) {
	require.Equal(t, conf.Default(), stripLoadMetadata(requireLoad(t, Source{File: "../corona.example.toml"})))

	example, err := decodeText(ReadFile("../corona.example.toml"))
	require.NoError(t, err)
	uncommented := regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(example, "$1")
	defaults, _, _ := strings.Cut(uncommented, "# ---- Examples")
	require.Equal(t, conf.Default(), stripLoadMetadata(requireLoad(t, newTOMLSource(t, defaults))))
	config := requireLoad(t, newTOMLSource(t, uncommented))
	require.Equal(t, []string{"default.bulk", "default.nightly", "research", "research.training"}, slices.Sorted(maps.Keys(config.Policy.Pools)))
	require.Nil(t, config.Warnings)
}

func TestEverySettingIsDocumented(t *testing.T) {
	for _, path := range []string{"../corona.example.toml", "../../docs/configuration.md"} {
		text, err := decodeText(ReadFile(path))
		require.NoError(t, err)
		var names []string
		for _, setting := range append(new(conf.Config).ListSettings(), new(conf.Pool).ListSettings()...) {
			names = append(names, setting.Key[strings.Index(setting.Key, ".")+1:])
		}
		if strings.HasSuffix(path, ".md") {
			names = append(append(names, Source{}.newLoader().propertyIndex.names...), slices.Sorted(maps.Keys(ignoredKeys))...)
		}
		for _, name := range names {
			require.True(t, strings.Contains(text, name), "%s does not mention %s", path, name)
		}
	}
}
