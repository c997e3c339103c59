package conf

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/model"
)

func TestParseMemoryMB(t *testing.T) {
	for text, expected := range map[string]int64{
		"0": 0, "512MiB": 512, "512m": 512, "2GiB": 2048, "2G": 2048, "2Gi": 2048, " 1.5 GB ": 1536, ".5g": 512, "1TiB": 1 << 20, "1KiB": 1,
	} {
		actual, err := ParseMemoryMB(text)
		require.NoError(t, err, text)
		require.Equal(t, expected, actual, text)
	}
	for _, text := range []string{"", "512", "-1GiB", "1,5GiB", "GiB", "1e3MiB", "NaNGiB", "2GiBs", "9999999PiB"} {
		_, err := ParseMemoryMB(text)
		require.Error(t, err, text)
	}
	rapid.Check(t, func(t *rapid.T) {
		mb := rapid.Int64Range(0, MaxCount).Draw(t, "mb")
		actual, err := ParseMemoryMB(FormatMemoryMB(mb))
		require.NoError(t, err)
		require.Equal(t, mb, actual)
	})
}

func TestFormatSuggestion(t *testing.T) {
	knownNames := []string{"weight", "min", "max"}
	require.Equal(t, `; did you mean "weight"?`, FormatSuggestion("wieght", knownNames))
	require.Equal(t, `; did you mean "max"?`, FormatSuggestion("MAX", knownNames))
	require.Equal(t, `; the nearest is "max", of weight, min, max`, FormatSuggestion("maximum", knownNames))
	require.Equal(t, "", FormatSuggestion("x", nil))
}

func TestValidateRejectsInvalidPolicy(t *testing.T) {
	require.NoError(t, Default().Policy.Validate())
	setPool := func(pool Pool) func(*Policy) { return func(p *Policy) { p.Pools = map[string]Pool{"g.a": pool} } }
	for expected, invalidatePolicy := range map[string]func(*Policy){
		"slots: no row":                 func(p *Policy) { p.Slots = nil },
		"scheduler.default_mode":        func(p *Policy) { p.DefaultMode = "" },
		"preemption.share_ratio":        func(p *Policy) { p.Preemption.ShareRatio = math.NaN() },
		"preemption.after_share":        func(p *Policy) { p.Preemption.AfterShare = -1 },
		"scheduler.max_reservations":    func(p *Policy) { p.MaxReservations = -1 },
		"locality.MAP":                  func(p *Policy) { p.Locality = map[string]LocalityWait{model.TypeMap: {Node: -1}} },
		"hosts.exclude":                 func(p *Policy) { p.Hosts.Exclude = []string{"a b"} },
		"not a pool name":               func(p *Policy) { p.Pools = map[string]Pool{"g..a": {}} },
		"write group.pool":              func(p *Policy) { p.Redirects = map[string]string{"a": "g.b"} },
		"source of two":                 func(p *Policy) { p.SizeRedirects = []SizeRedirect{{"g.a", "g.b", 1}, {"g.a", "g.c", 2}} },
		"pool g.a: weight":              setPool(Pool{Weight: math.Inf(1)}),
		"pool g.a: mode":                setPool(Pool{Mode: "fair"}),
		"pool g.a: max_sessions":        setPool(Pool{MaxSessions: -1}),
		"pool g.a: min.MAP: cpus":       setPool(Pool{Min: map[string]Quota{model.TypeMap: {Counts: map[string]int64{CPUs: -1}}}}),
		"pool g.a: max.MAP: only":       setPool(Pool{Max: map[string]Quota{model.TypeMap: {Counts: map[string]int64{MemoryMB: 1}}}}),
		"pool g.a: user_max.MAP: 200":   setPool(Pool{UserMax: map[string]Quota{model.TypeMap: {Percent: 200}}}),
		`"MAPS" is not a resource type`: setPool(Pool{Max: map[string]Quota{"MAPS": {Counts: map[string]int64{CPUs: 1}}}}),
	} {
		p := Default().Policy
		invalidatePolicy(&p)
		require.ErrorContains(t, p.Validate(), expected)
	}
}
