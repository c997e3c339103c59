package thriftapi

import (
	"context"
	"fmt"

	"corona/clustermanager"
	"corona/gen-go/common"
	"corona/gen-go/files"
	"corona/internal/auth"
	"corona/internal/httpserver"
	"corona/internal/idlconv"
)

// FileService implements the service in thrift/files.thrift.
type FileService struct{ Manager *clustermanager.Manager }

func (f FileService) Mount(server *httpserver.Server) {
	server.MountThrift(files.FILES_PATH, files.NewFilesProcessor(f), httpserver.AccessPolicy{Roles: auth.RoleUser | auth.RoleSession})
}

func (f FileService) Upload(ctx context.Context, digest string, size, offset int64, chunk []byte) (int64, error) {
	if len(chunk) > files.MAX_PIECE_BYTES {
		return 0, fmt.Errorf("piece has %d bytes, limit is %d", len(chunk), files.MAX_PIECE_BYTES)
	}
	return f.Manager.UploadChunk(httpserver.GetPrincipal(ctx), digest, size, offset, chunk)
}

func (f FileService) ReadOutput(ctx context.Context, query *common.OutputQuery) (*common.OutputPage, error) {
	page, err := f.Manager.ReadOutput(ctx, httpserver.GetPrincipal(ctx), idlconv.FromOutputQuery(query))
	return idlconv.ToOutputPage(page), err
}
