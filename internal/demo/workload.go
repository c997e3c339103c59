package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"corona/client"
	"corona/internal/retry"
	"corona/model"
)

// workload describes a user's sequence of similar MapReduce jobs.
type workload struct {
	user, pool, name          string
	concurrency               int
	mapCount, reduceCount     int
	memoryMB                  int32
	taskDuration, jobInterval time.Duration // mean values
}

var workloads = []workload{
	{"billing", "ads.billing", "hourly-revenue", 1, 1500, 120, 2048, 4 * time.Second, 20 * time.Second},
	{"ranker", "ads.ranking", "click-features", 3, 900, 150, 3072, 7 * time.Second, 8 * time.Second},
	{"indexer", "search.index", "build-shards", 2, 1500, 300, 2048, 8 * time.Second, 12 * time.Second},
	{"crawler", "search.crawl", "link-graph", 1, 1500, 40, 1024, 8 * time.Second, 5 * time.Second},
	{"trainer", "research.models", "train-embeddings", 1, 400, 120, 2048, 30 * time.Second, 10 * time.Second},
	{"trainer", "research.models", "load-whole-graph", 1, 4, 0, 40 << 10, 30 * time.Second, 20 * time.Second},
	{"analyst", "research.adhoc", "query", 3, 120, 20, 1024, 3 * time.Second, 8 * time.Second},
	{"sampler", "research.adhoc", "sample-logs", 2, 60, 10, 1024, 5 * time.Second, 8 * time.Second},
}

func addJitter[N int | time.Duration](mean N) N { return mean/2 + rand.N(mean+1) }

func (w workload) runJobs(ctx context.Context, port client.CoronaPort) {
	for delay := rand.N(time.Second); retry.Sleep(ctx, delay) == nil; delay = addJitter(w.jobInterval) {
		w.runJob(ctx, port)
	}
}

// runJob ignores errors, so that the workload continues after an operator kills a session or enables safe mode.
func (w workload) runJob(ctx context.Context, port client.CoronaPort) {
	name := fmt.Sprintf("%s-%03d", w.name, rand.IntN(1000))
	session, err := client.StartSession(ctx, client.SessionOptions{CoronaPort: port, Name: name, User: w.user, Pool: w.pool})
	if err != nil {
		return
	}
	status := model.SessionSuccessful
	if w.runPhase(ctx, session, model.TypeMap, addJitter(w.mapCount)) != nil || w.runPhase(ctx, session, model.TypeReduce, addJitter(w.reduceCount)) != nil {
		status = model.SessionKilled
	} else if rand.IntN(12) == 0 {
		status = model.SessionFailed
	}
	endCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = session.End(endCtx, status)
}

// runPhase requests taskCount slots, holds each grant for a task duration, and replaces revoked grants.
func (w workload) runPhase(ctx context.Context, session *client.Session, resourceType string, taskCount int) error {
	running := map[int32]time.Time{}
	for requestCount := taskCount; taskCount > 0; {
		if err := w.requestSlots(ctx, session, resourceType, requestCount); err != nil {
			return err
		}
		pollCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		event, err := session.Next(pollCtx)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		for _, grant := range event.Granted {
			running[grant.ID] = time.Now().Add(addJitter(w.taskDuration))
		}
		for _, id := range event.Revoked {
			delete(running, id)
		}
		var finished []int32
		for id, end := range running {
			if time.Now().After(end) {
				finished = append(finished, id)
				delete(running, id)
			}
		}
		requestCount, taskCount = len(event.Revoked), taskCount-len(finished)
		if len(finished) > 0 {
			if err := session.Release(ctx, finished...); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w workload) requestSlots(ctx context.Context, session *client.Session, resourceType string, count int) error {
	if count == 0 {
		return nil
	}
	const replicaCount = 3
	requests := make([]client.SlotRequest, count)
	for i := range requests {
		requests[i] = client.SlotRequest{Type: resourceType, MemoryMB: w.memoryMB}
		for len(requests[i].Hosts) < replicaCount && resourceType == model.TypeMap {
			requests[i].Hosts = append(requests[i].Hosts, formatHostName(rand.IntN(rackCount*nodesPerRack)))
		}
	}
	_, err := session.Request(ctx, requests...)
	return err
}
