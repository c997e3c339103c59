package corona

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/thriftcodec"
	"corona/notifier"
	"corona/sessions"
)

// maxVoidReplyBytes limits the reply to a void call, which contains at most an exception message.
const maxVoidReplyBytes = 128 << 10

// CallbackDialer connects the notifier to sessions.
type CallbackDialer struct {
	Networks NetworkACL
}

// Dial checks each resolved address immediately before connecting, which prevents DNS rebinding.
func (d CallbackDialer) Dial(ctx context.Context, target notifier.Target) (notifier.Conn, error) {
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return d.Networks.CheckCallback(resolved.Addr(), target.FromLoopback)
	}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))))
	if err != nil {
		return nil, err
	}
	// Callbacks use the unframed transport in every revision.
	return callbackConn{thriftcodec.NewClient(conn, false, maxVoidReplyBytes)}, nil
}

type callbackConn struct{ *thriftcodec.Client }

var callbackNames = [...]string{
	notifier.GrantResource:   "grantResource",
	notifier.RevokeResource:  "revokeResource",
	notifier.ProcessDeadNode: "processDeadNode",
}

func (c callbackConn) Send(call *notifier.Call, deadline time.Time) error {
	return c.RoundTrip(deadline, callbackNames[call.Method], func(out *thriftcodec.Encoder) { writeCallback(out, call) }, nil)
}

func writeCallback(out *thriftcodec.Encoder, call *notifier.Call) {
	out.WriteFieldHeader(handleArgument).WriteText(call.Handle)
	if call.Method == notifier.ProcessDeadNode {
		out.WriteFieldHeader(thriftcodec.String + 2).WriteText(call.DeadNode)
	} else {
		out.WriteFieldHeader(thriftcodec.List+2).WriteListHeader(thrift.STRUCT, len(call.Grants))
		for i := range call.Grants {
			writeGrant(out, &call.Grants[i], call.Dialect)
		}
	}
	if call.Method == notifier.RevokeResource {
		out.WriteFieldHeader(thriftcodec.Bool + 3).WriteBool(false) // force; always false in the original Corona
	}
	out.WriteStop()
}

// writeGrant writes a ResourceGrant, which differs between the dialects only in its type.
func writeGrant(out *thriftcodec.Encoder, grant *notifier.Grant, dialect sessions.Dialect) {
	out.WriteFieldHeader(thriftcodec.I32 + 1).WriteInt32(grant.ID)
	out.WriteFieldHeader(thriftcodec.String + 2).WriteText(grant.Endpoint.Identity.Name)
	out.WriteFieldHeader(thriftcodec.Struct+3).WriteAddress(grant.Endpoint.Identity.Host, grant.Endpoint.Identity.Port)
	out.WriteFieldHeader(thriftcodec.I64 + 4).WriteInt64(grant.GrantedAt)
	out.WriteTypeField(5, grant.Endpoint.Type, dialect == sessions.DialectCorona2011)
	out.WriteFieldHeader(thriftcodec.String + 6).WriteText(grant.Endpoint.AppInfo)
	out.WriteStop()
}
