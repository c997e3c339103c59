package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"corona/internal/auth"
	"corona/internal/retry"
)

const (
	initialRetryDelay = 10 * time.Millisecond
	maxRetryDelay     = 250 * time.Millisecond
	pingPeriod        = 2 * time.Second
)

// Request is an HTTP request to a manager.
type Request struct {
	Method string
	Path   string // includes the query string
	Header http.Header
	Body   io.ReaderAt // Size bytes, read again for each attempt
	Size   int64
}

// StatusError is an HTTP error response, such as 401 for an invalid token or 403 for an insufficient role.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return e.Message }

// ErrUnreachable is wrapped by the error of a call that no manager responded to. The call may still have been applied.
var ErrUnreachable = errors.New("no manager responded")

type callIDKey struct{}

// WithCallID sets the idempotency key of calls made with the returned context, so that the caller can retry them safely.
func WithCallID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, callIDKey{}, id)
}

// Do sends request with retries, and returns a response whose status is below 400. The caller closes its body.
func (c *Conn) Do(ctx context.Context, request Request) (*http.Response, error) {
	return c.sendWithRetry(ctx, request, nil)
}

// readResponse sends request and passes the response body to read. An error from read causes a retry.
func (c *Conn) readResponse(ctx context.Context, request Request, read func(io.Reader) error) error {
	_, err := c.sendWithRetry(ctx, request, func(r *http.Response) error { return read(r.Body) }) //nolint:bodyclose // sendWithRetry closes it.
	return err
}

// sendWithRetry tries the managers round-robin. If read is not nil, it consumes and closes the body in each attempt.
func (c *Conn) sendWithRetry(ctx context.Context, request Request, read func(*http.Response) error) (*http.Response, error) {
	callID, hasCallID := ctx.Value(callIDKey{}).(string)
	if !hasCallID {
		callID = rand.Text()
	}
	var deadline time.Time
	firstIndex, backoff, wasReached := int(c.currentIndex.Load()), retry.NewBackoff(initialRetryDelay, maxRetryDelay), false
	for attempt := 0; ; attempt++ {
		index := (firstIndex + attempt) % len(c.baseURLs)
		response, err := c.attemptRequest(ctx, c.baseURLs[index], request, callID, read)
		statusErr, isStatusErr := errors.AsType[*StatusError](err)
		switch {
		case err == nil || isStatusErr && statusErr.Code < http.StatusBadGateway:
			c.currentIndex.Store(int32(index))
			c.hasResponded.Store(true)
			return response, err
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		}
		wasReached = wasReached || isStatusErr || errors.Is(err, errConnectionInterrupted)
		if deadline.IsZero() {
			deadline = time.Now().Add(c.options.RetryTimeout)
		}
		if (attempt+1)%len(c.baseURLs) != 0 {
			continue
		}
		// Fail fast if no manager has ever been reached, because the address is probably wrong.
		if !wasReached && !c.hasResponded.Load() || time.Now().After(deadline) {
			return nil, c.newUnreachableError(err)
		}
		delay := backoff.NextDelay()
		if err := retry.Sleep(ctx, delay/2+mathrand.N(delay)); err != nil {
			return nil, err
		}
	}
}

func (c *Conn) newUnreachableError(cause error) error {
	err := fmt.Errorf("%w at %s: %w", ErrUnreachable, strings.Join(c.options.Addrs, ", "), cause)
	if _, isNotTLS := errors.AsType[tls.RecordHeaderError](cause); isNotTLS || errors.Is(cause, errConnectionInterrupted) {
		return fmt.Errorf("%w; is that a manager's HTTP port (%s by default)?", err, defaultPort)
	}
	if errors.Is(cause, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w; start one with `corona dev` or `corona serve`, or set %s", err, AddrEnv)
	}
	return err
}

var errConnectionInterrupted = errors.New("connection interrupted")

func (c *Conn) attemptRequest(ctx context.Context, baseURL string, request Request, callID string, read func(*http.Response) error) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer c.startLivenessCheck(ctx, baseURL, cancel)()
	response, err := c.sendRequest(ctx, baseURL, request, callID)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	switch {
	case response.StatusCode >= http.StatusBadRequest:
		defer response.Body.Close()
		return nil, readStatusError(response)
	case read != nil:
		defer response.Body.Close()
		if err := read(response); err != nil {
			return nil, fmt.Errorf("%w: %w", errConnectionInterrupted, err)
		}
	}
	return response, nil
}

func (c *Conn) sendRequest(ctx context.Context, baseURL string, request Request, callID string) (*http.Response, error) {
	httpRequest, err := http.NewRequestWithContext(ctx, request.Method, baseURL+request.Path, request.newBodyReader())
	if err != nil {
		return nil, err
	}
	httpRequest.ContentLength = request.Size
	maps.Copy(httpRequest.Header, request.Header)
	httpRequest.Header.Set("Authorization", "Bearer "+c.options.Token)
	httpRequest.Header.Set(auth.CallIDHeader, callID)
	response, err := c.transport.RoundTrip(httpRequest) // unlike http.Client, this follows no redirect
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = fmt.Errorf("%w: %w", errConnectionInterrupted, err)
	}
	return response, err
}

func (r Request) newBodyReader() io.Reader {
	if r.Size == 0 {
		return nil
	}
	if bytesReader, ok := r.Body.(*bytes.Reader); ok && bytesReader.Size() == r.Size {
		return new(*bytesReader) // net/http sends this type in one write with the header
	}
	return io.NewSectionReader(r.Body, 0, r.Size)
}

// startLivenessCheck pings baseURL and cancels the call if a ping fails, unless there is only one manager. A long poll
// cannot otherwise be distinguished from a stopped process, whose connections stay open.
func (c *Conn) startLivenessCheck(ctx context.Context, baseURL string, cancel context.CancelCauseFunc) (stop func()) {
	if len(c.baseURLs) == 1 {
		return func() {}
	}
	ctx, stopPings := context.WithCancel(ctx)
	timer := time.AfterFunc(pingPeriod, func() {
		for ctx.Err() == nil {
			pingCtx, cancelPing := context.WithTimeout(ctx, pingPeriod)
			if response, err := c.sendRequest(pingCtx, baseURL, Request{Method: http.MethodHead, Path: auth.PingPath}, ""); err == nil {
				response.Body.Close()
				<-pingCtx.Done()
			} else if ctx.Err() == nil {
				cancel(fmt.Errorf("%w: ping to %s failed (timeout %v)", errConnectionInterrupted, baseURL, pingPeriod))
			}
			cancelPing()
		}
	})
	return func() {
		timer.Stop()
		stopPings()
	}
}

func readStatusError(response *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	message, err := strconv.Unquote(response.Header.Get(auth.ErrorHeader))
	if err != nil {
		message = cmp.Or(strings.TrimSpace(string(body)), response.Status)
	}
	return &StatusError{response.StatusCode, message}
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel(nil)
	return c.ReadCloser.Close()
}

func ignoreBody(io.Reader) error { return nil }

// GetJSON decodes the response of a JSON API path, such as /api/v1/status, into result.
func (c *Conn) GetJSON(ctx context.Context, path string, result any) error {
	return c.readResponse(ctx, Request{Method: http.MethodGet, Path: path}, newJSONReader(result))
}

// PostJSON posts body to a JSON API path and decodes the response into result. body and result may be nil.
func (c *Conn) PostJSON(ctx context.Context, path string, body, result any) error {
	request := Request{Method: http.MethodPost, Path: path}
	if body != nil {
		encodedBody, err := json.Marshal(body)
		if err != nil {
			return err
		}
		request.Header, request.Body, request.Size = http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(encodedBody), int64(len(encodedBody))
	}
	return c.readResponse(ctx, request, newJSONReader(result))
}

func newJSONReader(result any) func(io.Reader) error {
	if result == nil {
		return ignoreBody
	}
	return func(body io.Reader) error { return json.NewDecoder(body).Decode(result) }
}
