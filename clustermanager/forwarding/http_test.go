package forwarding

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBufferedBodiesAreBounded(t *testing.T) {
	for _, test := range []struct {
		bodyBytes, usedBytes           int64
		hasContentLength, isReplayable bool
	}{
		{smallBodyBytes, bodyBudgetBytes, true, true},
		{smallBodyBytes + 1, bodyBudgetBytes, true, false},
		{maxBufferedBodyBytes, 0, true, true},
		{maxBufferedBodyBytes + 1, 0, true, false},
		{10, 0, false, true},
		{2 * maxBufferedBodyBytes, 0, false, false},
	} {
		forwarder, expected := new(Forwarder), strings.Repeat("x", int(test.bodyBytes))
		forwarder.bufferedBodyBytes.Store(test.usedBytes)
		request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(expected))
		if !test.hasContentLength {
			request.ContentLength = -1
		}
		body, err := forwarder.bufferBody(httptest.NewRecorder(), request)
		require.NoError(t, err, "%+v", test)
		actual, err := io.ReadAll(body.newReader())
		require.NoError(t, err, "%+v", test)
		require.Equal(t, expected, string(actual), "%+v", test)
		require.Equal(t, test.isReplayable, body.remainder == nil, "%+v", test)
		require.Equal(t, test.usedBytes+body.reservedBytes, forwarder.bufferedBodyBytes.Load(), "%+v", test)
	}
}
