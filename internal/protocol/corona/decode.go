package corona

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/thriftcodec"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// Requests, releases and node heartbeats dominate the traffic. They are decoded directly into the manager's types,
// because generated code allocates for every struct, string and optional field. Tests compare these decoders with the
// generated ones.

// computeSpecs is a decoded ComputeSpecs. An absent amount is model.UnknownAmount.
type computeSpecs struct {
	cpus, networkMBps, memoryMB, diskGB int64
	hasNegativeAmount                   bool // a field that is present is negative
}

var unknownSpecs = computeSpecs{networkMBps: model.UnknownAmount, memoryMB: model.UnknownAmount, diskGB: model.UnknownAmount}

func readSpecs(in *thriftcodec.Decoder) computeSpecs {
	specs, hasCPUs := unknownSpecs, false
	for field := in.ReadFieldHeader(); field != thriftcodec.Stop; field = in.ReadFieldHeader() {
		var amount int64
		switch field {
		case thriftcodec.I16 + 1:
			amount, hasCPUs = int64(in.ReadInt16()), true
			specs.cpus = amount
		case thriftcodec.I16 + 2:
			amount = int64(in.ReadInt16())
			specs.networkMBps = amount
		case thriftcodec.I32 + 3:
			amount = int64(in.ReadInt32())
			specs.memoryMB = amount
		case thriftcodec.I32 + 4:
			amount = int64(in.ReadInt32())
			specs.diskGB = amount
		default:
			in.SkipField(field)
		}
		specs.hasNegativeAmount = specs.hasNegativeAmount || amount < 0
	}
	in.RequireField(hasCPUs, "ComputeSpecs.numCpus")
	return specs
}

// toResources returns the resources to allocate for a request with these specs.
func (s computeSpecs) toResources() model.Resources {
	// Hadoop's job tracker sends these constants for every task. Allocating them would reduce existing clusters'
	// capacity.
	if s.cpus == 1 && s.memoryMB == 1024 && s.diskGB == 10 && (s.networkMBps == 10 || s.networkMBps == 50) {
		return model.Resources{CPUs: 1}
	}
	return model.Resources{CPUs: max(s.cpus, 1), MemoryMB: max(s.memoryMB, 0)}
}

// readSessionList decodes the arguments of a call that consist of a handle and a list.
func (c *callContext) readSessionList(element thrift.TType, readList func(count int)) (handle string, err error) {
	var hasHandle, hasList bool
	for field := c.in.ReadFieldHeader(); field != thriftcodec.Stop; field = c.in.ReadFieldHeader() {
		switch field {
		case handleArgument:
			handle, hasHandle = c.in.ReadText(), true
		case thriftcodec.List + 2:
			hasList = true
			readList(c.in.ReadListHeader(element))
		default:
			c.in.SkipField(field)
		}
	}
	if !hasHandle || !hasList {
		c.in.Failf("the arguments must be a handle and a list")
	}
	return handle, c.in.FinishMessage()
}

func (c *callContext) releaseResource() error {
	var ids []int32
	handle, err := c.readSessionList(thrift.I32, func(count int) {
		ids = make([]int32, count)
		for i := range ids {
			ids[i] = c.in.ReadInt32()
		}
	})
	if err != nil {
		return err
	}
	return c.manager.ReleaseRequests(c.caller, handle, ids)
}

// A decoded request list uses several times the memory of its encoding, and the event loop processes lists serially.
// Limiting concurrent decoding keeps most large lists encoded while they wait.
const (
	largeListBytes          = 16 << 10
	maxConcurrentLargeLists = 64
)

func (c *callContext) requestResource() error {
	if c.messageBytes > largeListBytes {
		c.largeListSemaphore <- struct{}{}
		defer func() { <-c.largeListSemaphore }()
	}
	list := requestListPool.Get().(*requestListDecoder)
	defer list.returnToPool()
	list.in = &c.in
	handle, err := c.readSessionList(thrift.STRUCT, list.readRequests)
	switch {
	case err != nil:
		return err
	case list.validationErr != nil:
		return list.validationErr
	case list.hasStringTypes && list.hasEnumTypes:
		return errors.New("requestList mixes string and enum resource types")
	case list.hasStringTypes:
		c.isLegacy = true
		return c.manager.AddRequests(c.caller, handle, sessions.DialectCorona2011, list.asks)
	}
	return c.manager.AddRequests(c.caller, handle, sessions.DialectCorona2013, list.asks)
}

// requestListDecoder decodes a list of ResourceRequest.
type requestListDecoder struct {
	in            *thriftcodec.Decoder
	asks          []sessions.Ask
	validationErr error // for the first request that is well-formed but invalid

	hasStringTypes, hasEnumTypes bool

	hosts           []string // backing array of every ask's Hosts
	exclude         []string
	lastConstraints *sessions.Constraints // of the previous request
}

var requestListPool = sync.Pool{New: func() any { return new(requestListDecoder) }}

func (l *requestListDecoder) returnToPool() {
	const maxRetainedEntries = 16 << 10
	if cap(l.asks)+cap(l.hosts) <= maxRetainedEntries {
		clear(l.asks)
		clear(l.hosts)
		*l = requestListDecoder{asks: l.asks[:0], hosts: l.hosts[:0]}
		requestListPool.Put(l)
	}
}

func (l *requestListDecoder) readRequests(count int) {
	const minRequestSize = 15 // encoded bytes of a request with only the required fields
	l.asks = slices.Grow(l.asks[:0], min(count, l.in.RemainingBytes()/minRequestSize))
	for ; count > 0 && l.in.Err() == nil; count-- {
		l.readRequest()
	}
}

func (l *requestListDecoder) readRequest() {
	var (
		in             = l.in
		ask            sessions.Ask
		kind           string
		validationErr  error
		hasID, hasType bool
	)
	size := unknownSpecs
	l.exclude = l.exclude[:0]
	for field := in.ReadFieldHeader(); field != thriftcodec.Stop; field = in.ReadFieldHeader() {
		switch field {
		case thriftcodec.I32 + 1:
			ask.ID, hasID = in.ReadInt32(), true
		case thriftcodec.List + 2:
			ask.Hosts = l.readHosts()
		case thriftcodec.Struct + 3:
			size = readSpecs(in)
		case thriftcodec.I32 + 4:
			kind, validationErr = thriftcodec.GetTypeName(in.ReadInt32())
			hasType, l.hasEnumTypes = true, true
		case thriftcodec.String + 4:
			kind = thriftcodec.NormalizeTypeName2011(in.ReadText())
			hasType, l.hasStringTypes = true, true
		case thriftcodec.List + 5:
			l.exclude = appendStrings(l.exclude[:0], in)
		default:
			in.SkipField(field)
		}
	}
	in.RequireField(hasID, "ResourceRequest.id")
	in.RequireField(hasType, "ResourceRequest.type")
	if kind == model.TypeContainer {
		validationErr = fmt.Errorf("the type %s is served only on the HTTP port", kind)
	}
	if size.hasNegativeAmount {
		validationErr = errors.New("ComputeSpecs has a negative amount")
	}
	if validationErr != nil && l.validationErr == nil {
		l.validationErr = fmt.Errorf("request %d: %w", ask.ID, validationErr)
	}
	ask.Constraints = l.internConstraints(kind, size.toResources())
	l.asks = append(l.asks, ask)
}

func (l *requestListDecoder) readHosts() []string {
	start := len(l.hosts)
	l.hosts = appendStrings(l.hosts, l.in)
	return slices.Clip(l.hosts[start:])
}

func appendStrings(values []string, in *thriftcodec.Decoder) []string {
	for range in.ReadListHeader(thrift.STRING) {
		values = append(values, in.ReadText())
	}
	return values
}

// internConstraints returns lastConstraints if it is equal, so that the manager validates each distinct value once.
func (l *requestListDecoder) internConstraints(kind string, size model.Resources) *sessions.Constraints {
	if l.lastConstraints == nil || l.lastConstraints.Type != kind || !l.lastConstraints.Size.Equal(size) || !slices.Equal(l.lastConstraints.Exclude, l.exclude) {
		l.lastConstraints = &sessions.Constraints{Type: kind, Size: size, Exclude: append([]string(nil), l.exclude...)}
	}
	return l.lastConstraints
}

func (c *callContext) handleNodeHeartbeat() error {
	hasNode := false
	for field := c.in.ReadFieldHeader(); field != thriftcodec.Stop; field = c.in.ReadFieldHeader() {
		if field != thriftcodec.Struct+1 {
			c.in.SkipField(field)
			continue
		}
		hasNode = true
		c.readNode()
	}
	if !hasNode {
		c.in.Failf("the argument must be a ClusterNodeInfo")
	}
	if err := c.in.FinishMessage(); err != nil {
		return err
	}
	c.heartbeat.CannotRestart = c.isLegacy
	restart, err := c.manager.HandleNodeHeartbeat(c.caller, &c.heartbeat)
	// Revisions in which nodeHeartbeat is void skip the result.
	c.beginResult(thriftcodec.Struct).WriteFieldHeader(thriftcodec.Bool + 1).WriteBool(restart)
	c.out.WriteStop()
	return err
}

func (c *callContext) readNode() {
	var (
		in, heartbeat                 = &c.in, &c.heartbeat
		total, free                   = unknownSpecs, unknownSpecs
		hasName, hasAddress, hasTotal bool
	)
	*heartbeat = nodes.Heartbeat{}
	for field := in.ReadFieldHeader(); field != thriftcodec.Stop; field = in.ReadFieldHeader() {
		switch field {
		case thriftcodec.String + 1:
			heartbeat.Name, hasName = in.ReadText(), true
		case thriftcodec.Struct + 2:
			heartbeat.Host, heartbeat.Port = in.ReadAddress()
			hasAddress = true
		case thriftcodec.Struct + 3:
			total, hasTotal = readSpecs(in), true
		case thriftcodec.Struct + 4:
			free = readSpecs(in)
		case thriftcodec.Map + 5:
			heartbeat.Services = readServices(in, c.services[:0])
		case thriftcodec.String + 5:
			heartbeat.AppInfo, c.isLegacy = in.ReadText(), true
		default:
			in.SkipField(field)
		}
	}
	in.RequireField(hasName, "ClusterNodeInfo.name")
	in.RequireField(hasAddress, "ClusterNodeInfo.address")
	in.RequireField(hasTotal, "ClusterNodeInfo.total")

	// Task trackers report -1 for an amount that they cannot measure.
	heartbeat.CPUs, heartbeat.MemoryMB = int(total.cpus), max(total.memoryMB, 0)
	heartbeat.FreeMemoryMB, heartbeat.FreeDiskGB = max(free.memoryMB, model.UnknownAmount), max(free.diskGB, model.UnknownAmount)
	switch {
	case heartbeat.Services != nil:
	case c.isLegacy: // the 2011 revision supports every type and declares no exceptions
		c.exceptions = 0
	default:
		heartbeat.Services = c.services[:0]
	}
}

// readServices decodes resourceInfos, and appends the services in ResourceType order regardless of the map's order.
func readServices(in *thriftcodec.Decoder, services []nodes.Service) []nodes.Service {
	var byType [len(thriftcodec.ResourceTypes)]nodes.Service
	for count := in.ReadMapHeader(thrift.I32, thrift.STRING); count > 0 && in.Err() == nil; count-- {
		kind, appInfo := in.ReadInt32(), in.ReadText()
		if name, err := thriftcodec.GetTypeName(kind); err != nil {
			in.Failf("resourceInfos: %w", err)
		} else {
			byType[kind] = nodes.Service{Type: name, AppInfo: appInfo}
		}
	}
	for _, service := range byType {
		if service.Type != "" {
			services = append(services, service)
		}
	}
	return services
}
