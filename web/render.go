package web

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"corona/clustermanager/query"
	"corona/internal/httpserver"
)

//go:embed templates static
var embeddedFiles embed.FS

func newStaticHandler() http.Handler {
	static, _ := fs.Sub(embeddedFiles, "static")
	server := http.StripPrefix("/static", http.FileServerFS(static))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=300")
		server.ServeHTTP(w, r)
	})
}

// loadTemplates returns the page templates by name. They are parsed on first use, to keep CLI startup fast.
var loadTemplates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(templateFuncs).ParseFS(embeddedFiles, "templates/layout.html", "templates/parts.html"))
	entries, _ := fs.ReadDir(embeddedFiles, "templates/pages")
	pages := map[string]*template.Template{}
	for _, entry := range entries {
		pages[strings.TrimSuffix(entry.Name(), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(embeddedFiles, "templates/pages/"+entry.Name()))
	}
	return pages
})

// page is the root value of every template. Data holds the page-specific part.
type page struct {
	Title, Section string
	Version        string
	Now            int64
	Query          query.Query
	Path           string
	Data           any

	values url.Values
}

func (s *site) newPage(r *http.Request, section string) *page {
	return &page{Title: section, Section: section, Version: s.Version, Now: time.Now().UnixMilli(), Path: r.URL.EscapedPath(), values: r.URL.Query()}
}

// Default and maximum row count of a page.
const (
	defaultPageRows = 50
	maxPageRows     = 500
)

// mountPage serves the template name. loadData receives no identity, so every viewer gets the same page.
func (s *site) mountPage(pattern, section, name string, loadData func(*http.Request, *page) (any, error)) {
	s.mountRoute("GET "+pattern, accessRead, s.writeErrorPage, func(w http.ResponseWriter, r *http.Request) (err error) {
		start, p := time.Now(), s.newPage(r, section)
		if p.Query, err = parseQuery(r); err != nil {
			return err
		}
		p.Query.Limit = min(cmp.Or(p.Query.Limit, defaultPageRows), maxPageRows)
		if p.Data, err = loadData(httpserver.StripIdentity(r), p); err != nil {
			return err
		}
		s.renderPage(w, http.StatusOK, name, p, start)
		return nil
	})
}

func (s *site) writeErrorPage(w http.ResponseWriter, r *http.Request, status int, err error) {
	p := s.newPage(r, "")
	p.Title, p.Data = http.StatusText(status), err.Error()
	s.renderPage(w, status, "error", p, time.Now())
}

// The refresh interval is proportional to the render time, which bounds the CPU load of each open page.
const (
	refreshHeader      = "Corona-Refresh-Ms"
	refreshFactor      = 300
	minRefreshInterval = 2 * time.Second
	maxRefreshInterval = 10 * time.Second
)

func (s *site) renderPage(w http.ResponseWriter, status int, name string, p *page, start time.Time) {
	var text bytes.Buffer
	if err := loadTemplates()[name].Execute(&text, p); err != nil {
		s.Log.Error().Err(err).Str("page", name).Msg("template execution failed")
		http.Error(w, "page rendering failed; see the manager's log", http.StatusInternalServerError)
		return
	}
	refreshInterval := min(max(refreshFactor*time.Since(start), minRefreshInterval), maxRefreshInterval)
	w.Header().Set(refreshHeader, strconv.FormatInt(refreshInterval.Milliseconds(), 10))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	w.WriteHeader(status)
	_, _ = text.WriteTo(w)
}

func (p *page) GetParam(name string) string { return p.values.Get(name) }

// BuildURL returns the page's URL at offset 0, with the name and value pairs set. An empty value removes its name.
func (p *page) BuildURL(pairs ...string) string {
	values := maps.Clone(p.values)
	values.Del("offset")
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	maps.DeleteFunc(values, func(_ string, items []string) bool { return strings.Join(items, "") == "" })
	return appendQueryString(p.Path, values)
}

// FormatAge formats the time from the epoch milliseconds millis to p.Now, in whole seconds.
func (p *page) FormatAge(millis int64) string {
	return query.FormatDuration(max((p.Now-millis)/1000*1000, 1000))
}

// link is a filter option or a sortable column heading.
type link struct {
	Text, URL string
	Current   bool
	Class     string
	Order     string // aria-sort value of a heading: ascending, descending or empty
}

// BuildTabs returns one link per value of the parameter name, after a defaultLabel link that removes the parameter.
func (p *page) BuildTabs(name, defaultLabel string, values []string) []link {
	current := p.GetParam(name)
	tabs := []link{{Text: defaultLabel, URL: p.BuildURL(name, ""), Current: current == "" || strings.EqualFold(current, defaultLabel)}}
	for _, value := range values {
		if value != defaultLabel {
			tabs = append(tabs, link{Text: value, URL: p.BuildURL(name, value), Current: strings.EqualFold(current, value)})
		}
	}
	return tabs
}

// BuildHeading returns a column heading that sorts by key, or reverses the order if key is already selected.
func (p *page) BuildHeading(text, key, class string) link {
	heading, ascendingKey := link{Text: text, URL: p.BuildURL("sort", key), Class: class}, strings.TrimPrefix(key, "-")
	switch p.Query.Sort {
	case ascendingKey:
		heading.Order, heading.URL = "ascending", p.BuildURL("sort", "-"+ascendingKey)
	case "-" + ascendingKey:
		heading.Order, heading.URL = "descending", p.BuildURL("sort", ascendingKey)
	}
	return heading
}

// BuildFilterChips returns a removal link for each named filter that is set.
func (p *page) BuildFilterChips(names ...string) (chips []link) {
	for _, name := range names {
		if value := p.GetParam(name); value != "" {
			chips = append(chips, link{Text: name + ": " + value, URL: p.BuildURL(name, "")})
		}
	}
	return chips
}

// GetPreservedParams returns the parameters that the search form resubmits.
func (p *page) GetPreservedParams() url.Values {
	preserved := maps.Clone(p.values)
	preserved.Del("q")
	preserved.Del("offset")
	return preserved
}

// IsFiltered reports whether the URL has a filter or an offset.
func (p *page) IsFiltered() bool {
	return slices.ContainsFunc([]string{"q", "state", "type", "user", "pool", "rack", "group", "offset"}, func(name string) bool { return p.GetParam(name) != "" })
}

type pager struct {
	From, To, Total int
	Previous, Next  string
}

// BuildPager returns the row range and the navigation links for a list of total rows.
func (p *page) BuildPager(total int) pager {
	offset, limit := p.Query.Offset, p.Query.Limit
	result := pager{From: min(offset+1, total), To: min(offset+limit, total), Total: total}
	if offset > 0 {
		result.Previous = p.BuildURL("offset", strconv.Itoa(max(min(offset, total)-limit, 0)))
	}
	if result.To < total {
		result.Next = p.BuildURL("offset", strconv.Itoa(result.To))
	}
	return result
}
