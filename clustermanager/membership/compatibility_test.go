package membership

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStatusKeepsReleasedJSONNames(t *testing.T) {
	const releasedFields = `"ID":"id","Name":"a","Address":"a:1","Voter":true,"Leads":true,"LastIndex":7,"HTTPAddress":"a:2","Problem":"timeout"`
	status, err := decodeStatus(strings.NewReader("{" + releasedFields + "}"))
	require.NoError(t, err)
	require.Equal(t, Status{
		ID: "id", Name: "a", Address: "a:1", Voter: true,
		IsLeader: true, LastIndex: 7, HTTPAddress: "a:2", ErrorText: "timeout", RecordVersion: 1, EnabledRecordVersion: 1,
	}, status)

	status.RecordVersion = 2
	encoded, err := json.Marshal(status)
	require.NoError(t, err)
	require.JSONEq(t, "{"+releasedFields+`,"RecordVersion":2,"EnabledRecordVersion":1}`, string(encoded))
}
