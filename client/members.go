package client

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
)

// Paths of the admin endpoints for membership and backups.
const (
	MembersPath = "/admin/members"
	BackupPath  = "/admin/backup"
)

// The roles of a Member.
const (
	RoleLeader   = "leader"
	RoleFollower = "follower"
	RoleLagging  = "lagging" // a voter that lacks entries committed seconds ago
	RoleJoining  = "joining" // a non-voter that is copying the state
	RoleDown     = "down"
)

// Member is one manager of a group.
type Member struct {
	Name        string `json:"name"`
	Role        string `json:"role"`
	Address     string `json:"address"` // HOST:PORT of the member port
	HTTPAddress string `json:"http_address"`
	LastEntry   uint64 `json:"last_entry"` // index of the last log entry
	Problem     string `json:"problem"`    // connection error or replication lag
	// RecordVersion is the highest record version that its binary can apply, and EnabledRecordVersion is the one that
	// its state uses. Both are zero if it is down, or if the leader's release has no record versions.
	RecordVersion        int `json:"record_version"`
	EnabledRecordVersion int `json:"enabled_record_version"`
}

// ListMembers lists the group's members. It does not require a leader.
func (c *Conn) ListMembers(ctx context.Context) (members []Member, err error) {
	err = c.GetJSON(ctx, MembersPath, &members)
	return members, err
}

// AddMember adds a manager whose data directory is empty and whose member port listens at address.
func (c *Conn) AddMember(ctx context.Context, name, address string) error {
	return c.readResponse(ctx, Request{Method: http.MethodPut, Path: buildMemberPath(name) + "?" + url.Values{"address": {address}}.Encode()}, ignoreBody)
}

// RemoveMember removes the named member from the group, even if it is down.
func (c *Conn) RemoveMember(ctx context.Context, name string) error {
	return c.readResponse(ctx, Request{Method: http.MethodDelete, Path: buildMemberPath(name)}, ignoreBody)
}

// TransferLeadership makes the named member the leader.
func (c *Conn) TransferLeadership(ctx context.Context, name string) error {
	return c.readResponse(ctx, Request{Method: http.MethodPost, Path: buildMemberPath(name) + "/lead"}, ignoreBody)
}

// DownloadBackup passes a backup stream to save. If the stream is interrupted, save is called again with a new one.
func (c *Conn) DownloadBackup(ctx context.Context, save func(io.Reader) error) error {
	var saveErr error
	err := c.readResponse(ctx, Request{Method: http.MethodGet, Path: BackupPath}, func(body io.Reader) error {
		stream := &errorRecordingReader{Reader: body}
		saveErr = save(stream)
		return stream.err
	})
	return cmp.Or(err, saveErr)
}

// errorRecordingReader records read errors, to distinguish them from errors of its consumer.
type errorRecordingReader struct {
	io.Reader
	err error
}

func (r *errorRecordingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

func buildMemberPath(name string) string { return MembersPath + "/" + url.PathEscape(name) }
