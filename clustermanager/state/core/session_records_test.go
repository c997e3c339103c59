package core

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state/record"
	"corona/conf"
	"corona/sessions"
)

func TestReplayRejectsUnknownDialect(t *testing.T) {
	const unknownDialect = sessions.Dialect(200)
	source := NewCluster(conf.Default())
	source.SetPolicy(conf.Default().Policy)
	session, err := source.StartSession(SessionOptions{Info: sessions.Info{Name: "test", User: "ada"}})
	require.NoError(t, err)
	sessionEntry := source.DrainEntries()[0]

	for name, encoded := range map[string][]byte{
		"started": append([]byte{byte(record.KindSessionStarted & 0xff)}, encodeJSON(&sessionStarted{Info: session.Info, Dialect: unknownDialect})...),
		"history": append([]byte{byte(record.KindHistoryRestored & 0xff)},
			encodeJSON(&historyRestored{EndedSessions: []*sessions.EndedSession{{Dialect: unknownDialect}}})...),
		"updated": binary.AppendVarint(append(binary.AppendVarint([]byte{byte(record.KindSessionUpdated & 0xff)}, int64(session.Serial)),
			encodeJSON(&session.Info)...), int64(unknownDialect)),
	} {
		follower := NewCluster(conf.Default())
		require.NoError(t, follower.ReplayEntry(sessionEntry, nil))
		require.ErrorContains(t, follower.ReplayEntry(encoded, nil), "unknown session dialect 200", name)
	}
}

func encodeJSON(value any) []byte {
	var c record.Codec
	c.CodeJSON(value)
	return c.Bytes
}
