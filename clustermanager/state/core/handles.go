package core

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"corona/clustermanager/state/record"
)

// handleGenerator generates handles of the form yyyyMMddHHmm.N, and is also the record that stores its value. The
// counter N is never reset, so a restart within the same minute repeats no handle.
type handleGenerator struct {
	firstPrefix, prefix string
	counter             uint64
}

func (*handleGenerator) Kind() record.Kind  { return record.KindHandleGeneratorSet }
func (r *handleGenerator) Apply(s *Cluster) { s.handles = *r }

func (r *handleGenerator) CodeFields(c *record.Codec, _ *Cluster) {
	c.CodeString(&r.firstPrefix)
	c.CodeString(&r.prefix)
	c.CodeInt(&r.counter)
}

// RenewHandlePrefix advances the handle prefix to the minute of s.Now. The prefix never decreases.
func (s *Cluster) RenewHandlePrefix() {
	updated := s.handles
	updated.prefix = max(updated.prefix, time.UnixMilli(s.Now).UTC().Format("200601021504"))
	updated.firstPrefix = cmp.Or(updated.firstPrefix, updated.prefix)
	s.AppendAndApply(s, &updated)
}

func (s *Cluster) SkipHandles(advanceCounter func(int64) int64) {
	updated := s.handles
	updated.counter = uint64(advanceCounter(int64(updated.counter)))
	s.AppendAndApply(s, &updated)
}

// AllocateHandle returns a handle that it has never returned before.
func (s *Cluster) AllocateHandle() string {
	updated := s.handles
	for {
		updated.counter++
		if handle := updated.prefix + "." + strconv.FormatUint(updated.counter, 10); s.Sessions.Find(handle) == nil {
			s.AppendAndApply(s, &updated)
			return handle
		}
	}
}

func parseHandle(handle string) (prefix string, counter uint64, ok bool) {
	prefix, digits, _ := strings.Cut(handle, ".")
	counter, err := strconv.ParseUint(digits, 10, 64)
	_, prefixErr := strconv.ParseUint(prefix, 10, 64)
	return prefix, counter, err == nil && prefixErr == nil && len(digits) <= 20
}

// isValidHandle reports whether AllocateHandle could have returned handle.
func (s *Cluster) isValidHandle(handle string) bool {
	prefix, _, ok := parseHandle(handle)
	return ok && len(prefix) == len(s.handles.prefix) && s.handles.firstPrefix <= prefix && prefix <= s.handles.prefix
}

// GetHistoryLocation returns the directory or URL to which the job tracker of handle writes its history.
func (s *Cluster) GetHistoryLocation(handle string) string {
	prefix, counter, _ := parseHandle(handle)
	root, directory := s.Config.Sessions.HistoryDir, fmt.Sprint(prefix, ".", counter/uint64(s.Config.Sessions.SessionsPerDir))
	if strings.Contains(root, "://") {
		return strings.TrimSuffix(root, "/") + "/" + directory
	}
	return path.Join(root, directory)
}
