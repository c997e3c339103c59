package failover

import (
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/internal/bench"
	"corona/internal/testutil"
)

// BenchmarkInterfaces runs the same load through each interface, and reports its median grant rate and its median ratio
// to a single server's Corona port. Runs are interleaved to cancel out drift in CPU speed. Run it with -benchtime=7x.
func BenchmarkInterfaces(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // the load generator shares the CPU cores with the managers
	for _, scenario := range bench.Scenarios[1:3] {
		b.Run(scenario.Name, func(b *testing.B) {
			rates, ratios := map[string][]float64{}, map[string][]float64{}
			for b.Loop() {
				single, apiServer, group := startSingleServer(b), startSingleServer(b), testutil.NewGroup(b, 3).StartMembers()
				leader := group.WaitUntilHealthy()
				measureRate := func(name string, options bench.Options) float64 {
					options.Warmup, options.Duration = time.Second, 2*time.Second
					result, err := bench.RunScenario(b.Context(), scenario, options)
					require.NoError(b, err)
					rates[name] = append(rates[name], result.GrantsPerSecond)
					return result.GrantsPerSecond
				}
				compareWithBaseline := func(name string, options bench.Options) {
					baseline := measureRate("2013", bench.Options{CoronaPort: testutil.NewCoronaPort(single)})
					ratios[name] = append(ratios[name], measureRate(name, options)/baseline)
				}
				compareWithBaseline("api", bench.Options{API: apiServer.ConnectAsAdmin(b)})
				compareWithBaseline("leader", bench.Options{CoronaPort: testutil.NewCoronaPort(leader)})
				compareWithBaseline("follower", bench.Options{CoronaPort: testutil.NewCoronaPort(group.ListMembersExcept(leader)[0])})
				compareWithBaseline("2011", bench.Options{CoronaPort: client.CoronaPort{Addrs: []string{single.Addr}, Dialect: client.Dialect2011}})
				for _, m := range append(group.Members, single, apiServer) {
					m.Kill()
				}
			}
			b.ReportMetric(0, "ns/op")
			for unit, metrics := range map[string]map[string][]float64{"-grants/s": rates, "/2013": ratios} {
				for name, values := range metrics {
					b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], name+unit)
				}
			}
		})
	}
}
