package loader

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/conf"
	"corona/model"
)

// requireRoundTrip checks that the TOML conversion of source loads to the same Config as source.
func requireRoundTrip(t *testing.T, source Source) {
	t.Helper()
	text, _, err := source.ConvertToTOML()
	require.NoError(t, err)
	require.Equal(t, stripLoadMetadata(requireLoad(t, source)), stripLoadMetadata(requireLoad(t, newTOMLSource(t, text))))
}

func TestConvertReferencesHostAndRackFiles(t *testing.T) {
	source := Source{HadoopDir: fileContents{
		"mapred-site.xml": formatConfiguration(formatProperty("cm.hosts", "hosts") + formatProperty("cm.hosts.exclude", "absent") +
			formatProperty("net.topology.table.file.name", "racks") + formatProperty("cm.notifier.retry.max", "2")),
		"corona.xml": formatConfiguration(`<group name="g"><pool name="max"><maxM>0</maxM></pool></group>`),
		"hosts":      "a b", "racks": "a /r1",
	}.writeTempDir(t)}
	requireRoundTrip(t, source)
	text, warnings, _ := source.ConvertToTOML()
	require.Equal(t, `# Omitted settings have their default values.

[server]
proxy_job_tracker = "localhost:50036"

[hosts]
include_file = "DIR/hosts"
# exclude_file = "DIR/absent" # does not exist yet

[notifier]
retry_max = 2

[topology]
table_file = "DIR/racks"

[groups.g]

[pools."g.max"]
max.MAP = 0
`, strings.ReplaceAll(text, source.HadoopDir, "DIR"))
	require.Len(t, warnings, 1)
}

// nameGenerator includes setting keys, which are the pool names most likely to be parsed incorrectly.
var (
	nameGenerator     = rapid.SampledFrom([]string{"a", "default", "max", "min", "weight", "users", "MAP", "1", "x-y_"})
	typeGenerator     = rapid.SampledFrom([]string{model.TypeMap, model.TypeReduce, model.TypeContainer})
	textGenerator     = rapid.Map(rapid.String(), strings.TrimSpace)
	durationGenerator = rapid.Map(rapid.Int64Range(int64(time.Millisecond), int64(conf.MaxDuration)), func(n int64) time.Duration { return time.Duration(n) })
)

func newPathGenerator(minSegments int) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(nameGenerator, minSegments, 4), func(names []string) string { return strings.Join(names, ".") })
}

// drawMap returns nil for an empty map, as Load does.
func drawMap[V any](t *rapid.T, keys *rapid.Generator[string], value func(key string) V) (m map[string]V) {
	for _, key := range rapid.SliceOfN(keys, 0, 4).Draw(t, "keys") {
		setMapEntry(&m, key, value(key))
	}
	return m
}

func drawQuotas(t *rapid.T) map[string]conf.Quota {
	return drawMap(t, typeGenerator, func(resourceType string) conf.Quota {
		counts, resources := rapid.Int64Range(0, conf.MaxCount), rapid.Just(conf.CPUs)
		if rapid.Bool().Draw(t, "percent") {
			return conf.Quota{Percent: rapid.Float64Range(1e-9, 100).Draw(t, "percent")}
		} else if resourceType == model.TypeContainer {
			resources = rapid.SampledFrom([]string{conf.CPUs, conf.MemoryMB, "gpu", "example.com/fpga"})
		}
		return conf.Quota{Counts: rapid.MapOfN(resources, counts, 1, -1).Draw(t, "counts")}
	})
}

func drawPool(t *rapid.T) conf.Pool {
	p := conf.Pool{
		Priority: rapid.IntRange(-9, 9).Draw(t, "priority"), MaxSessions: rapid.IntRange(0, 9).Draw(t, "sessions"),
		Mode:      rapid.SampledFrom([]conf.Mode{"", conf.ModeFIFO, conf.ModeFair, conf.ModeDeadline}).Draw(t, "mode"),
		Weight:    rapid.OneOf(rapid.Just(0.0), rapid.Float64Range(conf.MinWeight, conf.MaxWeight)).Draw(t, "weight"),
		Protected: rapid.Bool().Draw(t, "protected"), ForbidNoPreempt: rapid.Bool().Draw(t, "forbid"),
		RequestMax: rapid.Bool().Draw(t, "request max"), Whitelist: textGenerator.Draw(t, "whitelist"),
		Min: drawQuotas(t), Max: drawQuotas(t), UserMax: drawQuotas(t),
	}
	p.Users = append(p.Users, rapid.SliceOf(nameGenerator).Draw(t, "users")...)
	for name, maximum := range p.Max {
		if p.Min[name].Exceeds(maximum) {
			p.Min[name] = maximum
		}
	}
	return p
}

func drawConfig(t *rapid.T) conf.Config {
	config := conf.Default()
	config.Server.TrustedNetworks = slices.Clone(config.Server.TrustedNetworks[:rapid.IntRange(1, 6).Draw(t, "networks")])
	config.Nodes.Expiry, config.Sessions.Expiry = durationGenerator.Draw(t, "node expiry"), durationGenerator.Draw(t, "session expiry")
	config.Nodes.ReservedDiskGB = rapid.Int64Range(0, 1<<30).Draw(t, "disk")
	config.Sessions.HistoryDir = textGenerator.Draw(t, "history")
	config.Topology.Table = drawMap(t, rapid.StringMatching(`[a-z][a-z0-9-]{0,8}(\.[a-z0-9]{1,4})?`), func(string) string { return textGenerator.Draw(t, "rack") })
	p := &config.Policy
	p.Slots[rapid.IntRange(0, 256).Draw(t, "cpus")] = map[string]int{model.TypeMap: rapid.IntRange(0, 99).Draw(t, "slots")}
	p.Preemption.ShareRatio = rapid.Float64Range(0, 1).Draw(t, "ratio")
	p.Locality = drawMap(t, typeGenerator, func(string) conf.LocalityWait { return conf.LocalityWait{Rack: durationGenerator.Draw(t, "wait")} })
	p.Pools = drawMap(t, newPathGenerator(1), func(string) conf.Pool { return drawPool(t) })
	p.Redirects = drawMap(t, newPathGenerator(2), func(string) string { return newPathGenerator(2).Draw(t, "destination") })
	for _, source := range rapid.SliceOfNDistinct(newPathGenerator(2), 0, 2, rapid.ID).Draw(t, "sources") {
		p.SizeRedirects = append(p.SizeRedirects, conf.SizeRedirect{Source: source, Destination: "g.big", MinInputSize: rapid.Int64Min(1).Draw(t, "size")})
	}
	return config
}

func TestConfigRoundTripsThroughTOMLAndJSON(t *testing.T) {
	path := filepath.Join(t.TempDir(), "corona.toml")
	rapid.Check(t, func(r *rapid.T) {
		expected := drawConfig(r)
		text := (&loader{Config: expected}).formatTOML()
		writeFile(t, path, text)
		actual, err := Source{File: path}.Load()
		require.NoError(r, err, text)
		require.Equal(r, expected, stripLoadMetadata(actual), text)
		var stored conf.Policy
		data, _ := json.Marshal(expected.Policy)
		require.NoError(r, json.Unmarshal(data, &stored))
		require.Equal(r, expected.Policy, stored)
	})
}

// fuzzSource checks that no input panics the loader, and that every accepted input round-trips through TOML.
func fuzzSource(f *testing.F, newSource func(*testing.T, string) Source, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file") || strings.Contains(text, "href") || strings.Contains(text, "hosts") {
			t.Skip("the input could reference an arbitrary local file")
		}
		source := newSource(t, text)
		if _, err := source.Load(); err == nil {
			requireRoundTrip(t, source)
		}
	})
}

func FuzzTOML(f *testing.F) {
	fuzzSource(f, func(t *testing.T, text string) Source { return newTOMLSource(t, text) },
		"[groups.g]\nweight = 2\n[pools.g.a]\nmax = {MAP = '25%', CONTAINER = {cpus = 1, memory = '1G'}}\nusers = ['a']",
		"server.address = ':0'\nserver.admin_networks = ['::1']\nnodes.expiry = '1m'\nslots.1.M = 2\nlocality.MAP.node_wait = '1s'",
		"redirects.a.b = 'c'\n[[size_redirects]]\nsource = 'a'\ndestination = 'b'\nmin_input_size = 1\n[topology.racks]\nr = ['h']")
}

func FuzzHadoopDirectory(f *testing.F) {
	fuzzSource(f, func(t *testing.T, text string) Source {
		name := "corona.xml"
		if strings.HasPrefix(text, "{") {
			name = materializedFile
		} else if strings.Contains(text, "<property") {
			name = "mapred-site.xml"
		}
		return Source{HadoopDir: fileContents{name: text}.writeTempDir(t)}
	},
		formatConfiguration(`<rackLocalityWaitM>5</rackLocalityWaitM><redirect source="a.b" destination="c.d"/><group name="g"><maxMAP>2</maxMAP>`+
			`<redirectJobWithLimit source="a" destination="b" inputSizeLimit="1"/><pool name="a"><weight>2</weight></pool></group>`),
		formatConfiguration(formatProperty("corona.sessions.log.dir", "${a}")+formatProperty("a", "b")+formatProperty("cm.cpu.to.resource.partitioning", `{"1":{"M":1}}`)),
		`{"corona": {"localityWaits": {"nodeLocalityWaitMAP": 1}, "redirect": [{"source": "a.b"}]}, "core_site": {"cm_notifier_retry_max": 1}}`)
}
