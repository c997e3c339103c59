package forwarding

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"time"

	"corona/internal/auth"
	"corona/internal/httpserver"
)

const (
	// httpForwardTimeout bounds a request's wait for a leader. After the resulting 503, clients try another member.
	httpForwardTimeout = 5 * time.Second
	readHeaderTimeout  = 2 * time.Second
	writeTimeout       = 30 * time.Second
	maxStreams         = 100_000

	// maxBufferedBodyBytes is the largest body that is buffered for a retry. A larger one is streamed once.
	maxBufferedBodyBytes = 1 << 20
	// Bodies are buffered before authentication, so those above smallBodyBytes share bodyBudgetBytes.
	smallBodyBytes  = 16 << 10
	bodyBudgetBytes = 64 << 20

	originAddressHeader = "Corona-Origin-Address"
	originTLSHeader     = "Corona-Origin-Tls"
	// statusRetry marks an attempt that did not reach a current leader. It is never sent to a client.
	statusRetry = http.StatusMisdirectedRequest
)

var errNoLeader = errors.New("the group has no leader that this member can reach; is a majority of its members running?")

// ForwardHTTP is the middleware for httpserver.Options.Forward. It serves each request with the leader's local handler.
func (f *Forwarder) ForwardHTTP(local http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := f.bufferBody(w, r)
		defer f.bufferedBodyBytes.Add(-body.reservedBytes)
		if err != nil {
			httpserver.WriteError(w, r, http.StatusBadRequest, err)
			return
		}
		if r.Header.Get(auth.CallIDHeader) == "" {
			r.Header.Set(auth.CallIDHeader, f.newCallID())
		}
		isServed := false
		f.retryOnLeader(r.Context(), httpForwardTimeout, func(route *route) bool {
			r, handler := r.WithContext(r.Context()), local
			r.Body = body.newReader()
			if route.LocalTerm == nil {
				handler = route.client
			}
			isServed = serveInTerm(route.ctx, handler, w, r)
			return isServed || body.remainder != nil
		})
		if !isServed {
			httpserver.WriteError(w, r, http.StatusServiceUnavailable, errNoLeader)
		}
	})
}

// StartHTTPServer starts to serve the requests that other members forward, with the routes of target.
func (f *Forwarder) StartHTTPServer(target *httpserver.Server) {
	local := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, _ := netip.ParseAddr(r.Header.Get(originAddressHeader)) // the zero Addr is treated as a remote client
		target.ServeForwarded(w, r, origin, r.Header.Get(originTLSHeader) == "true")
	})
	server := &http.Server{
		Protocols:         newUnencryptedHTTP2(),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerStream: 256 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1},
		ReadHeaderTimeout: readHeaderTimeout,
		BaseContext:       func(net.Listener) context.Context { return f.ctx },
		ErrorLog:          log.New(f.log, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if term := f.waitForLocalTerm(r.Context()); term == nil || !serveInTerm(term, local, w, r) {
				w.WriteHeader(statusRetry)
			}
		}),
	}
	listener := f.network.Listen(httpProtocol)
	context.AfterFunc(f.ctx, func() { _ = server.Close() })
	f.workers.Go(func() { _ = server.Serve(listener) })
}

// bufferedBody is a request body. It can be read repeatedly only if remainder is nil.
type bufferedBody struct {
	prefix        []byte
	remainder     io.Reader
	reservedBytes int64 // of Forwarder.bufferedBodyBytes
}

func (f *Forwarder) bufferBody(w http.ResponseWriter, r *http.Request) (buffered bufferedBody, err error) {
	if r.ContentLength == 0 {
		return buffered, nil
	}
	const unlimited = 1 << 62 // each handler enforces a limit
	body, size := httpserver.LimitBody(w, r, unlimited), r.ContentLength
	if size < 0 { // no Content-Length
		size = maxBufferedBodyBytes
	}
	if size > maxBufferedBodyBytes {
		return bufferedBody{remainder: body}, nil
	}
	if size > smallBodyBytes {
		if f.bufferedBodyBytes.Add(size) > bodyBudgetBytes {
			f.bufferedBodyBytes.Add(-size)
			return bufferedBody{remainder: body}, nil
		}
		buffered.reservedBytes = size
	}
	buffered.prefix, err = io.ReadAll(io.LimitReader(body, size+1))
	if int64(len(buffered.prefix)) > size {
		buffered.remainder = body
	}
	return buffered, err
}

func (b bufferedBody) newReader() io.ReadCloser {
	if b.remainder != nil {
		return io.NopCloser(io.MultiReader(bytes.NewReader(b.prefix), b.remainder))
	}
	return io.NopCloser(bytes.NewReader(b.prefix))
}

// serveInTerm runs handler with a context that term cancels. It returns false if nothing was written to w and r should
// be retried on the next leader.
func serveInTerm(term context.Context, handler http.Handler, w http.ResponseWriter, r *http.Request) bool {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	writer := &attemptWriter{ResponseWriter: w, term: term, header: http.Header{}}
	handler.ServeHTTP(writer, r.WithContext(ctx))
	if writer.isStreaming && term.Err() != nil {
		panic(http.ErrAbortHandler) // after a normal EOF the client could not detect the truncation
	}
	if writer.status == 0 && term.Err() != nil {
		return false
	}
	return writer.startResponse()
}

// attemptWriter discards a response whose status is statusRetry, or 503 after term has ended.
type attemptWriter struct {
	http.ResponseWriter
	term        context.Context
	header      http.Header
	status      int
	isDiscarded bool
	isStreaming bool // flushed without a Content-Length
}

func (w *attemptWriter) Header() http.Header { return w.header }

func (w *attemptWriter) WriteHeader(status int) {
	if w.status != 0 || status < http.StatusOK {
		return
	}
	w.status, w.isDiscarded = status, status == statusRetry || status == http.StatusServiceUnavailable && w.term.Err() != nil
	if !w.isDiscarded {
		maps.Copy(w.ResponseWriter.Header(), w.header)
		w.ResponseWriter.WriteHeader(status)
	}
}

// startResponse writes status 200 unless a status is set, and reports whether the response is sent to the client.
func (w *attemptWriter) startResponse() bool {
	w.WriteHeader(http.StatusOK)
	return !w.isDiscarded
}

func (w *attemptWriter) Write(p []byte) (int, error) {
	if !w.startResponse() {
		return len(p), nil
	}
	defer w.setWriteTimeout()()
	return w.ResponseWriter.Write(p)
}

// setWriteTimeout bounds one write. The caller clears the deadline, because a stream may be idle between writes.
func (w *attemptWriter) setWriteTimeout() (clearDeadline func()) {
	controller := http.NewResponseController(w.ResponseWriter)
	_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	return func() { _ = controller.SetWriteDeadline(time.Time{}) }
}

// FlushError is called by http.ResponseController.
func (w *attemptWriter) FlushError() error {
	if !w.startResponse() {
		return nil
	}
	w.isStreaming = w.header.Get("Content-Length") == ""
	defer w.setWriteTimeout()()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *attemptWriter) Flush()                      { _ = w.FlushError() }
func (w *attemptWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
