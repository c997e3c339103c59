// Package artifacts stores uploaded input files by SHA-256 digest, with reference counts and LRU eviction.
package artifacts

import (
	"cmp"
	"fmt"
	"slices"

	"corona/clustermanager/state/record"
	"corona/model"
)

const (
	maxTotalBytes     = 256 << 20 // small, because every manager holds the contents in memory
	fileOverheadBytes = 4 << 10   // charged per file in addition to its size
	// An unreferenced file is retained for defaultRetentionMs, or for minRetentionMs if its space is needed.
	defaultRetentionMs = 7 * 24 * 3_600_000
	minRetentionMs     = 60_000
)

type UploadTable struct {
	log             *record.Log
	files           map[uploadKey]*upload
	totalBytes      int64
	referenceCounts map[string]int      // by digest
	pinnedDigests   map[string][]string // by owner
	lastStarted     *upload             // the target of chunkRestored
}

// uploadKey has a user only until the file is verified, so that one user cannot corrupt another's upload.
type uploadKey struct{ digest, user string }

func compareKeys(a, b uploadKey) int {
	return cmp.Or(cmp.Compare(a.digest, b.digest), cmp.Compare(a.user, b.user))
}

type upload struct {
	size, storedBytes int64
	// Each chunk is a subslice of the encoded chunkRestored entry at its index, so a snapshot copies no data.
	chunks, entries [][]byte
	lastUsedAt      int64 // leader only
}

func NewUploadTable(log *record.Log) *UploadTable {
	t := &UploadTable{log: log, files: map[uploadKey]*upload{}, referenceCounts: map[string]int{}, pinnedDigests: map[string][]string{}}
	log.Register[uploadStarted](t)
	log.Register[chunkAppended](t)
	log.Register[uploadVerified](t)
	log.Register[uploadDeleted](t)
	log.Register[chunkRestored](t)
	return t
}

func (t *UploadTable) ResetUploadTimeouts() {
	for _, file := range t.files {
		file.lastUsedAt = t.log.Now
	}
}

// HasUpload reports whether a verified file has the given digest.
func (t *UploadTable) HasUpload(digest string) bool { return t.files[uploadKey{digest: digest}] != nil }

// AddFileReferences adds delta to the reference count of each upload of spec. It is not logged: call it from Apply.
func (t *UploadTable) AddFileReferences(spec *model.ContainerSpec, delta int) {
	t.addReferences(listDigests(spec), delta)
}

func (t *UploadTable) addReferences(digests []string, delta int) {
	for _, digest := range digests {
		t.referenceCounts[digest] += delta
		if t.referenceCounts[digest] == 0 {
			delete(t.referenceCounts, digest)
		}
		if file := t.files[uploadKey{digest: digest}]; file != nil {
			file.lastUsedAt = t.log.Now
		}
	}
}

func listDigests(specs ...*model.ContainerSpec) (digests []string) {
	for _, spec := range specs {
		for _, file := range spec.Files {
			if file.URL == "" {
				digests = append(digests, file.SHA256)
			}
		}
	}
	return digests
}

// PinFiles replaces the references of owner with the uploads of specs. It is not logged: call it from Apply.
func (t *UploadTable) PinFiles(owner string, specs ...*model.ContainerSpec) {
	t.UnpinFiles(owner)
	if digests := listDigests(specs...); len(digests) > 0 {
		t.pinnedDigests[owner] = digests
		t.addReferences(digests, 1)
	}
}

func (t *UploadTable) UnpinFiles(owner string) {
	t.addReferences(t.pinnedDigests[owner], -1)
	delete(t.pinnedDigests, owner)
}

// UploadChunk is Data at Offset of a file of Size bytes.
type UploadChunk struct {
	User, Digest string
	Size, Offset int64
	Data         []byte
}

func (c *UploadChunk) buildKey() uploadKey { return uploadKey{c.Digest, "user " + c.User} }

// StoreUploadChunk appends chunk if its Offset equals the stored length, and returns the new stored length. When the
// file is complete, it also returns the contents, which the caller must hash and pass to FinishUpload.
func (t *UploadTable) StoreUploadChunk(chunk UploadChunk) (storedBytes int64, unverifiedChunks [][]byte, err error) {
	switch length := int64(len(chunk.Data)); {
	case !model.IsValidDigest(chunk.Digest):
		return 0, nil, fmt.Errorf("%.100q is not a sha256 in lower-case hex", chunk.Digest)
	case chunk.Size > model.MaxUploadBytes:
		return 0, nil, model.NewUploadTooLargeError(chunk.Size)
	case length > 0 && length < fileOverheadBytes && chunk.Offset+length != chunk.Size:
		return 0, nil, fmt.Errorf("the chunk has %d bytes, but each chunk except the last must have %d bytes or more", length, fileOverheadBytes)
	case chunk.Offset < 0 || chunk.Size < 0 || chunk.Offset > chunk.Size-length:
		return 0, nil, fmt.Errorf("%d bytes at offset %d are outside a file of size %d", length, chunk.Offset, chunk.Size)
	}
	if verified := t.files[uploadKey{digest: chunk.Digest}]; verified != nil {
		verified.lastUsedAt = t.log.Now
		return chunk.Size, nil, nil
	}
	key := chunk.buildKey()
	if file := t.files[key]; file == nil || file.size != chunk.Size {
		if err := t.ensureCapacity(chunk.Size + fileOverheadBytes); err != nil {
			return 0, nil, err
		}
		t.log.AppendAndApply(t, &uploadStarted{key, chunk.Size})
	}
	file := t.files[key]
	file.lastUsedAt = t.log.Now
	if chunk.Offset == file.storedBytes && len(chunk.Data) > 0 {
		t.log.AppendAndApply(t, &chunkAppended{key, string(chunk.Data)})
	}
	if file.storedBytes == file.size {
		unverifiedChunks = append([][]byte{}, file.chunks...) // non-nil even for an empty file
	}
	return file.storedBytes, unverifiedChunks, nil
}

// FinishUpload publishes the hashedChunks that StoreUploadChunk returned if digestMatches, and otherwise deletes them.
func (t *UploadTable) FinishUpload(chunk UploadChunk, hashedChunks [][]byte, digestMatches bool) error {
	// The upload may have been restarted while the caller computed the digest.
	key := chunk.buildKey()
	file := t.files[key]
	isUnchanged := file != nil && file.storedBytes == file.size &&
		slices.EqualFunc(file.chunks, hashedChunks, func(a, b []byte) bool { return &a[0] == &b[0] })
	if isUnchanged && digestMatches {
		t.log.AppendAndApply(t, &uploadVerified{key})
	} else if isUnchanged {
		t.log.AppendAndApply(t, &uploadDeleted{key})
	}
	if !t.HasUpload(chunk.Digest) {
		return fmt.Errorf("the uploaded data does not have the sha256 %s; did the file change during the upload?", chunk.Digest)
	}
	return nil
}

func (t *UploadTable) ensureCapacity(requiredBytes int64) error {
	if t.totalBytes+requiredBytes > maxTotalBytes {
		t.evictUploads(minRetentionMs, maxTotalBytes-requiredBytes)
	}
	if t.totalBytes+requiredBytes > maxTotalBytes {
		return fmt.Errorf("the cluster holds at most %d MiB of uploads, and %d MiB are in use or were in the last minute: "+
			"try later, or provide large files by URL or in a shared directory", maxTotalBytes>>20, t.totalBytes>>20)
	}
	return nil
}

func (t *UploadTable) ExpireUploads() { t.evictUploads(defaultRetentionMs, 0) }

// evictUploads deletes files unreferenced for more than idleMs, least recently used first, until totalBytes is at
// most targetBytes.
func (t *UploadTable) evictUploads(idleMs, targetBytes int64) {
	var idleKeys []uploadKey
	for key, file := range t.files {
		if t.log.Now-file.lastUsedAt > idleMs && (key.user != "" || t.referenceCounts[key.digest] == 0) {
			idleKeys = append(idleKeys, key)
		}
	}
	slices.SortFunc(idleKeys, func(a, b uploadKey) int {
		return cmp.Or(cmp.Compare(t.files[a].lastUsedAt, t.files[b].lastUsedAt), compareKeys(a, b))
	})
	for _, key := range idleKeys {
		if t.totalBytes > targetBytes {
			t.log.AppendAndApply(t, &uploadDeleted{key})
		}
	}
}

// ReadUpload returns the immutable bytes from offset to the end of its chunk, or nil at the end of the file.
func (t *UploadTable) ReadUpload(digest string, offset int64) ([]byte, error) {
	file := t.files[uploadKey{digest: digest}]
	if file == nil || offset < 0 {
		return nil, fmt.Errorf("the manager holds no upload %.100q", digest)
	}
	for _, chunk := range file.chunks {
		if offset < int64(len(chunk)) {
			return chunk[offset:], nil
		}
		offset -= int64(len(chunk))
	}
	return nil, nil
}
