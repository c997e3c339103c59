package httpserver_test

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/gen-go/corona2013"
	"corona/internal/auth"
)

func TestExceptionHasNameAndSequenceNumberOfCall(t *testing.T) {
	const sequence = 77
	for name, test := range map[string]struct {
		method, handle                         string
		messageType                            thrift.TMessageType
		hasNoToken, isTruncated, isUnavailable bool
		expectedStatus                         int
		expectedType                           int32
		expectedText                           string
	}{
		"unknown method": {method: "other", expectedStatus: 200, expectedType: thrift.UNKNOWN_METHOD, expectedText: `no method "other"`},
		"not a call":     {method: "grantResource", messageType: thrift.REPLY, expectedStatus: 200, expectedType: thrift.INVALID_MESSAGE_TYPE_EXCEPTION},
		"truncated":      {method: "grantResource", isTruncated: true, expectedStatus: 200, expectedType: thrift.PROTOCOL_ERROR},
		"invalid UTF-8":  {method: "grantResource", handle: "a\xffb", expectedStatus: 200, expectedText: "a\uFFFDb"},
		"no token":       {method: "grantResource", hasNoToken: true, expectedStatus: 401},
		"wrong role":     {method: "revokeResource", expectedStatus: 403},
		"too large":      {method: "grantResource", handle: string(make([]byte, 4<<20)), expectedStatus: 413},
		"no leader":      {method: "grantResource", isUnavailable: true, expectedStatus: 503, expectedType: thrift.INTERNAL_ERROR},
	} {
		for _, strict := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				f, ctx := startFixture(t, false), t.Context()
				if test.isUnavailable {
					f.remainingFailures.Store(1)
				}
				call := thrift.NewTMemoryBuffer()
				out := thrift.NewTBinaryProtocolConf(call, &thrift.TConfiguration{TBinaryStrictWrite: &strict})
				require.NoError(t, out.WriteMessageBegin(ctx, test.method, max(test.messageType, thrift.CALL), sequence))
				if !test.isTruncated {
					require.NoError(t, (&corona2013.SessionDriverServiceGrantResourceArgs{Handle: test.handle}).Write(ctx, out))
				}
				request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+f.addr+"/driver", bytes.NewReader(call.Bytes()))
				require.NoError(t, err)
				request.Header.Set("Content-Type", auth.ThriftContentType)
				if !test.hasNoToken {
					request.Header.Set("Authorization", "Bearer "+f.token)
				}
				response, err := http.DefaultClient.Do(request)
				require.NoError(t, err)
				defer response.Body.Close()
				require.Equal(t, test.expectedStatus, response.StatusCode)

				in := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(response.Body), nil)
				method, messageType, replySequence, err := in.ReadMessageBegin(ctx)
				require.NoError(t, err)
				require.Equal(t, []any{test.method, thrift.EXCEPTION, int32(sequence)}, []any{method, messageType, replySequence})
				exception := thrift.NewTApplicationException(0, "")
				require.NoError(t, exception.Read(ctx, in))
				require.Equal(t, test.expectedType, exception.TypeId())
				require.ErrorContains(t, exception, test.expectedText)
			})
		}
	}
}
