package web

import (
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"corona/clustermanager/query"
)

const maxSearchBytes = 256

// parseQuery parses the filter, sort and pagination parameters that pages and API endpoints share.
func parseQuery(r *http.Request) (q query.Query, err error) {
	values := r.URL.Query()
	q = query.Query{
		Search: values.Get("q"), State: strings.ToLower(values.Get("state")), Type: strings.ToUpper(values.Get("type")),
		Users: parseListParameter(values, "user"), Pools: parseListParameter(values, "pool"), Rack: values.Get("rack"), Sort: values.Get("sort"),
	}
	if len(q.Search) > maxSearchBytes {
		return q, newStatusError(http.StatusBadRequest, "parameter q has %d bytes, limit is %d bytes", len(q.Search), maxSearchBytes)
	}
	if q.Offset, err = parseCountParameter(values, "offset"); err == nil {
		q.Limit, err = parseCountParameter(values, "limit")
	}
	return q, err
}

// parseListParameter returns the items of the named parameters, which may be repeated or comma-separated.
func parseListParameter(values url.Values, names ...string) (items []string) {
	for _, name := range names {
		for item := range strings.SplitSeq(strings.Join(values[name], ","), ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// parseCountParameter parses a non-negative integer parameter. It returns zero if the parameter is absent.
func parseCountParameter(values url.Values, name string) (int, error) {
	text := values.Get(name)
	number, err := strconv.ParseUint(text, 10, 31)
	if text != "" && err != nil {
		return 0, newStatusError(http.StatusBadRequest, "parameter %s is %.40q, expected a whole number from 0 to %d", name, text, math.MaxInt32)
	}
	return int(number), nil
}

func EncodeQuery(q query.Query) url.Values {
	values := url.Values{}
	for name, value := range map[string]string{
		"q": q.Search, "state": q.State, "type": q.Type, "user": strings.Join(q.Users, ","), "pool": strings.Join(q.Pools, ","),
		"rack": q.Rack, "sort": q.Sort,
	} {
		if value != "" {
			values.Set(name, value)
		}
	}
	for name, number := range map[string]int{"offset": q.Offset, "limit": q.Limit} {
		if number != 0 {
			values.Set(name, strconv.Itoa(number))
		}
	}
	return values
}

func appendQueryString(path string, values url.Values) string {
	if len(values) == 0 {
		return path
	}
	return path + "?" + values.Encode()
}
