package web

import (
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"

	"corona/clustermanager/query"
	"corona/internal/httpserver"
)

// APIRoot is the path prefix of the JSON API.
const APIRoot = "/api/v1"

const maxBodyBytes = 16 << 20

// openAPI is generated from the endpoints by TestOpenAPIFileMatchesEndpoints.
//
//go:embed openapi.json
var openAPI []byte

// endpoint is one operation of the JSON API.
type endpoint struct {
	method, path         string
	level                accessLevel
	summary              string
	parameters           []queryParameter
	bodyType, resultType reflect.Type // nil if absent
	handler              func(w http.ResponseWriter, r *http.Request) (any, error)
}

type queryParameter struct {
	name, description string
	choices           []string
	isInteger         bool
}

func newGetEndpoint[T any](path, summary string, read func(*http.Request) (T, error), parameters ...queryParameter) endpoint {
	return endpoint{
		method: http.MethodGet, path: path, level: accessRead, summary: summary, parameters: parameters, resultType: reflect.TypeFor[T](),
		handler: func(_ http.ResponseWriter, r *http.Request) (any, error) { return read(r) },
	}
}

func newListEndpoint[T any](path, summary string, read func(*http.Request, query.Query) (query.Page[T], error), parameters ...queryParameter) endpoint {
	return newGetEndpoint(path, summary, func(r *http.Request) (query.Page[T], error) {
		q, err := parseQuery(r)
		if err != nil {
			return query.Page[T]{}, err
		}
		return read(r, q)
	}, append(parameters,
		queryParameter{name: "offset", description: "The number of items to skip", isInteger: true},
		queryParameter{name: "limit", description: "The maximum number of items to return, 100 by default. The response contains the applied limit", isInteger: true},
	)...)
}

// newQueryEndpoint returns a list endpoint that has no path parameters.
func newQueryEndpoint[T any](path, summary string, read func(query.Query) (query.Page[T], error), parameters ...queryParameter) endpoint {
	return newListEndpoint(path, summary, func(_ *http.Request, q query.Query) (query.Page[T], error) { return read(q) }, parameters...)
}

// newPostEndpoint returns a POST endpoint. In or Out is noContent if the request or response has no body.
func newPostEndpoint[In, Out any](path string, level accessLevel, summary string, execute func(*http.Request, In) (Out, error)) endpoint {
	operation := endpoint{method: http.MethodPost, path: path, level: level, summary: summary}
	operation.bodyType, operation.resultType = getContentType[In](), getContentType[Out]()
	operation.handler = func(w http.ResponseWriter, r *http.Request) (any, error) {
		var body In
		if operation.bodyType != nil {
			if err := decodeBody(w, r, level, &body); err != nil {
				return nil, err
			}
		}
		return execute(r, body)
	}
	return operation
}

// newActionEndpoint returns a POST endpoint without a request or response body.
func newActionEndpoint(path string, level accessLevel, summary string, execute func(*http.Request) error) endpoint {
	return newPostEndpoint(path, level, summary, func(r *http.Request, _ noContent) (noContent, error) { return noContent{}, execute(r) })
}

type noContent struct{}

func getContentType[T any]() reflect.Type {
	if contentType := reflect.TypeFor[T](); contentType != reflect.TypeFor[noContent]() {
		return contentType
	}
	return nil
}

func decodeBody(w http.ResponseWriter, r *http.Request, level accessLevel, target any) error {
	limit := int64(1 << 10)
	if level != accessPublic {
		limit = maxBodyBytes
	}
	decoder := json.NewDecoder(httpserver.LimitBody(w, r, limit))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(target); {
	case errors.Is(err, io.EOF):
		return newStatusError(http.StatusBadRequest, "this endpoint requires a JSON body; %s/openapi.json describes it", APIRoot)
	case isErrorType[*http.MaxBytesError](err):
		return newStatusError(http.StatusRequestEntityTooLarge, "the request body is too large: expected at most %d bytes", limit)
	case err != nil:
		return newStatusError(http.StatusBadRequest, "invalid request body: %w", err)
	}
	return nil
}

func (s *site) mountAPI() {
	for _, operation := range s.listEndpoints() {
		s.mountRoute(operation.method+" "+APIRoot+operation.path, operation.level, httpserver.WriteError, func(w http.ResponseWriter, r *http.Request) error {
			result, err := operation.handler(w, r)
			switch {
			case err != nil:
				return err
			case operation.resultType != nil:
				writeJSON(w, result)
			default:
				if operation.level != accessPublic {
					s.Queries.InvalidateCache()
					s.Log.Info().Str("by", getPrincipal(r).User).Str("path", r.URL.EscapedPath()).Msg("executed an API command")
				}
				w.WriteHeader(http.StatusNoContent)
			}
			return nil
		})
	}
	s.mountRoute(APIRoot+"/*", accessPublic, httpserver.WriteError, func(_ http.ResponseWriter, r *http.Request) error {
		return newStatusError(http.StatusNotFound, "endpoint %s %.100q not found; %s/openapi.json lists the endpoints", r.Method, r.URL.Path, APIRoot)
	})
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has disconnected
}
