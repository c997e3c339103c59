//go:build linux

package limits

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/gen-go/agents"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/gen-go/files"
	"corona/gen-go/jobsapi"
	"corona/gen-go/tokens"
	"corona/internal/thriftcodec/codectest"
)

// postThriftCall posts an encoded Thrift call to path, and returns the reply's error.
func (m *manager) postThriftCall(path string, body []byte) error {
	response, err := m.Admin.Do(m.T.Context(), client.Request{Method: http.MethodPost, Path: path, Body: bytes.NewReader(body), Size: int64(len(body))})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := codectest.ReadMessage(thrift.NewStreamTransportR(response.Body))
	require.NoError(m.T, err)
	return getReplyError(reply)
}

// sendHeadersOnly sends an HTTP request without its body, and returns the raw response as an error.
func (m *manager) sendHeadersOnly(requestHead string) error {
	conn := codectest.Dial(m.T, m.Manager.HTTPAddr, false)
	conn.Send([]byte(requestHead + "\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer " + m.Admin.Options().Token + "\r\n\r\n"))
	_ = conn.Conn.(interface{ CloseWrite() error }).CloseWrite()
	response, _ := io.ReadAll(conn)
	return fmt.Errorf("%s", response)
}

func (m *manager) registerSession() string {
	registration, err := m.Admin.Containers().RegisterSession(m.T.Context(), &api.SessionSpec{})
	require.NoError(m.T, err)
	return registration.Session
}

// allocateInNewSession sends request in a temporary session.
func (m *manager) allocateInNewSession(request api.AllocateRequest) error {
	request.Session, request.ResponseId = m.registerSession(), api.NO_NEWS
	defer func() { require.NoError(m.T, m.Admin.Containers().KillApplication(m.T.Context(), request.Session)) }()
	return discardResult(m.Admin.Containers().Allocate(m.T.Context(), &request))
}

func (m *manager) sendAsk(ask api.Ask) error {
	ask.Count = max(ask.Count, 1)
	return m.allocateInNewSession(api.AllocateRequest{Asks: []*api.Ask{&ask}})
}

func makeResources(names ...string) *common.Resources {
	size := &common.Resources{Cpus: 1, MemoryMB: 1, Named: map[string]int64{}}
	for _, name := range names {
		size.Named[name] = 1
	}
	return size
}

// TestHTTPPort checks the limits in security.md and monitoring.md.
func TestHTTPPort(t *testing.T) {
	m, ctx := startManager(t, gib), t.Context()
	makePaddedSender := func(path, method string) func(int) error {
		return func(n int) error {
			call := codectest.NewCall(method, nil, nil, "")
			call.Body[3] = makeString(n - len(call.Bytes()))
			return m.postThriftCall(path, call.Bytes())
		}
	}
	m.assertLimits(
		limit{"a call", 16 * mib, "at most 16777216 bytes", makePaddedSender(api.CONTAINERS_PATH, "listNodes")},
		limit{"a call about jobs", 24 * mib, "at most 25165824 bytes", makePaddedSender(jobsapi.JOBS_PATH, "listJobs")},
		limit{"a call about tokens", 4 * kib, "at most 4096 bytes", makePaddedSender(tokens.TOKENS_PATH, "listTokens")},
		limit{"list elements", 1 << 20, "1048577 elements in total, limit is 1048576", func(n int) error {
			return m.allocateInNewSession(api.AllocateRequest{Releases: make([]int32, n/2), Cancels: make([]int32, n-n/2)})
		}},
		limit{"a call id", 64, "has 65 bytes, limit is 64", func(n int) error {
			return discardResult(m.Admin.Containers().ListNodes(client.WithCallID(ctx, makeString(n))))
		}},
		limit{"a token's name", 64, "up to 64", func(n int) error { return discardResult(m.Admin.Tokens().CreateToken(ctx, makeString(n), "user")) }},
		limit{"a search", 256, "has 257 bytes, limit is 256", func(n int) error { return m.Admin.GetJSON(ctx, "/api/v1/sessions?q="+makeString(n), nil) }},
		limit{"a JSON body", 16 * mib, "16777216", func(n int) error {
			body := []byte(strings.Repeat(" ", n-len(`{"on":false}`)) + `{"on":false}`)
			response, err := m.Admin.Do(ctx, client.Request{Method: http.MethodPost, Path: "/api/v1/cluster/safemode", Body: bytes.NewReader(body), Size: int64(n)})
			if err == nil {
				response.Body.Close()
			}
			return err
		}},
	)
	var page struct{ Limit int }
	require.NoError(t, m.Admin.GetJSON(ctx, fmt.Sprint("/api/v1/nodes?limit=", maxInt32), &page))
	require.Equal(t, 10_000, page.Limit)
	const headerMargin = 4 * kib // net/http reads this much beyond MaxHeaderBytes
	m.assertRejected("headers", m.sendHeadersOnly("GET /healthz HTTP/1.1\r\nPadding: "+makeString(32*kib+headerMargin)), "431 Request Header Fields Too Large")
	m.assertRejected("a body that declares gigabytes", m.sendHeadersOnly(fmt.Sprint("POST /thrift/containers HTTP/1.1\r\nContent-Length: ", 1<<40)), "at most 16777216 bytes")

	for path, method := range map[string]string{
		api.CONTAINERS_PATH: "allocate", jobsapi.JOBS_PATH: "submit", files.FILES_PATH: "readOutput", agents.AGENTS_PATH: "join", tokens.TOKENS_PATH: "listTokens",
	} {
		postTruncatedCall := func(field ...byte) error {
			return m.postThriftCall(path, encodeTruncatedCall(method, maxInt32, slices.Concat([]byte{thrift.STRUCT, 0, 1}, field)...))
		}
		m.assertRejected(method+" with a list of billions", postTruncatedCall(thrift.LIST, 0, 3, thrift.STRUCT), "2147483647 elements")
		m.assertRejected(method+" with a list of billions in field 5", postTruncatedCall(thrift.LIST, 0, 5, thrift.STRUCT), "2147483647 elements")
		m.assertRejected(method+" with a map of billions", postTruncatedCall(thrift.MAP, 0, 9, thrift.I32, thrift.I32), "size")
		m.assertRejected(method+" with a string of gigabytes", postTruncatedCall(thrift.STRING, 0, 2), "size")
		m.assertRejected(method+" nested 1,000 levels", m.postThriftCall(path, encodeTruncatedCall(method, 0, bytes.Repeat([]byte{thrift.STRUCT, 0, 99}, 1000)...)), "epth limit")
	}
	for _, cursor := range []string{"null", "[", strings.Repeat("[", mib)} {
		query := &common.OutputQuery{Session: m.registerSession(), Cursor: []byte(cursor)}
		m.assertRejected("a cursor", discardResult(files.NewFilesClient(m.Admin.NewThriftClient(files.FILES_PATH)).ReadOutput(ctx, query)), "not one that a page gave")
	}
}

// TestContainerAPI checks the limits in container-api.md and scheduling.md.
func TestContainerAPI(t *testing.T) {
	m, ctx := startManager(t, gib), t.Context()
	submitApplication := func(spec api.ApplicationSpec) error {
		spec.Master = &common.LaunchSpec{Argv: []string{"true"}}
		return discardResult(m.Admin.Containers().SubmitApplication(ctx, &spec))
	}
	splitAcrossAsks := func(ask func(locations []string) *api.Ask) func(int) error {
		return func(n int) error {
			first, remainder := ask(makeNames(1000)), ask(makeNames(n%1000))
			first.Count, remainder.ID, remainder.Count = int32(n/1000), 1, 1
			return m.allocateInNewSession(api.AllocateRequest{Asks: []*api.Ask{first, remainder}})
		}
	}
	const perCallError = "the limits are 100000 and 1000000"
	m.assertLimits(
		limit{"grants in a call", 100_000, perCallError, func(n int) error { return m.sendAsk(api.Ask{Count: int32(n)}) }},
		limit{"hosts in a call", 1_000_000, perCallError, splitAcrossAsks(func(locations []string) *api.Ask { return &api.Ask{Hosts: locations} })},
		limit{"racks in a call", 1_000_000, perCallError, splitAcrossAsks(func(locations []string) *api.Ask { return &api.Ask{Racks: locations} })},
		limit{"gaps", 10_000, "10000 gaps", func(n int) error {
			return m.allocateInNewSession(api.AllocateRequest{Asks: makeSlice(n, func(i int) *api.Ask { return &api.Ask{ID: int32(2*i + 1), Count: 1} })})
		}},
		limit{"preferred hosts", 10_000, "limit is 10000", func(n int) error { return m.sendAsk(api.Ask{Hosts: makeNames(n)}) }},
		limit{"required hosts", 10_000, "limit is 10000", func(n int) error { return m.sendAsk(api.Ask{Hosts: makeNames(n), OnlyHosts: true}) }},
		limit{"racks", 10_000, "limit is 10000", func(n int) error { return m.sendAsk(api.Ask{Racks: makeNames(n)}) }},
		limit{"labels", 1000, "limit is 1000", func(n int) error { return m.sendAsk(api.Ask{Labels: makeNames(n)}) }},
		limit{"a master's labels", 1000, "limit is 1000", func(n int) error { return submitApplication(api.ApplicationSpec{Labels: makeNames(n)}) }},
		limit{"resources", 256, "limit is 256", func(n int) error { return m.sendAsk(api.Ask{Size: makeResources(makeNames(n)...)}) }},
		limit{"a resource's name", kib, "limit is 1024", func(n int) error { return m.sendAsk(api.Ask{Size: makeResources(makeString(n))}) }},
		limit{"a rack's name", kib, "limit is 1024", func(n int) error { return m.sendAsk(api.Ask{Racks: []string{makeString(n)}}) }},
		limit{"a label", kib, "limit is 1024", func(n int) error { return m.sendAsk(api.Ask{Labels: []string{makeString(n)}}) }},
		limit{"a gang's name", kib, "limit is 1024", func(n int) error { return m.sendAsk(api.Ask{Gang: makeString(n)}) }},
		limit{"an amount", maxInt32, "at most 2147483647", func(n int) error { return m.sendAsk(api.Ask{Size: &common.Resources{MemoryMB: int64(n)}}) }},
		limit{"attempts", 100, "from 1 to 100", func(n int) error { return submitApplication(api.ApplicationSpec{MaxAttempts: int32(n)}) }},
		limit{"a session's name", 64 * kib, "limit is 65536", func(n int) error { return submitApplication(api.ApplicationSpec{Name: makeString(n)}) }},
	)
	m.assertRejected("an ask for billions", m.sendAsk(api.Ask{Count: maxInt32}), perCallError)

	var sessionIDs []string
	for range 1001 {
		sessionIDs = append(sessionIDs, m.registerSession())
		require.NoError(t, m.Admin.Containers().KillApplication(ctx, sessionIDs[len(sessionIDs)-1]))
	}
	m.assertRejected("the report before the last 1,000", discardResult(m.Admin.Containers().GetReport(ctx, sessionIDs[0])), "has no session")
	require.NoError(t, discardResult(m.Admin.Containers().GetReport(ctx, sessionIDs[1])))
}

func TestAgents(t *testing.T) {
	m := startManager(t, gib)
	registerAgent := func(name string, labels []string, capacity *common.Resources) error {
		return discardResult(agents.NewAgentsClient(m.Admin.NewThriftClient(agents.AGENTS_PATH)).Join(t.Context(), &agents.Offer{
			Agent: &agents.Agent{Name: name, Instance: "i"}, Host: "h", Folder: "f", Labels: labels, Capacity: capacity, FirstPort: 1, LastPort: 1,
		}, 0))
	}
	m.assertLimits(
		limit{"a name", 253, "1 to 253", func(n int) error { return registerAgent(makeString(n), nil, makeResources()) }},
		limit{"labels", 256, "256 labels", func(n int) error { return registerAgent("a", makeNames(n), makeResources()) }},
		limit{"resources", 256, "256 labels, and as many", func(n int) error { return registerAgent("a", nil, makeResources(makeNames(n)...)) }},
	)
}
