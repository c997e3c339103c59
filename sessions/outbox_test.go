package sessions

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestOutboxesSharingBufferPoolDoNotMixEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var outboxes [3]Outbox
		var acknowledged [len(outboxes)]uint64
		for range 30 {
			i := rapid.IntRange(0, len(outboxes)-1).Draw(t, "outbox")
			outbox := &outboxes[i]
			for range rapid.SampledFrom([]int{0, 1, maxRetainedCapacity, 3 * maxRetainedCapacity}).Draw(t, "posted") {
				outbox.PostEvent(Event{Kind: EventDeadNode, Detail: fmt.Sprint(i)})
			}
			acknowledged[i] = outbox.LastSequence - rapid.Uint64Range(0, outbox.LastSequence-acknowledged[i]).Draw(t, "unacknowledged")
			outbox.AcknowledgeEvents(acknowledged[i])

			for i, outbox := range outboxes {
				if eventCount := len(outbox.Events); eventCount != int(outbox.LastSequence-acknowledged[i]) || eventCount == 0 && cap(outbox.Events) > maxRetainedCapacity {
					t.Fatalf("outbox %d has %d events after sequence %d, with capacity %d", i, eventCount, acknowledged[i], cap(outbox.Events))
				}
				expectedDetail := fmt.Sprint(i)
				for n, event := range outbox.Events {
					if event.Detail != expectedDetail || event.Sequence != acknowledged[i]+uint64(n)+1 {
						t.Fatalf("outbox %d has %+v at index %d", i, event, n)
					}
				}
			}
		}
	})
}
