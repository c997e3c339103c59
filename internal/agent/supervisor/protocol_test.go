//go:build linux

package supervisor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// releasedGobFields lists the fields of protocol version 1 with their gob types. Gob matches fields by name, and
// ignores those that it does not know, so a renamed field would silently be lost between releases.
const releasedGobFields = `
Settings: Version:int Fixed.TaskUser:string Fixed.Limits:string GPUs.[]:string Env.[]:string
Settings.Capacity: CPUs:int MemoryMB:int Named.[].Name:string Named.[].Amount:int
Settings.Output: LogBytes:int TotalBytes:int Age:int
Welcome: Refusal:string Instance:string Taken:int Pid:int Limits:string TaskUser:string HidesToken:bool MaxContainers:int
Orders: Fetched.[].Serial:int Fetched.[].Failure:string Recorded.[]:int Shutdown:bool Orders.Stops.[]:int Orders.Through:int
Orders.Orders.Specs.[]: Argv.[]:string Env.[]:string Cwd:string Timeout:int Grace:int Outputs.[]:string Ports.[]:string User:string Admin:bool
Orders.Orders.Specs.[].Files.[]: Path:string SHA256:string URL:string Executable:bool Unpack:bool
Orders.Orders.Launches.[]: Serial:int ID.Session:string ID.Name:string Lane:int Ports.[]:int Spec:int Args.[]:string Env.[]:string
Orders.Orders.Launches.[].Size: CPUs:int MemoryMB:int Named.[].Name:string Named.[].Amount:int
News: Started.[]:int Wrote.[]:string Needs.[].Serial:int
News.Needs.[].Files.[]: Path:string SHA256:string URL:string Executable:bool Unpack:bool
News.Ended.[]: WroteIn:string Outcome.Serial:int Outcome.NodeFault:bool
News.Ended.[].Outcome.Exit: Reason:uint Code:int Signal:int Diagnostics:string RunTime:int
`

func listGobFields(path string, valueType reflect.Type) (fields []string) {
	switch valueType.Kind() {
	case reflect.Pointer:
		return listGobFields(path, valueType.Elem())
	case reflect.Slice:
		return listGobFields(path+".[]", valueType.Elem())
	case reflect.Struct:
		for field := range valueType.Fields() {
			fields = append(fields, listGobFields(path+"."+field.Name, field.Type)...)
		}
		return fields
	default:
		return []string{path + ":" + strings.TrimRight(valueType.Kind().String(), "0123456789")}
	}
}

func TestReleasedGobFieldsExist(t *testing.T) {
	require.Equal(t, 1, protocolVersion)
	var fields []string
	for name, message := range map[string]any{"Settings": Settings{}, "Welcome": HandshakeResponse{}, "Orders": AgentMessage{}, "News": EventBatch{}} {
		fields = append(fields, listGobFields(name, reflect.TypeOf(message))...)
	}
	for line := range strings.Lines(releasedGobFields) {
		prefix, expectedFields, _ := strings.Cut(line, ": ")
		for field := range strings.FieldsSeq(expectedFields) {
			require.Contains(t, fields, fmt.Sprint(prefix, ".", field))
		}
	}
}

func TestReleasedCheckpointRoundTrips(t *testing.T) {
	const released = `{"HandedOver":true,"Instance":"I","Taken":7,"Ended":{"7":{"serial":7,` +
		`"exit":{"reason":1,"code":143,"signal":15,"diagnostics":"d","run_time":5},"node_fault":true,"WroteIn":"s"}},` +
		`"Cgroups":["/c"],"WorkRoot":"/w","TaskUID":65534,"Began":9}`
	var decoded checkpoint
	decoder := json.NewDecoder(bytes.NewReader([]byte(released)))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&decoded))
	encoded, err := json.Marshal(decoded)
	require.NoError(t, err)
	require.JSONEq(t, released, string(encoded))
}
