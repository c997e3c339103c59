package corona

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/clustermanager/forwarding"
	"corona/gen-go/corona2011"
	"corona/gen-go/corona2013"
	"corona/internal/thriftcodec"
	"corona/internal/thriftcodec/codectest"
	"corona/model"
	"corona/nodes"
	"corona/sessions"
)

// readGenerated decodes a call's arguments with the generated code and Apache Thrift's binary protocol.
func readGenerated(message []byte, args thrift.TStruct) error {
	in := thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(message)}, nil)
	if _, _, _, err := in.ReadMessageBegin(context.Background()); err != nil {
		return err
	}
	return args.Read(context.Background(), in)
}

// checkAgainstGenerated returns an error if command differs from the generated code's decoding of message.
func checkAgainstGenerated(message []byte, command []any) error {
	var actual, expected []string
	var err error
	switch command[0] {
	case "Request":
		for _, ask := range command[3].([]sessions.Ask) {
			actual = append(actual, fmt.Sprint(ask.ID, ask.Hosts, ask.Constraints.Type, ask.Constraints.Size.CPUs, ask.Constraints.Exclude))
		}
		expected, err = readGeneratedRequests(message, command[2] == sessions.DialectCorona2011)
	case "Release":
		var args corona2013.ClusterManagerServiceReleaseResourceArgs
		err = readGenerated(message, &args)
		actual, expected = []string{fmt.Sprint(command[1], command[2])}, []string{fmt.Sprint(args.Handle, args.IdList)}
	case "NodeHeartbeat":
		var args corona2013.ClusterManagerServiceNodeHeartbeatArgs
		if err = readGenerated(message, &args); err == nil {
			heartbeat, node, infos := command[1].(nodes.Heartbeat), args.Node, map[corona2013.ResourceType]string{}
			for _, service := range heartbeat.Services {
				infos[corona2013.ResourceType(thriftcodec.GetTypeNumber(service.Type))] = service.AppInfo
			}
			actual = []string{fmt.Sprint(heartbeat.Name, heartbeat.Host, heartbeat.Port, heartbeat.CPUs, heartbeat.MemoryMB, infos)}
			expected = []string{fmt.Sprint(node.Name, node.Address.Host, node.Address.Port, node.Total.NumCpus, max(node.Total.GetMemoryMB(), 0), node.ResourceInfos)}
		}
	}
	if err != nil || !slices.Equal(actual, expected) {
		return fmt.Errorf("the port read %q; generated code read %q, with error %w", actual, expected, err)
	}
	return nil
}

func readGeneratedRequests(message []byte, dialect2011 bool) (rows []string, err error) {
	cpus := func(specs *corona2013.ComputeSpecs) int16 {
		if specs == nil {
			return 1
		}
		return max(specs.NumCpus, 1)
	}
	if dialect2011 {
		var args corona2011.ClusterManagerServiceRequestResourceArgs
		if err := readGenerated(message, &args); err != nil {
			return nil, err
		}
		for _, request := range args.RequestList {
			rows = append(rows, fmt.Sprint(request.ID, request.Hosts, thriftcodec.NormalizeTypeName2011(request.Type),
				cpus((*corona2013.ComputeSpecs)(request.Specs)), request.ExcludeHosts))
		}
		return rows, nil
	}
	var args corona2013.ClusterManagerServiceRequestResourceArgs
	if err := readGenerated(message, &args); err != nil {
		return nil, err
	}
	for _, request := range args.RequestList {
		rows = append(rows, fmt.Sprint(request.ID, request.Hosts, request.Type.String(), cpus(request.Specs), request.ExcludeHosts))
	}
	return rows, nil
}

func FuzzHandle(f *testing.F) {
	for _, testCase := range callCases {
		f.Add(testCase.call.Bytes(), true)
	}
	for _, exchange := range slices.Concat(codectest.LoadCaptures(2011), codectest.LoadCaptures(2013)) {
		f.Add(exchange.Raw, exchange.Framed)
	}
	f.Fuzz(func(t *testing.T, message []byte, framed bool) {
		port := newPortFixture()
		reply := port.sendMessage(t, message, framed)
		if (reply.FormatOutcome() == "ok") != (port.lastCommand != nil) || reply.Body[1] == reply.Method+": "+errPanicked.Error() {
			t.Fatalf("the reply is %v, and the command %v", reply, port.lastCommand)
		}
		if port.lastCommand != nil {
			require.NoError(t, checkAgainstGenerated(message, port.lastCommand))
		}
	})
}

func TestRequestListDecoderMatchesGeneratedCode(t *testing.T) {
	hosts := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]any{"a", "b", "Ünïcode"}), 0, 3), func(names []any) any { return codectest.List(names) })
	f := newPortFixture()
	rapid.Check(t, func(t *rapid.T) {
		types := rapid.SampledFrom([][]any{{0, 1, 2}, {"M", "R", "GPU"}}).Draw(t, "dialect")
		var list codectest.List
		for id := range rapid.IntRange(1, 500).Draw(t, "requests") {
			request := codectest.Struct{1: id, 2: hosts.Draw(t, "hosts"), 4: types[0]}
			if rapid.IntRange(0, 4).Draw(t, "unusual") == 0 {
				request[3] = codectest.Struct{1: rapid.Int16Range(0, 2).Draw(t, "cpus")}
				request[4], request[5] = rapid.SampledFrom(types).Draw(t, "type"), hosts.Draw(t, "exclude")
				request[6] = codectest.Map{1: codectest.List{"unknown"}}
			}
			list = append(list, request)
		}
		message := codectest.NewCall("requestResource", "h", list).Bytes()
		if _, err := f.service.Handle(context.Background(), nil, forwarding.RawCall{Message: message}); err != nil {
			t.Fatal(err)
		}
		require.NoError(t, checkAgainstGenerated(message, f.lastCommand))
		asks := f.lastCommand[3].([]sessions.Ask)
		for i := 1; i < len(asks); i++ {
			if a, b := asks[i-1].Constraints, asks[i].Constraints; a != b && fmt.Sprint(*a) == fmt.Sprint(*b) {
				t.Fatalf("requests %d and %d do not share the constraints %v", i-1, i, *a)
			}
		}
	})
}

func TestOnlyDefaultJobTrackerSpecsAllocateNoMemory(t *testing.T) {
	defaultSpecs := codectest.Struct{1: int16(1), 2: int16(10), 3: 1024, 4: 10}
	f := newPortFixture()
	for _, testCase := range []struct {
		changes  codectest.Struct
		expected model.Resources
	}{
		{codectest.Struct{}, model.Resources{CPUs: 1}},
		{codectest.Struct{2: int16(50)}, model.Resources{CPUs: 1}},
		{codectest.Struct{1: int16(2)}, model.Resources{CPUs: 2, MemoryMB: 1024}},
		{codectest.Struct{2: nil}, model.Resources{CPUs: 1, MemoryMB: 1024}},
		{codectest.Struct{3: 1025}, model.Resources{CPUs: 1, MemoryMB: 1025}},
		{codectest.Struct{4: 11}, model.Resources{CPUs: 1, MemoryMB: 1024}},
	} {
		request := codectest.Struct{1: 1, 3: withFields(defaultSpecs, testCase.changes), 4: 0}
		f.sendMessage(t, codectest.NewCall("requestResource", "h", codectest.List{request}).Bytes(), true)
		if actual := f.lastCommand[3].([]sessions.Ask)[0].Constraints.Size; !actual.Equal(testCase.expected) {
			t.Errorf("with %v the size is %v, expected %v", testCase.changes, actual, testCase.expected)
		}
	}
}

func BenchmarkHandle(b *testing.B) {
	requests := func(count int) (list codectest.List) {
		for id := range count {
			list = append(list, codectest.Struct{1: id, 2: codectest.List{"127.1.20.11", "127.1.21.12", "127.1.22.13"}, 3: codectest.Struct{1: int16(1)}, 4: 0})
		}
		return list
	}
	for _, testCase := range []struct {
		name string
		call codectest.Message
	}{
		{"nodeHeartbeat", codectest.NewCall("nodeHeartbeat", wireNode)},
		{"request-4", codectest.NewCall("requestResource", "202701010000.1", requests(4))},
		{"request-500", codectest.NewCall("requestResource", "202701010000.1", requests(500))},
		{"release-500", codectest.NewCall("releaseResource", "202701010000.1", slices.Repeat(codectest.List{1}, 500))},
		{"sessionHeartbeat", codectest.NewCall("sessionHeartbeat", "202701010000.1")},
	} {
		b.Run(testCase.name, func(b *testing.B) {
			f := newPortFixture()
			f.skipRecording = true
			call, reply := forwarding.RawCall{Message: testCase.call.Bytes(), Framed: true}, make([]byte, 0, 128)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := f.service.Handle(context.Background(), reply, call); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
