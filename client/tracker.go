package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/retry"
	"corona/internal/thriftcodec"
)

// ErrNodeDisallowed means that the manager's include or exclude list rejects the node's host.
var ErrNodeDisallowed = errors.New("the manager does not allow the host")

// TrackerNode is a node as a task tracker reports it.
type TrackerNode struct {
	Name     string
	Host     string
	Port     int32
	CPUs     int16 // the manager derives the slot counts from it
	MemoryMB int32
	// Types lists the resource types that the node offers. Dialect2011 ignores it and offers all types.
	Types   []string
	AppInfo string // copied into each grant on the node
}

// A Tracker simulates task trackers: it registers their slots but runs no tasks. All nodes share one connection.
type Tracker struct{ conn *coronaConn }

// NewTracker returns a tracker that connects with its first heartbeat.
func NewTracker(port CoronaPort) *Tracker { return &Tracker{newCoronaConn(port)} }

// Close closes the connection. The nodes stay in the cluster until they expire.
func (t *Tracker) Close() { t.conn.close() }

// SendHeartbeat registers node or renews its registration. restart is true if the manager removed the node for a rolling
// restart; the next heartbeat registers it again.
func (t *Tracker) SendHeartbeat(ctx context.Context, node *TrackerNode) (restart bool, err error) {
	err = t.conn.callMethod(ctx, "nodeHeartbeat",
		func(out *thriftcodec.Encoder) {
			node.writeNodeInfo(out.WriteFieldHeader(thriftcodec.Struct+1), t.conn.is2011())
		},
		func(in *thriftcodec.Decoder) { restart = in.SeekField(thriftcodec.Bool+1) && in.ReadUint8() != 0 })
	if isDeclaredError(err) {
		err = fmt.Errorf("%w %w", ErrNodeDisallowed, err)
	}
	return restart, err
}

func (n *TrackerNode) writeNodeInfo(out *thriftcodec.Encoder, dialect2011 bool) {
	out.WriteFieldHeader(thriftcodec.String + 1).WriteText(n.Name)
	out.WriteFieldHeader(thriftcodec.Struct+2).WriteAddress(n.Host, n.Port)
	writeSpecs(out.WriteFieldHeader(thriftcodec.Struct+3), n.CPUs, n.MemoryMB)
	writeSpecs(out.WriteFieldHeader(thriftcodec.Struct+4), n.CPUs, n.MemoryMB) // the free resources equal the total
	if dialect2011 {
		out.WriteFieldHeader(thriftcodec.String + 5).WriteText(n.AppInfo)
	} else {
		out.WriteFieldHeader(thriftcodec.Map+5).WriteMapHeader(thrift.I32, thrift.STRING, len(n.Types))
		for _, name := range n.Types {
			out.WriteInt32(thriftcodec.GetTypeNumber(name))
			out.WriteText(n.AppInfo)
		}
	}
	out.WriteStop()
}

// Run sends one heartbeat per node per period, evenly spaced, until ctx is cancelled or a heartbeat fails.
func (t *Tracker) Run(ctx context.Context, period time.Duration, nodes ...TrackerNode) error {
	if len(nodes) == 0 {
		return errors.New("nodes is empty: Tracker.Run requires at least one node")
	}
	for i := 0; ; i = (i + 1) % len(nodes) {
		if _, err := t.SendHeartbeat(ctx, &nodes[i]); err != nil {
			return err
		}
		if period > 0 {
			_ = retry.Sleep(ctx, period/time.Duration(len(nodes))) // SendHeartbeat reports a cancellation
		}
	}
}
