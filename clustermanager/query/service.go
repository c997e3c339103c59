// Package query provides read models of a manager's state for the pages, the JSON API and the command line.
//
// The event loop only copies rows, in bounded batches. Filtering, sorting and pagination run on the reader's goroutine,
// over shared read-only copies. A list is therefore not a consistent snapshot, and may include uncommitted changes. All
// times are epoch milliseconds, and zero if unset.
package query

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"corona/clustermanager/state"
	"corona/clustermanager/state/stats"
	"corona/conf"
	"corona/model"
)

// Source runs short read-only functions on the state. clustermanager.Manager implements it.
type Source interface {
	ReadState(query func(*state.State)) error
}

type Options struct {
	Source      Source
	Version     string
	Nodes       conf.Nodes
	ListMembers func() []Member // nil or empty for a single server
}

// QueryService serves cached read models. When idle, it only records one Sample per samplePeriod.
type QueryService struct {
	options     Options
	readState   func(query func(*state.State)) error
	startedAt   time.Time
	stopSampler context.CancelFunc
	sampler     sync.WaitGroup

	generation      atomic.Int64
	nodes           valueCache[[]Node] // sorted by name
	nodeSummary     valueCache[nodeSummary]
	sessions        valueCache[sessionList]
	pools           valueCache[[]Pool]
	jobs            valueCache[[]model.JobSummary]
	waitingSessions valueCache[[]WaitingSession]
	history         sampleHistory

	// nodes.mu guards these buffers. They are reused because reallocating the largest copy would stall its reader for
	// most of a garbage collection cycle.
	nodeOrder  nodeOrderCache
	nodeRows   []Node
	nodeOffers []Offer
}

// New returns a QueryService and starts its sampler goroutine.
func New(options Options) *QueryService {
	ctx, stop := context.WithCancel(context.Background())
	qs := &QueryService{options: options, readState: options.Source.ReadState, startedAt: time.Now(), stopSampler: stop}
	qs.nodes.init(&qs.generation, qs.copyNodes)
	qs.nodeSummary.init(&qs.generation, qs.buildNodeSummary)
	qs.sessions.init(&qs.generation, qs.copySessions)
	qs.pools.init(&qs.generation, qs.copyPools)
	qs.jobs.init(&qs.generation, qs.copyJobs)
	qs.waitingSessions.init(&qs.generation, qs.explainWaits)
	qs.sampler.Go(func() { qs.runSampler(ctx) })
	return qs
}

func (qs *QueryService) Close() {
	qs.stopSampler()
	qs.sampler.Wait()
}

// InvalidateCache makes subsequent reads rebuild their copies, so that they reflect a completed command.
func (qs *QueryService) InvalidateCache() { qs.generation.Add(1) }

// visitInBatches calls visit for each item on the event loop, and yields the loop after every batchSize items.
func (qs *QueryService) visitInBatches[T any](items []T, batchSize int, visit func(*state.State, T)) error {
	for batch := range slices.Chunk(items, batchSize) {
		err := qs.readState(func(s *state.State) {
			for _, item := range batch {
				visit(s, item)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

type NotFoundError struct{ Message string }

func (e *NotFoundError) Error() string { return e.Message }

type QueryError struct{ Message string }

func (e *QueryError) Error() string { return e.Message }

// Aliases of the statistics types in ClusterStats.
type (
	Counters  = stats.Counters
	Histogram = stats.Histogram
)
