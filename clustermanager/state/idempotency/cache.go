// Package idempotency caches the results of mutating calls by call ID, so that a retry does not run twice.
package idempotency

import "corona/clustermanager/state/record"

// maxQueueLength far exceeds the number of calls in flight, which are the only ones that are retried.
const maxQueueLength = 100_000

// Cache holds the results of the most recent calls that had an ID and appended a record.
type Cache struct {
	log     *record.Log
	results map[string]string
	// evictionQueues lists call IDs, oldest first: index 0 for empty results, index 1 for the others. Frequent
	// requests and releases therefore do not evict the results of submissions.
	evictionQueues [2][]string
}

func NewCache(log *record.Log) *Cache {
	cache := &Cache{log: log, results: map[string]string{}}
	log.Register[resultCached](cache)
	return cache
}

// ExecuteOnce returns the cached result for callID, or else runs command. An empty callID is never cached.
func (cache *Cache) ExecuteOnce(callID string, command func() (string, error)) (string, error) {
	if callID == "" {
		return command()
	}
	if result, found := cache.results[callID]; found {
		return result, nil
	}
	recordCount := cache.log.RecordCount()
	result, err := command()
	if err == nil && cache.log.RecordCount() != recordCount {
		cache.log.AppendAndApply(cache, &resultCached{callID, result})
	}
	return result, err
}

func (cache *Cache) WriteResults(w *record.EntryWriter) {
	var cached resultCached
	for queueIndex, queue := range cache.evictionQueues {
		for _, cached.callID = range queue {
			if queueIndex > 0 {
				cached.result = cache.results[cached.callID]
			}
			w.AddRecord(cache, &cached)
		}
	}
}

type resultCached struct{ callID, result string }

func (*resultCached) Kind() record.Kind { return record.KindResultCached }

func (r *resultCached) CodeFields(c *record.Codec, _ *Cache) {
	c.CodeString(&r.callID)
	c.CodeString(&r.result)
}

func (r *resultCached) Apply(cache *Cache) {
	queue := &cache.evictionQueues[min(len(r.result), 1)]
	cache.results[r.callID], *queue = r.result, append(*queue, r.callID)
	if len(*queue) > maxQueueLength {
		delete(cache.results, (*queue)[0])
		(*queue)[0] = ""
		*queue = (*queue)[1:]
	}
}
