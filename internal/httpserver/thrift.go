package httpserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/internal/auth"
	"corona/internal/thriftcodec"
)

const (
	defaultMaxBodyBytes = 16 << 20
	// maxPreallocatedBytes limits the buffer that is allocated from Content-Length. It fits one chunk of container
	// output.
	maxPreallocatedBytes = 3 << 20
	// maxElements bounds the total elements of a call's lists, sets and maps. An empty struct is 1 byte on the wire and
	// about 100 in memory, so the body's size does not bound memory.
	maxElements = 1 << 20
	// maxMessageHeaderBytes covers the version, the sequence number and any method name of the IDL.
	maxMessageHeaderBytes = 256
)

func init() {
	// Generated code would otherwise start a goroutine and a ticker per call to detect a disconnect, which ctx reports.
	thrift.ServerConnectivityCheckInterval = 0
}

// AccessPolicy lists the roles that may call a service. An admin may call every method.
type AccessPolicy struct {
	Roles        auth.Role
	Methods      map[string]auth.Role // overrides Roles for these methods
	MaxBodyBytes int64                // in bytes; zero means 16 MiB
}

func (a AccessPolicy) getRoles(method string) auth.Role {
	if roles, ok := a.Methods[method]; ok {
		return roles
	}
	return a.Roles
}

// MountThrift serves a generated processor at path, in the binary protocol. Handlers identify the caller with
// GetPrincipal or GetTokenIdentity. An error that the IDL does not declare reaches the client as an application exception
// with the error's text, or as status 503 if it is transient.
func (s *Server) MountThrift(path string, processor thrift.TProcessor, access AccessPolicy) {
	methods := processor.ProcessorMap()
	for name := range access.Methods {
		if methods[name] == nil {
			panic("httpserver: " + path + " has no method " + name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(methods)) {
		s.routes = append(s.routes, Route{path, name, access.getRoles(name)})
	}
	access.MaxBodyBytes = cmp.Or(access.MaxBodyBytes, defaultMaxBodyBytes)
	s.router.Post(path, s.requireToken((&thriftService{s, methods, access, slices.Contains(s.options.RawStringPaths, path)}).serveCall))
}

type thriftService struct {
	server         *Server
	methods        map[string]thrift.TProcessorFunction
	access         AccessPolicy
	preservesBytes bool // see Options.RawStringPaths
}

func (s *thriftService) serveCall(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	body, status, err := s.readBody(w, r)
	if err != nil {
		WriteError(w, r, status, err)
		return
	}
	in := &boundedProtocol{InMemoryProtocol: thriftcodec.NewInMemoryProtocol(body), remainingElements: maxElements}
	name, messageType, sequence, err := in.ReadMessageBegin(ctx)
	if err != nil {
		WriteError(w, r, http.StatusBadRequest, fmt.Errorf("expected a call in Thrift's binary protocol, without a frame: %w", err))
		return
	}
	reply := thriftcodec.NewMessageBuffer()
	defer reply.Release()
	method := s.methods[name]
	if method == nil || messageType != thrift.CALL {
		exceptionType, err := int32(thrift.UNKNOWN_METHOD), fmt.Errorf("%s has no method %.80q", r.URL.Path, name)
		if messageType != thrift.CALL {
			exceptionType, err = thrift.INVALID_MESSAGE_TYPE_EXCEPTION, fmt.Errorf("message type is %d, expected %d (CALL)", messageType, thrift.CALL)
		}
		// Most Apache Thrift clients read the body only if the status is 200.
		encodeException(reply, name, sequence, exceptionType, err)
		writeMessage(w, http.StatusOK, reply.Bytes())
		return
	}
	if err := checkRole(ctx, s.access.getRoles(name), name); err != nil {
		WriteError(w, r, http.StatusForbidden, err)
		return
	}
	out := thrift.TProtocol(reply)
	if !s.preservesBytes {
		out = utf8Protocol{reply}
	}
	decoded, failure := method.Process(ctx, sequence, in, out)
	switch {
	case failure == nil:
	case s.server.isTransient(failure) || ctx.Err() != nil:
		WriteError(w, r, http.StatusServiceUnavailable, failure)
		return
	case !decoded:
		encodeException(reply, name, sequence, thriftcodec.ExceptionMalformed, failure)
	case failure.TExceptionType() != thrift.TExceptionTypeCompiled:
		// Generated code wrote INTERNAL_ERROR, which clients retry, but the handler rejected the call.
		encodeException(reply, name, sequence, thriftcodec.ExceptionRejected, failure)
	}
	writeMessage(w, http.StatusOK, reply.Bytes())
}

func (s *thriftService) readBody(w http.ResponseWriter, r *http.Request) (*thrift.TMemoryBuffer, int, error) {
	limit := s.access.MaxBodyBytes
	if r.ContentLength <= limit {
		body := thrift.NewTMemoryBufferLen(int(min(r.ContentLength, maxPreallocatedBytes)) + bytes.MinRead)
		_, err := body.ReadFrom(LimitBody(w, r, limit))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); !tooLarge {
			return body, http.StatusBadRequest, err
		}
	}
	return nil, http.StatusRequestEntityTooLarge, fmt.Errorf("the body of a call to %s may have at most %d bytes", r.URL.Path, limit)
}

func isThriftRequest(r *http.Request) bool {
	return strings.Contains(r.Header.Get("Content-Type"), "thrift")
}

type messagePrefixKey struct{}

// peekThriftHeader stores the first bytes of a Thrift request in its context, so that every error response can include
// the call's name and sequence number. If it returns false, it has sent the response.
func peekThriftHeader(w http.ResponseWriter, r *http.Request) (*http.Request, bool) {
	if !isThriftRequest(r) {
		return r, true
	}
	prefix, err := io.ReadAll(io.LimitReader(r.Body, maxMessageHeaderBytes))
	r = r.WithContext(context.WithValue(r.Context(), messagePrefixKey{}, prefix))
	if err != nil {
		WriteError(w, r, http.StatusBadRequest, fmt.Errorf("cannot read the request body: %w", err))
		return r, false
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(prefix), r.Body), r.Body}
	return r, true
}

// writeException encodes cause as an application exception, because some Apache Thrift clients decode the body for any status.
func writeException(w http.ResponseWriter, r *http.Request, status int, cause error) {
	prefix, _ := r.Context().Value(messagePrefixKey{}).([]byte)
	name, _, sequence, err := thriftcodec.NewInMemoryProtocol(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(prefix)}).ReadMessageBegin(context.Background())
	if err != nil {
		name, sequence = "", 0
	}
	exceptionType := thriftcodec.ExceptionRejected
	switch {
	case status == http.StatusServiceUnavailable:
		exceptionType = thriftcodec.ExceptionRetryable
	case status == http.StatusBadRequest && err != nil:
		exceptionType = thriftcodec.ExceptionMalformed
	}
	message := thriftcodec.NewMessageBuffer()
	defer message.Release()
	encodeException(message, name, sequence, exceptionType, cause)
	writeMessage(w, status, message.Bytes())
}

func encodeException(out *thriftcodec.MessageBuffer, method string, sequence, exceptionType int32, err error) {
	ctx := context.Background()
	_ = out.WriteMessageBegin(ctx, method, thrift.EXCEPTION, sequence) // writes to memory do not fail
	_ = thrift.NewTApplicationException(exceptionType, err.Error()).Write(ctx, utf8Protocol{out})
}

// utf8Protocol replaces invalid UTF-8 in string fields with U+FFFD. File names, arguments and diagnostics may have
// any bytes, and one invalid string makes the entire reply undecodable for Apache Thrift clients.
type utf8Protocol struct{ *thriftcodec.MessageBuffer }

func (p utf8Protocol) WriteString(ctx context.Context, value string) error {
	return p.MessageBuffer.WriteString(ctx, strings.ToValidUTF8(value, "\uFFFD"))
}

func writeMessage(w http.ResponseWriter, status int, message []byte) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(stallTimeout))
	w.Header().Set("Content-Type", auth.ThriftContentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(message)))
	w.WriteHeader(status)
	_, _ = w.Write(message) // a disconnected client retries
}

// boundedProtocol limits the declared collection lengths, from which generated code allocates. The library checks only
// that the body has enough bytes for them.
type boundedProtocol struct {
	thriftcodec.InMemoryProtocol
	remainingElements int // of maxElements
}

func (p *boundedProtocol) ReadListBegin(ctx context.Context) (thrift.TType, int, error) {
	element, size, err := p.InMemoryProtocol.ReadListBegin(ctx)
	return element, size, p.reserveElements(size, err)
}

func (p *boundedProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	element, size, err := p.InMemoryProtocol.ReadSetBegin(ctx)
	return element, size, p.reserveElements(size, err)
}

func (p *boundedProtocol) ReadMapBegin(ctx context.Context) (thrift.TType, thrift.TType, int, error) {
	key, value, size, err := p.InMemoryProtocol.ReadMapBegin(ctx)
	return key, value, size, p.reserveElements(size, err)
}

func (p *boundedProtocol) reserveElements(size int, err error) error {
	p.remainingElements -= size
	if err == nil && p.remainingElements < 0 {
		return fmt.Errorf("the call's collections declare %d elements in total, limit is %d", maxElements-p.remainingElements, maxElements)
	}
	return err
}
