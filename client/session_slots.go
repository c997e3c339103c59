package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/thriftcodec"
	"corona/model"
)

// SlotRequest requests slots on one node. The zero value is one MAP slot on any node.
type SlotRequest struct {
	Type         string // MAP, REDUCE or JOBTRACKER
	Slots        int16
	MemoryMB     int32
	Hosts        []string // preferred hosts
	ExcludeHosts []string // hosts that must not be granted
}

// slotState is the state of an unreleased request, as last reported by Next.
type slotState struct {
	isGranted bool
	node      string
}

// Request submits requests atomically and returns their IDs. IDs are never reused, to detect duplicate callbacks.
func (s *Session) Request(ctx context.Context, requests ...SlotRequest) ([]int32, error) {
	for _, request := range requests {
		if request.Type != "" && !s.conn.is2011() && thriftcodec.GetTypeNumber(request.Type) < 0 {
			return nil, fmt.Errorf("SlotRequest.Type is %q, expected one of %v", request.Type, thriftcodec.ResourceTypes)
		}
	}
	ids := make([]int32, len(requests))
	s.mu.Lock()
	for i := range ids {
		s.lastID++
		ids[i] = s.lastID
		s.requests[s.lastID] = slotState{}
	}
	s.mu.Unlock()

	err := s.callMethod(ctx, "requestResource", func(out *thriftcodec.Encoder) {
		out.WriteFieldHeader(thriftcodec.List+2).WriteListHeader(thrift.STRUCT, len(requests))
		for i := range requests {
			requests[i].writeRequest(out, ids[i], s.conn.is2011())
		}
	})
	if err != nil {
		s.orphanRequests(ids) // the manager may have applied the call despite the error
		return nil, s.classifyError(ctx, err)
	}
	return ids, nil
}

func (r *SlotRequest) writeRequest(out *thriftcodec.Encoder, id int32, dialect2011 bool) {
	out.WriteFieldHeader(thriftcodec.I32 + 1).WriteInt32(id)
	writeHosts(out, thriftcodec.List+2, r.Hosts)
	writeSpecs(out.WriteFieldHeader(thriftcodec.Struct+3), cmp.Or(r.Slots, 1), r.MemoryMB)
	out.WriteTypeField(4, cmp.Or(r.Type, model.TypeMap), dialect2011)
	writeHosts(out, thriftcodec.List+5, r.ExcludeHosts)
	out.WriteStop()
}

func writeHosts(out *thriftcodec.Encoder, field thriftcodec.Field, hosts []string) {
	if len(hosts) > 0 {
		out.WriteFieldHeader(field).WriteListHeader(thrift.STRING, len(hosts))
	}
	for _, host := range hosts {
		out.WriteText(host)
	}
}

func writeSpecs(out *thriftcodec.Encoder, cpus int16, memoryMB int32) {
	out.WriteFieldHeader(thriftcodec.I16 + 1).WriteInt16(cpus)
	if memoryMB != 0 {
		out.WriteFieldHeader(thriftcodec.I32 + 3).WriteInt32(memoryMB)
	}
	out.WriteStop()
}

// Release releases grants and cancels pending requests. Next reports no further events for ids. After an error, the
// session retries the release in the background.
func (s *Session) Release(ctx context.Context, ids ...int32) error {
	s.mu.Lock()
	for _, id := range ids {
		delete(s.requests, id)
	}
	s.mu.Unlock()

	err := s.callMethod(ctx, "releaseResource", func(out *thriftcodec.Encoder) {
		out.WriteFieldHeader(thriftcodec.List+2).WriteListHeader(thrift.I32, len(ids))
		for _, id := range ids {
			out.WriteInt32(id)
		}
	})
	if err != nil {
		s.orphanRequests(ids)
	}
	return s.classifyError(ctx, err)
}

func (s *Session) orphanRequests(ids []int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		s.orphanRequest(id)
	}
}

// orphanRequest removes a request and queues it for release. The caller holds s.mu.
func (s *Session) orphanRequest(id int32) {
	delete(s.requests, id)
	s.orphanedIDs = append(s.orphanedIDs, id)
	signalChannel(s.releaseSignal)
}

func (s *Session) releaseOrphanedRequests() error {
	s.mu.Lock()
	orphanedIDs := s.orphanedIDs
	s.orphanedIDs = nil
	s.mu.Unlock()
	for ids := range slices.Chunk(orphanedIDs, thriftcodec.MaxListLength) {
		if err := s.Release(s.ctx, ids...); err != nil {
			return err
		}
	}
	return nil
}

func signalChannel(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
